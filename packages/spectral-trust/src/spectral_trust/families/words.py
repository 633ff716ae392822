"""What the tokens alone say of an exchange: where its question points, and which words are new."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# In tokens: how fast relevance fades with distance from a word of the question. Chosen on
# SmolLM2-135M's answers to XQuAD.
_REACH = 12
_FADE = np.exp(-np.abs(np.arange(-8 * _REACH, 8 * _REACH + 1)) / _REACH)
_FADE[8 * _REACH] = 0
# The weight of a token that is not a new word, so that an answer of only such tokens has a mean.
_FAINT = 1e-3


@dataclass(frozen=True)
class Words:
    """An exchange of T tokens, the last R of them the answer.

    The *source* is the prompt without its question.
    """

    keys: NDArray[np.int64]  # (T,): equal for tokens that differ only in case and spacing
    relevance: NDArray[np.float32]  # (T,): nearness of a source token to the question's words
    taken: NDArray[np.bool_]  # (T,): source words that the answer has and the question lacks
    content: NDArray[np.float32]  # (R,): 1 for a word or number, faint for punctuation
    news: NDArray[np.float32]  # (R,): 1 for a word's first use, unless the question has it


def read_words(tokens: Sequence[str], start: int, question: range, source_end: int) -> Words:
    """The roles of decoded ``tokens``, of which the answer begins at ``start``.

    ``question`` holds the positions of the question. The other positions before ``source_end``,
    where the template opens the assistant's turn, are the source.
    """
    seen: dict[str, int] = {}
    keys = np.array([seen.setdefault(token.strip().casefold(), len(seen)) for token in tokens])
    is_word = np.array([any(map(str.isalnum, key)) for key in seen])[keys]
    source = np.zeros(len(tokens), bool)
    source[1:source_end] = True  # the first token is the attention sink
    source[question.start : question.stop] = False
    asked = np.isin(keys, keys[question.start : question.stop])

    # A word that the source uses often, such as "the", says little about where to look.
    uses = np.bincount(keys[source], minlength=len(seen))[keys]
    cues = (source & asked & is_word) / np.maximum(uses, 1)
    nearness = np.convolve(cues, _FADE)[8 * _REACH :][: len(tokens)] * source

    first_use = np.zeros(len(tokens) - start, bool)
    first_use[np.unique(keys[start:], return_index=True)[1]] = True
    return Words(
        keys=keys,
        relevance=(nearness / (nearness.max() or 1)).astype(np.float32),
        taken=source & is_word & ~asked & np.isin(keys, keys[start:]),
        content=np.where(is_word[start:], 1, _FAINT).astype(np.float32),
        news=np.where((is_word & ~asked)[start:] & first_use, 1, _FAINT).astype(np.float32),
    )
