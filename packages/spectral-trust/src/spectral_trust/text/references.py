"""Which passage a citation names, and which words it is cited for."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from spectral_trust.text.citations import LABELLED, Citation
from spectral_trust.text.claims import Claims
from spectral_trust.text.sentences import Range, word_ranges

# How a passage begins that carries its own name: "[3] ...", "Source 3: ...", "<doc id="3">".
_OWN_NAME = re.compile(
    rf"(?i)[\s#*]*(?:\[(?:{LABELLED})?([\w.-]{{0,40}}\d[\w.-]{{0,40}})\]"
    rf"""|<?(?:{LABELLED})(?:id=|index=)?["'\[]?(\d{{1,3}})(?=\s*[\]"':>(\n]|[.*]+\s))"""
)
_ID_FIELD = re.compile(r"(?i)(?:(?:doc(?:ument)?|source|chunk|passage)[ _]?)?(?:id|index)|source")
_HEAD = 200  # characters at the start of a passage in which its file may be named
_CLAUSE_END = re.compile(r"[,;:] | (?=(?:and|but|while|whereas|although|because|so|which) )")
_JOINER = re.compile(r"(?i)\A[\s,;:.\u2013\u2014-]*(?:(?:and|but|while|whereas|although|so) )?")
_FEWEST_WORDS, _MOST_CLAUSES = 3, 6


def named_passages(names: Sequence[str], passages: Mapping[int, str]) -> dict[str, int | None]:
    """The position of the passage that each of a response's source ``names`` means, if any does.

    A number counts ``passages`` from 1, unless they carry numbers of their own.

    >>> named_passages(["2", "17", "faq.md"], {0: "From faq.md: Yes.", 1: "No."})
    {'2': 1, '17': None, 'faq.md': 0}
    """
    labels, ids, heads = dict[str, int](), dict[str, int](), dict[int, str]()
    for position, text in sorted(passages.items(), reverse=True):
        if own := _OWN_NAME.match(text):
            labels[_plain(own[1] or own[2])] = position
        fields = _short_fields(text)
        ids |= {_plain(value): position for key, value in fields if _ID_FIELD.fullmatch(key)}
        heads[position] = "\n".join([text[:_HEAD], *(value for _, value in fields)]).lower()
    numbers = {name: int(name) - 1 for name in names if name.isdecimal() and len(name) < 9}
    counted = {name: position for name, position in numbers.items() if position in passages}
    # A database's ids are seldom what a model cites, so they must fit its numbers as well.
    by_id = sum(name in ids for name in numbers) >= max(len(counted), 1)
    is_labelled = 2 * sum(map(str.isdecimal, labels)) > len(passages)

    def position_of(name: str) -> int | None:
        if name in numbers:
            return (labels if is_labelled else ids if by_id else counted).get(name)
        if (found := (ids | labels).get(_plain(name))) is not None:
            return found
        whole = re.compile(rf"(?<![\w-]){re.escape(name.lower())}(?![\w-])")
        return next((position for position in passages if whole.search(heads[position])), None)

    return {name: position_of(name) for name in dict.fromkeys(names)}


def numbers_its_sources(text: str) -> bool:
    """Whether ``text`` is several sources in one, each on a line that begins with its number."""
    return sum(bool(_OWN_NAME.match(line)) for line in text.splitlines()) > 1


def _plain(name: str) -> str:
    return re.sub(rf"\A{LABELLED}(?=\w)", "", name.lower())


def _short_fields(text: str) -> list[tuple[str, str]]:
    """The fields that could name a passage that is a JSON object, with those of its metadata."""
    fields: dict[str, object] = {}
    with suppress(ValueError, RecursionError):
        fields = json.loads(text) if text.startswith("{") else {}
    metadata = fields.get("metadata")
    named = [*fields.items(), *(metadata.items() if isinstance(metadata, dict) else ())]
    plain = [(key, str(value)) for key, value in named if isinstance(value, str | int)]
    return [(key, value) for key, value in plain if len(value) <= _HEAD]


@dataclass(frozen=True)
class CitedClaim:
    """Markers that stand together, and what they are cited for. Ranges are of ``Claims.text``.

    Attributes:
        markers: ``[1][2]`` is two.
        sentence: The place among the sentences of the one that they belong to.
        span: That sentence.
        share: The part of it from the markers before these, up to these.
        is_list: Whether they stand apart from any sentence, as "Sources: [1], [2]" does. They
            are then cited for all that comes before.
    """

    markers: Sequence[Citation]
    sentence: int
    span: Range
    share: Range
    is_list: bool


def cited_claims(claims: Claims, sentences: Sequence[Range]) -> list[CitedClaim]:
    """What the markers of a response are cited for, given its ``sentences``.

    A marker after a full stop belongs to the sentence before, and one that opens a line to the
    sentence after. Inside a sentence, it is cited for the words since the marker before it.
    """
    response, starts = claims.response, [start for start, _ in sentences]
    groups: list[list[Citation]] = []
    for marker in claims.citations:
        gap = response[groups[-1][-1].end : marker.start] if groups else "no marker"
        if gap.strip(" ,;&") in ("", "and"):
            groups[-1].append(marker)
        else:
            groups.append([marker])
    owners = []
    for group in groups:
        before = max(bisect_right(starts, group[0].start) - 1, 0)
        after = bisect_left(starts, group[-1].end)
        on_new_line = "\n" in response[sentences[before][1] : group[0].start]
        opens = after < len(starts) and "\n" not in response[group[-1].end : starts[after]]
        is_list = group[0].text[0].isalpha() or (on_new_line and not opens)
        owners.append((after if on_new_line and not is_list else before, is_list))
    cited: list[CitedClaim] = []
    for place, (group, owner) in enumerate(zip(groups, owners, strict=True)):
        first, last = map(claims.in_text, sentences[owner[0]])
        start = cited[-1].share[1] if cited and owners[place - 1] == owner else first
        end = min(max(claims.in_text(group[0].start), start), last)
        cited.append(CitedClaim(group, owner[0], (first, last), (start, end), owner[1]))
    return cited


def as_statement(words: str) -> str:
    """Part of a sentence as one of its own, or ``""`` if it is too short to state anything.

    >>> as_statement(", and it is red,"), as_statement("According to")
    ('It is red.', '')
    """
    words = _JOINER.sub("", words).rstrip(" ,;:.")
    return f"{words[0].upper()}{words[1:]}." if len(word_ranges(words)) >= _FEWEST_WORDS else ""


def clauses(text: str, span: Range) -> list[Range]:
    """``text`` in ``span``, cut at commas and conjunctions into a few parts that state something.

    >>> clauses("In May, it opened and it is red.", (0, 32))
    [(0, 18), (18, 32)]
    """
    start, parts = span[0], list[Range]()
    for cut in _CLAUSE_END.finditer(text, *span):
        is_long = as_statement(text[start : cut.end()]) and as_statement(text[cut.end() : span[1]])
        if is_long and len(parts) < _MOST_CLAUSES - 1:
            parts.append((start, cut.end()))
            start = cut.end()
    return [*parts, (start, span[1])]
