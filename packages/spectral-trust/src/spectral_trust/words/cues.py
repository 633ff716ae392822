"""What the words alone say of an answer: which of them the context holds, and where."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from spectral_trust.text.sentences import Range
from spectral_trust.text.statements import Statement

_TERM = re.compile(r"\d+(?:[.,]\d+)*|[\u2e80-\u9fff]|[^\W\d_]+(?:['\u2019]t)?")
_ENDING = re.compile(r"(?<=...)(?:ations?|ing|ed|es|ly|e|s|y|ie[sd])$")
_HOUR = re.compile(r"\b(\d\d?):\d")
_DENIAL = re.compile(r"no|not|never|none|nor|neither|without|cannot|lack(s|ing)?|\w+n['\u2019]t")
_SPELLED = "zero one two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(number) for number, word in enumerate(_SPELLED.split())}
_FUNCTION_WORDS = frozenset(
    "a an the and or but if of to in on at by for with from as into about than that this these "  # noqa: SIM905
    "those it its they them their he she his her you your we our i is are was were be been being "
    "has have had do does did can could will would may might should also such which who while "
    "s there however additionally overall other some".split()
)
_NEAR = 4  # terms on each side that count as a term's neighbours
CUES = 36


@dataclass(frozen=True)
class Term:
    """A word or a number. ``stem`` is the same for "opens" and "opened", or "3" and "three"."""

    start: int
    end: int
    text: str
    stem: str
    denies: bool
    content: bool


def read_terms(text: str) -> list[Term]:
    """The words and numbers of ``text``."""
    terms = []
    for match in _TERM.finditer(text):
        lower = match[0].lower()
        if lower[0].isdigit():
            stem = re.sub(r"^0+(?=\d)|\.0+$", "", lower.replace(",", ""))
        else:
            stem = _DIGITS.get(lower) or _ENDING.sub("", lower)[:6]
        denies = bool(_DENIAL.fullmatch(lower))
        content = not denies and lower not in _FUNCTION_WORDS
        terms.append(Term(*match.span(), match[0], stem, denies, content))
    return terms


def content_stems(text: str) -> set[str]:
    """The stems of the words and numbers of ``text``, without function words and denials."""
    return {term.stem for term in read_terms(text) if term.content}


class Vocabulary:
    """Where each stem of a context occurs. ``passages`` supply the keys of fields that are null."""

    def __init__(self, statements: Sequence[Statement], passages: Sequence[str]) -> None:
        self.words: set[str] = set()
        self.runs: set[tuple[str, ...]] = set()
        self.stems: list[set[str]] = []
        self.holders: defaultdict[str, set[int]] = defaultdict(set)
        self.neighbours: defaultdict[str, set[str]] = defaultdict(set)
        self.denied: set[str] = set()
        self.affirmed: set[str] = set()
        self.fields: dict[str, set[str]] = {"true": set(), "false": set(), "null": set()}
        self.denials: list[bool] = []
        for index, statement in enumerate(statements):
            self._add(index, statement, passages[statement.passage])

    def _add(self, index: int, statement: Statement, passage: str) -> None:
        terms = read_terms(statement.shown)
        stems = [term.stem for term in terms]
        hours = {str(int(hour) % 12 or 12) for hour in _HOUR.findall(statement.shown)}
        self.stems.append({*stems, *hours})
        self.denials.append(any(term.denies for term in terms))
        self.words.update(term.text.lower() for term in terms)
        for stem in self.stems[-1]:
            self.holders[stem].add(index)
        for at, stem in enumerate(stems):
            self.runs.update(tuple(stems[at : at + length]) for length in (2, 3, 4))
            self.neighbours[stem].update(stems[max(at - 2 * _NEAR, 0) : at + 2 * _NEAR + 1])
            before = terms[max(at - _NEAR, 0) : at + (2 if len(terms) < 4 else 0)]
            (self.denied if any(t.denies for t in before) else self.affirmed).add(stem)
        if statement.literal:
            key = passage[statement.start : statement.end].rpartition(":")[0]
            spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key)
            self.fields[statement.literal].update(t.stem for t in read_terms(f"{key} {spaced}"))


def word_cues(
    vocabulary: Vocabulary,
    question: str,
    response: str,
    sentences: Sequence[Range],
    relied_on: Sequence[Sequence[int]],
) -> NDArray[np.float32]:
    """``(characters, CUES)``: each character has the cues of its term and of its sentence.

    ``relied_on`` gives each sentence's statements, the most attended first.
    """
    asked = {term.stem for term in read_terms(question)}
    cues = np.zeros((len(response), CUES), np.float32)
    said: set[str] = set()
    for (start, end), statements in zip(sentences, relied_on, strict=True):
        terms = read_terms(response[start:end])
        whole = _sentence_cues(vocabulary, terms, asked, statements)
        cues[start:end, -len(whole) :] = whole
        for at, term in enumerate(terms):
            own = _term_cues(vocabulary, terms, at, statements)
            own += [term.stem in asked, term.stem in said]
            cues[start + term.start : start + term.end, : -len(whole)] = own
            said.add(term.stem)
    return cues


def _term_cues(
    known: Vocabulary, terms: list[Term], at: int, relied_on: Sequence[int]
) -> list[float]:
    term, stems = terms[at], [term.stem for term in terms[max(at - 3, 0) : at + 4]]
    stem, here = term.stem, min(at, 3)
    holders = known.holders.get(stem, set())
    near = [
        t.stem for t in terms[max(at - _NEAR, 0) : at + _NEAR + 1] if t.content and t is not term
    ]
    beside = known.neighbours.get(stem, set())
    number, name = stem[0].isdigit(), at > 0 and term.text[0].isupper()
    missing = term.content and not holders
    denied = any(t.denies for t in terms[max(at - 2 * _NEAR, 0) : at])
    only_denied = stem in known.denied and stem not in known.affirmed
    return [
        term.content,
        number,
        name,
        term.denies,
        term.text.lower() in known.words,
        missing,
        missing and number,
        missing and name,
        1 / len(holders) if holders else 0,
        *(n <= here + 1 and tuple(stems[here - n + 1 : here + 1]) in known.runs for n in (2, 3, 4)),
        here + 1 < len(stems) and tuple(stems[here : here + 2]) in known.runs,
        sum(other in beside for other in near) / max(len(near), 1),
        *(term.content and holders.isdisjoint(relied_on[:count]) for count in (1, 3)),
        (number or name) and holders.isdisjoint(relied_on[:3]),
        denied,
        term.content and only_denied and not denied,
        term.content and denied and bool(holders) and stem not in known.denied,
        stem in known.fields["true"],
        stem in known.fields["false"],
        stem in known.fields["null"],
        stem in known.fields["null"] and not holders,
    ]


def _sentence_cues(
    known: Vocabulary, terms: list[Term], asked: set[str], relied_on: Sequence[int]
) -> list[float]:
    content = {term.stem for term in terms if term.content}
    count = max(len(content), 1)
    missing = len(content - known.holders.keys() - asked)
    covered = sorted((len(content & stems) for stems in known.stems), reverse=True)
    attended = [known.stems[index] for index in relied_on]
    stems = [term.stem for term in terms]
    pairs = [pair in known.runs for pair in pairwise(stems)]
    denies, source_denies = (
        any(t.denies for t in terms),
        any(known.denials[i] for i in relied_on[:1]),
    )
    return [
        np.log1p(len(content)),
        missing / count,
        np.log1p(missing),
        covered[0] / count,
        len(content & set().union(*attended[:1])) / count,
        len(content & set().union(*attended[:3])) / count,
        sum(pairs) / max(len(pairs), 1),
        len(content & asked) / count,
        denies and not source_denies,
        source_denies and not denies,
    ]
