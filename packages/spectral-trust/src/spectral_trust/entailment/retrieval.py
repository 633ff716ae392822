"""Finding the statements of a context that bear on a sentence."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from spectral_trust.entailment.outline import Outline, Statement
from spectral_trust.entailment.values import MONTHS, WEEKDAYS, Value, dates_in_words, find_values

# In tokens: a context up to the first is shown whole. Of a longer one, the second is filled with
# the best statements, and the third only with those that add something.
WHOLE, USUAL, MOST = 208, 144, 288
_CANDIDATES = 200
# These were set by how often the deciding statement is shown for the project's training pairs.
_HEADING_MATCH, _REPEATED_MATCH, _NEIGHBOUR, _WORTH_ADDING = 0.8, 0.3, 0.25, 0.05
_WORD = re.compile(r"[^\W\d_]+")
_ENDING = re.compile(r"(?<=.{3})(?:ies|ied|y|ing|ed|es|(?<!s)s|e|ly)$")
_CALENDAR = {name[:cut].lower(): name.lower() for name in MONTHS + WEEKDAYS for cut in (3, 4, 9)}


@dataclass(frozen=True)
class Term:
    """A word or a value of a text. ``key`` is the same for its inflections and spellings."""

    start: int
    end: int
    key: str
    value: Value | None = None


def find_terms(text: str) -> list[Term]:
    """The words and values of ``text``, in order.

    >>> [term.key for term in find_terms("Refunded 1,200 fees on Sep 3")]
    ['refund', '#1200', 'fee', 'on', 'september', '#3']
    """
    terms, at = [], 0
    for value in [*find_values(text), None]:
        words = _WORD.finditer(text, at, value.start if value else len(text))
        terms += [Term(*word.span(), _stem(word[0])) for word in words]
        if value:
            terms.append(Term(value.start, value.end, value.key, value))
            at = value.end
    return terms


@lru_cache(1 << 16)
def _stem(word: str) -> str:
    plain = "".join(c for c in unicodedata.normalize("NFKD", word.lower()) if c.isalpha())
    return _CALENDAR.get(plain) or _ENDING.sub("", plain) or word


class Lexicon:
    """What the model's vocabulary says of words: how rare they are, and how alike."""

    def __init__(self, tokenizer: Tokenizer, embeddings: Tensor) -> None:
        self.tokenizer = tokenizer
        self._embeddings = embeddings = embeddings.cpu()  # so that no sentence waits for a GPU
        self._centre = embeddings[::16].float().mean(0)
        # Rows that share their documents come one after another.
        self.index = lru_cache(2)(self._index)

    def _index(self, passages: tuple[tuple[int, str, str], ...]) -> "Index | None":
        outline = Outline()
        for passage in passages:
            outline.add_passage(*passage)
        return Index(outline.statements, self) if outline.statements else None

    def token(self, word: str) -> int:
        """The one token that spells ``word``, or 0. Commoner words have lower numbers."""
        return self.tokenizer.token_to_id(f"\u2581{word.lower()}") or 0

    def rarity(self, tokens: NDArray[np.int64]) -> NDArray[np.float64]:
        """From near 0 for "the" to 1 for a word that is no token of its own."""
        ranks = np.maximum(tokens - 256, 1)  # bytes and control tokens come first
        return np.where(tokens > 0, np.clip(np.log(ranks / 20) / np.log(400), 0.03, 1), 1)

    def vectors(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
        """Unit vectors, ``(n,) -> (n, width)``; zero for token 0."""
        chosen = self._embeddings[torch.from_numpy(tokens)].float() - self._centre
        return np.where(tokens[:, None] > 0, functional.normalize(chosen).numpy(), 0)


class Index:
    """The terms of ``statements``, for choosing among them."""

    def __init__(self, statements: Sequence[Statement], lexicon: Lexicon) -> None:
        self.statements, self._lexicon = statements, lexicon
        self.keys = {"": 0}  # every statement has this term, so none is empty
        tokens, occurrences, starts = [0], list[int](), []
        for statement in statements:
            text = dates_in_words(statement.shown, with_weekday=True)
            starts.append(len(occurrences))
            own = {0}
            for term in find_terms(text):
                if term.key not in self.keys:
                    self.keys[term.key] = len(tokens)
                    tokens.append(0 if term.value else lexicon.token(text[term.start : term.end]))
                own.add(self.keys[term.key])
            occurrences += own
        self._occurrences, self._starts = np.array(occurrences), np.array(starts)
        self._counts = np.bincount(self._occurrences)
        self._kinds = np.array([key[:1] for key in self.keys])
        distinct, self._vector_of = np.unique(tokens, return_inverse=True)
        self._vectors = lexicon.vectors(distinct)
        encoded = lexicon.tokenizer.encode_batch_fast(
            [statement.shown for statement in statements], add_special_tokens=False
        )
        self._lengths = np.array([len(encoding) for encoding in encoded])
        self._headings = np.array(
            [(place, place, place, *s.headings)[-3:] for place, s in enumerate(statements)]
        )
        self._blocks = np.flatnonzero(np.diff([s.block for s in statements], prepend=-1))

    def choose(self, queries: Sequence[tuple[str, float]]) -> list[int]:
        """The places of the statements to show, for texts that each have a weight.

        Blocks are taken greedily by the rare terms that they match and no earlier one did.
        """
        if self._lengths.sum() <= WHOLE:
            return list(range(len(self.statements)))
        matches = self._matches(queries)
        lengths = np.add.reduceat(self._lengths, self._blocks)
        price = (lengths + 20.0) ** 0.3
        alone = matches.sum(0)
        beside = np.maximum(np.roll(alone, 1), np.roll(alone, -1))
        blocks = np.argsort(-(alone + _NEIGHBOUR * beside) / price, kind="stable")[:_CANDIDATES]
        matches, price = matches[:, blocks], price[blocks]
        total, covered = matches.max(1).sum(), np.zeros((len(matches), 1))
        bonus, is_open = _REPEATED_MATCH * alone[blocks], np.ones(len(blocks), bool)
        chosen: set[int] = set()
        spent = 0
        while is_open.any():
            new = (matches - covered).clip(0).sum(0)
            if spent >= USUAL:
                is_open &= new > _WORTH_ADDING * total
            best = int(np.where(is_open, (new + bonus) / price, -1).argmax())
            if not is_open[best]:
                break
            is_open[best] = False
            added = self._with_headings(blocks[best]) - chosen
            cost = self._lengths[list(added)].sum()
            if chosen and spent + cost > MOST:
                continue
            chosen, spent = chosen | added, spent + cost
            covered = np.maximum(covered, matches[:, [best]])
            # The next sentence often holds the exception, and the one before what "it" is.
            bonus[np.abs(blocks - blocks[best]) == 1] += _NEIGHBOUR * new[best]
        return sorted(chosen)

    def _with_headings(self, block: int) -> set[int]:
        end = self._blocks[block + 1] if block + 1 < len(self._blocks) else len(self.statements)
        places = range(self._blocks[block], end)
        return {*places, *(h for place in places for h in self.statements[place].headings)}

    def _compounds(self, words: Sequence[str]) -> Iterator[str]:
        """The context's "WiFi" for "Wi-Fi", and its "take" and "out" for "takeout"."""
        yield from (a + b for a, b in pairwise(words) if _stem(a + b) in self.keys)
        for word in words:
            for cut in range(3, len(word) - 2) if _stem(word) not in self.keys else ():
                if _stem(word[:cut]) in self.keys and _stem(word[cut:]) in self.keys:
                    yield from (word[:cut], word[cut:])

    def _matches(self, queries: Sequence[tuple[str, float]]) -> NDArray[np.float32]:
        """How well each block matches each weighted term of ``queries``, ``(terms, blocks)``."""
        asked = {"?": (0, 0.0)}
        for query, weight in sorted(queries, key=lambda query: query[1]):
            text = dates_in_words(query)
            terms = find_terms(text)
            words = [text[term.start : term.end] for term in terms if not term.value]
            asked |= {term.key: (0, weight) for term in terms if term.value}
            for word in [*words, *self._compounds(words)]:
                asked[_stem(word)] = self._lexicon.token(word), weight
        tokens = np.array([token for token, _ in asked.values()])
        cosines = self._lexicon.vectors(tokens) @ self._vectors.T
        # Synonyms have cosines of 0.15 to 0.35, and unrelated words under 0.08.
        likeness = (0.8 * np.clip((cosines - 0.08) / 0.3, 0, 1))[:, self._vector_of]
        counts = np.ones(len(asked))
        for row, key in enumerate(asked):
            if key[0] in "#@":  # a wrong number is decided by another number
                likeness[row, self._kinds == key[0]] = 0.3
            if key in self.keys:
                likeness[row, self.keys[key]], counts[row] = 1, self._counts[self.keys[key]]
        weights = self._lexicon.rarity(tokens) * [weight for _, weight in asked.values()]
        weights /= 1 + 0.3 * np.log(counts)
        own = np.maximum.reduceat(likeness[:, self._occurrences], self._starts, axis=1)
        under = np.maximum(own, _HEADING_MATCH * own[:, self._headings].max(2))
        return (np.maximum.reduceat(under, self._blocks, axis=1) * weights[:, None]).astype("f")
