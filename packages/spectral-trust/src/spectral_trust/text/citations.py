"""Citation markers in a response, told apart from values that stand in brackets."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from spectral_trust.text.search import absent_from
from spectral_trust.text.sentences import CodeSpans

_LABEL = r"(?:doc(?:ument)?|source|passage|ref(?:erence)?|context|chunk|cit(?:e|ation)|snippet)s?"
_FILE = r"\w[\w./-]{0,80}\.(?:pdf|docx?|txt|md|html?|csv|xlsx?|pptx?|json)"
_PAGE = r"(?:[,;:] ?| |#)(?:pages?|pp?\.?|sections?|§|para\.?)[ =]?\d{1,4}(?:[.\u2013-]\d{1,4})?"
_AND = r"(?:,? and |[,;] ?| & )"
_NUMBERS = r"\d{1,3}(?: ?[\u2013-] ?\d{1,3})?"
_ID = rf"(?:{_FILE}|{_NUMBERS}(?![\w-])|(?=[a-z_-]{{0,20}}\d)\w[\w-]{{0,40}})"
LABELLED = rf"{_LABEL}(?:[ _]?id)?(?:[:#_=-]| #?|: )?"
# Atomic, since "1" is a number and an id, and trying both for each of a list takes for ever.
_PLACE = rf"(?>(?:{LABELLED})?{_ID}(?:{_PAGE})?)"
_NAMED = rf"(?:see |from )?(?={LABELLED}{_ID}){_PLACE}(?:{_AND}{_PLACE}){{0,20}}+"
_LIST = rf"{_NUMBERS}(?:, ?{_NUMBERS}){{0,30}}"
_MARKER = re.compile(
    rf"(?P<heading>(?:(?<=[.!?] )|^){_LABEL}: ?)?(?:"
    rf"\[(?P<bare>{_LIST})\]"
    rf"|\[(?P<named>\^[\w-]{{1,20}}\^?|{_NAMED}|(?:{_FILE}|\d{{1,3}}(?={_PAGE}))(?:{_PAGE})?)\]"
    rf"|\[\[(?P<doubled>\d{{1,3}})\]\]"
    rf"|\((?P<round>{_NAMED})\)"
    rf"|\u3010(?P<openai>\d[\d:]{{0,12}})(?:\u2020[^\u3010\u3011]{{0,200}})?\u3011"
    r")(?:\((?P<link>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000}+)\))?",
    re.IGNORECASE | re.MULTILINE,
)

# Words after which a bracket is a value, "The list is [1, 2]", or does name a source after all.
_BEFORE_VALUE = re.compile(
    r"(?:[=:$\u20ac\u00a3<>\u2208\u00b1[]|\b(?:is|are|was|were|of|to|be|between|about|than"
    r"|approximately|(?:return|give|equal)s?))\s*\Z",
    re.IGNORECASE,
)
# These can also end a sentence that is cited, so only several numbers after them are a value.
_BEFORE_INTERVAL = re.compile(r"(?i)\b(?:in|from|intervals?|ranges?|shape|array|ci|iqr),? \Z")
_BEFORE_SOURCE = re.compile(rf"\b(?:according to|refers? to|see|{_LABEL}:?)\s*\Z", re.IGNORECASE)
_UNIT = re.compile(
    r" ?[%\u00b0]| (?:[mk\u00b5\u03bc]?[gl]|[mck]?m|m[sL]|mcg|[KMGT]B|[kMG]?(?:Hz|W)"
    r"|IU|USD|EUR|percent"
    r"|(?:second|minute|hour|day|week|month|year|time|unit|tablet|dose|euro|dollar|pound|degree"
    r"|mile|(?:kilo|centi|milli)?(?:met(?:re|er)|gram|lit(?:re|er)))s?)\b"
)
_LAST_WORD = re.compile(r"[\w.]*\w(?= ?\Z)")
_IDENTIFIER = re.compile(r"[A-Za-z]|arg[sv]|arr|.*(?:[A-Za-z][_.][A-Za-z]|[a-z][A-Z]).*")
_AFTER_INDEX = re.compile(r"\.[a-z_]| ?[=+*]|\[[\"'a-z]")
_WORD_AND_BRACKET = re.compile(r"(?<!\w)(\w++)(?:(?=\[\d)|( )(?=\[\d++ ?[,\u2013-]))")
_NUMBERED = re.compile(r"\[(\d{1,3})\]")
# The context may be one text of several documents, so a number up to this may always name one.
_USUAL_SOURCES = 20


@dataclass(frozen=True)
class Citation:
    """A marker that points to sources: ``response[start:end]``.

    Attributes:
        start: Where it begins.
        end: Where it ends. A link belongs to it only if the context holds that address.
        text: As it is written.
        sources: The numbers or ids that it names, without labels and pages. A range is spelled out.
    """

    start: int
    end: int
    text: str
    sources: tuple[str, ...]


def find_citations(response: str, passages: Sequence[str] = ()) -> list[Citation]:
    """The markers in ``response``, in order. What may be a value is taken for one, and so checked.

    >>> [c.sources for c in find_citations("Take [5-9] mg [1-3] (Source 4) [doc:12, page 3].")]
    [('1', '2', '3'), ('4',), ('12',)]
    """
    markers = list(_markers(response, _Context(passages)))
    links = [link for marker in markers if (link := marker["link"]) and link[0] != "#"]
    invented = set(absent_from(passages, links)) if links else set()
    citations = []
    for marker in markers:
        start, end = marker.span()
        end = marker.start("link") - 1 if marker["link"] in invented else end
        citations.append(Citation(start, end, response[start:end], _sources(marker)))
    return citations


class _Context:
    """What the passages show about brackets. They are searched only when a marker is in doubt."""

    def __init__(self, passages: Sequence[str]) -> None:
        self._passages = passages

    @cached_property
    def bracketed(self) -> set[tuple[str, str]]:
        """Each word that has an index or a list of numbers after it, and the space between."""
        found = (_WORD_AND_BRACKET.findall(text) for text in self._passages if "[" in text)
        return {pair for pairs in found for pair in pairs}

    def may_have(self, number: int) -> bool:
        return number <= max(len(self._passages), _USUAL_SOURCES) or number in self._numbers

    @cached_property
    def _numbers(self) -> set[int]:
        return {int(number) for text in self._passages for number in _NUMBERED.findall(text)}


def _markers(response: str, context: _Context) -> Iterator[re.Match[str]]:
    code, last_end, was_value = CodeSpans(response), -9, False
    for marker in _MARKER.finditer(response):
        start = marker.start()
        follows = start - last_end <= 2 and response[last_end:start] in ("", " ", ",", ", ")
        if start in code:
            was_value = True
        elif marker["heading"] or marker["link"] or not (marker["bare"] or marker["doubled"]):
            was_value = False
        elif not follows:  # "[1][2]" is two citations, or two indices
            was_value = _is_value(response, marker, context)
        last_end = marker.end()
        if not was_value:
            yield marker


def _is_value(response: str, marker: re.Match[str], context: _Context) -> bool:
    start, end = marker.span()
    before = response[max(start - 30, 0) : start]
    numbers = [int(number) for number in re.findall(r"\d+", marker[0])]
    if _BEFORE_SOURCE.search(before):
        return False
    if not before.strip() or _BEFORE_VALUE.search(before) or _UNIT.match(response, end):
        return True
    is_interval = len(numbers) > 1 and (0 in numbers or _BEFORE_INTERVAL.search(before))
    if is_interval or not all(map(context.may_have, numbers)):
        return True
    if not (word := _LAST_WORD.search(before)):
        return False
    name = word[0].rpartition(".")[2]
    if before.endswith(" "):
        return len(numbers) > 1 and (name, " ") in context.bracketed
    looks_like_code = _IDENTIFIER.fullmatch(word[0]) or _AFTER_INDEX.match(response, end)
    return bool(looks_like_code) or numbers == [0] or (name, "") in context.bracketed


def _sources(marker: re.Match[str]) -> tuple[str, ...]:
    written = next(filter(None, marker.group("bare", "named", "doubled", "round", "openai")))
    sources: list[str] = []
    for item in re.split(_AND, re.sub(_PAGE, "", written, flags=re.IGNORECASE)):
        name = item.strip("^ ")
        if not re.fullmatch(_FILE, name, re.IGNORECASE):
            name = re.sub(rf"(?i)^(?:see |from )?{LABELLED}(?=\w)", "", name)
        ends = re.fullmatch(r"(\d{1,3}) ?[\u2013-] ?(\d{1,3})", name)
        is_range = ends and 0 < int(ends[2]) - int(ends[1]) <= _USUAL_SOURCES
        sources += map(str, range(int(ends[1]), int(ends[2]) + 1)) if ends and is_range else [name]
    return tuple(sources)
