"""Refusing text in a language that the model was not measured on."""

import pycld2
import regex

from spectral_trust.entailment.retrieval import Lexicon
from spectral_trust.errors import InputError

# Capitalised words may be names, and words joined by other signs may be code or addresses.
_PLAIN_WORD = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Khmer}\p{Lao}\p{Myanmar}\p{M}]+"
    r"|(?<![^\s(\u00bf\u00a1])[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{M}'\u2019]*+(?=\p{P}*(?:\s|\Z))"
)
_SAMPLED_WORDS = 2000
_COMMON = 3000  # tokens of the model's vocabulary, which is English and ordered by frequency
_FEWEST_WORDS, _FEWEST_UNSPACED_LETTERS = 3, 6


def require_english(text: str, name: str, lexicon: Lexicon) -> None:
    """Refuse ``text`` if most of it, names and code aside, is clearly in another language."""
    words = _PLAIN_WORD.findall(text)
    words = words[:: len(words) // _SAMPLED_WORDS + 1]
    unspaced = sum(len(word) for word in words if not regex.match(r"\p{Ll}", word))
    if len(words) < _FEWEST_WORDS and unspaced < _FEWEST_UNSPACED_LETTERS:
        return
    if sum(0 < lexicon.token(word) < _COMMON for word in words) * 2 >= len(words):
        return
    is_reliable, _, [(language, code, *_), *_] = pycld2.detect(" ".join(words), isPlainText=True)
    if is_reliable and code not in ("en", "un"):
        language = language.split("_")[0].title().replace("Chineset", "Chinese")
        raise InputError(f"the {name} is in {language}, and this detector was measured on English")
