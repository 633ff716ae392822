"""A context as statements: sentences, rows and fields, each under the headings that it needs."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

from spectral_trust.entailment.records import Field, Table, find_objects, table_at
from spectral_trust.text.sentences import Range, sentence_ranges

LONGEST = 500  # characters of one statement
_SMALL_RECORD = 320  # characters of an object whose fields are always shown together
_RUN = re.compile(rf"(?s)\S.{{0,{LONGEST - 1}}}(?:(?=\s)|\Z)|\S{{1,{LONGEST}}}")
_LINE = re.compile(r"(?m)^[^\r\n]*")
_WRAPPED = re.compile(r"(?m)^(.{40,}[a-z,]) ?\r?\n(?=[a-z][a-z']*[,.]?(?:\s|\Z))")
_LOWER_CASE_START = re.compile(r"(?:(?<= \. )|(?<=[a-z]{3}[.!?] ))[a-z]")
_KEY_BREAK = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})|_")
_IDENTIFIER = re.compile(r"(?i)(?:.* )?(?:name|title|subject|label)|.*\bid")
LIST_ITEM = re.compile(r"\s*(?:[-*+\u2022]|\d{1,2}[.)])\s")
# Ranks of headings: Markdown's levels come first, then these. Indented lines add their indent.
_TITLE, _LEAD_IN, _LINE_RANK = 7, 8, 9


@dataclass(frozen=True)
class Statement:
    """Characters ``start`` to ``end`` of a passage; none for a heading that we wrote.

    Attributes:
        shown: What the model reads, with the punctuation that ends it.
        headings: The statements without which it could be misread, by their place in the outline.
        block: Statements of one block, such as a small record's fields, are shown together.
    """

    passage: int
    start: int
    end: int
    shown: str
    headings: tuple[int, ...]
    block: int


def split_sentences(text: str) -> list[Range]:
    """``sentence_ranges`` for text that may be hard-wrapped, in lower case or without full stops.

    >>> split_sentences("it rained . we left .")
    [(0, 11), (12, 21)]
    """
    text = _unwrapped(text)
    if text.islower():
        text = _LOWER_CASE_START.sub(lambda letter: letter[0].upper(), text)
    return [run.span() for span in sentence_ranges(text) for run in _RUN.finditer(text, *span)]


def in_words(key: str) -> str:
    """A field's or a function's name as words.

    >>> in_words("OutdoorSeating"), in_words("order_id"), in_words("WiFi")
    ('outdoor seating', 'order id', 'WiFi')
    """
    words = _KEY_BREAK.split(key)
    return " ".join(words).lower().strip() if len(words) > 1 else key


class Outline:
    """The statements of the passages added so far, in order."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self._blocks = count()
        self._passage, self._text = 0, ""

    def add_passage(self, passage: int, text: str, heading: str = "") -> None:
        """Read ``text`` as passage number ``passage``, all of it under ``heading`` if given."""
        self._passage, self._text = passage, text
        under = (self._add((0, 0), heading[:LONGEST], (), ":"),) if heading else ()
        at = 0
        for found in find_objects(text):
            self._field(found, self._lines(at, found.start, under))
            at = found.end
        self._lines(at, len(text), under)

    def _add(
        self, span: Range, shown: str, under: Sequence[int], stop: str = ".", block: int = -1
    ) -> int:
        shown = " ".join(unicodedata.normalize("NFC", shown).split())
        if not re.search(r"""[.!?:;,]["'\u201d)]?$""", shown):
            shown += stop
        block = next(self._blocks) if block < 0 else block
        self.statements.append(Statement(self._passage, *span, shown, tuple(under), block))
        return len(self.statements) - 1

    def _lines(self, start: int, end: int, under: tuple[int, ...]) -> tuple[int, ...]:
        """Add the prose and tables from ``start`` to ``end``. Gives the headings that stay open."""
        text = _unwrapped(self._text[start:end])
        lines = [line.span() for line in _LINE.finditer(text)]
        open_headings: list[tuple[int, int]] = []  # rank and place
        at = 0
        while at < len(lines):
            line, offset = text[slice(*lines[at])], start + lines[at][0]
            if found := table_at(text, lines, at):
                table, at = found
                self._table(table, start, (*under, *(place for _, place in open_headings)))
                continue
            at += 1
            if not line.strip() and open_headings and open_headings[-1][0] >= _LINE_RANK:
                open_headings = [heading for heading in open_headings if heading[0] < _LEAD_IN]
            if not re.search(r"\w|[\[{]\s*[\]}]", line) or re.fullmatch(r"\s*```\w*\s*", line):
                continue
            rank = _rank(line, is_first=not open_headings and start == 0)
            open_headings = [heading for heading in open_headings if heading[0] < rank][:6]
            headings = (*under, *(place for _, place in open_headings))
            places = [
                self._add((offset + a, offset + b), line[a:b].lstrip("# "), headings)
                for a, b in split_sentences(line)
            ]
            if line.rstrip().endswith(":") and len(places) > 1:
                rank = min(rank, _LEAD_IN)
            open_headings.append((rank, places[-1]))
        return (*under, *(place for rank, place in open_headings if rank < _LINE_RANK))

    def _table(self, table: Table, offset: int, under: tuple[int, ...]) -> None:
        names = list(map(in_words, table.names))
        for (start, end), cells in table.rows:
            named = zip(names, cells, strict=True)
            row = ", ".join(
                f"{name}: {cell or 'not given'}".removeprefix(": ") for name, cell in named
            )
            span, first = (offset + start, offset + end), len(self.statements)
            for place, piece in enumerate(_RUN.findall(row)):
                self._add(span, piece, (*under, first) if place else under)

    def _field(self, field: Field, under: tuple[int, ...], block: int = -1) -> None:
        key = in_words(_unquoted(field.key))
        children = field.children
        if children and any(child.key or child.children for child in children):
            if block < 0 and _is_flat(children) and field.end - field.start <= _SMALL_RECORD:
                block = next(self._blocks)
            if key:
                under = (*under, self._add((0, 0), key, under, ":", block))
            if block < 0 and (identifier := self._identifier(children)):
                self._field(identifier, under)
                under = (*under, len(self.statements) - 1)
                children = [child for child in children if child is not identifier]
            for child in children:
                self._field(child, under, block)
            last = self.statements[-1]
            if last.shown.endswith(","):
                self.statements[-1] = replace(last, shown=last.shown[:-1] + ".")
            return
        pieces = list(self._values(field))
        if len(pieces) == 1:
            shown = f"{key}: {pieces[0][1]}" if key else pieces[0][1]
            self._add((field.start, field.end), shown, under, "." if block < 0 else ",", block)
            return
        if key:
            under = (*under, self._add((0, 0), key, under, ":", block))
        for span, shown in pieces:
            self._add(span, shown, under, block=block)

    def _values(self, field: Field) -> Iterator[tuple[Range, str]]:
        """A value, or a list of plain values, in pieces no longer than a sentence."""
        start, end = field.value_start, field.end
        text = self._text[start:end]
        if field.children is None and text[0] in "\"'" and text[1:-1].strip():
            lines = re.sub(r"\\\\|\\[nr]", lambda e: e[0] if e[0] == "\\\\" else " \n", text[1:-1])
            for a, b in split_sentences(lines) or [(0, 0)]:
                yield (start + 1 + a, start + 1 + b), _unquoted(f'"{lines[a:b]}"')
        elif field.children and len(text) <= LONGEST:
            items = (self._text[item.start : item.end] for item in field.children)
            yield (start, end), ", ".join(map(_unquoted, items))
        elif field.children:
            for item in field.children:
                yield from self._values(item)
        elif field.children is not None or text[0] in "\"'":
            yield (start, end), "empty"
        else:
            yield (start, end), {"None": "null"}.get(text, text)[:LONGEST]

    def _identifier(self, fields: Sequence[Field]) -> Field | None:
        """The field that says which thing a large object describes, if any does."""
        short = [f for f in fields if f.key and f.children is None and f.end - f.start <= 80]
        named = [f for f in short if _IDENTIFIER.fullmatch(in_words(_unquoted(f.key)))]
        if any(f.children is None and f.end - f.start > _SMALL_RECORD // 2 for f in fields):
            short = []  # a text with its date or rating, which do not identify it
        texts = [f for f in [*named, *short] if self._text[f.value_start] in "\"'"]
        return next(iter([*texts, *named]), None)


def _is_flat(fields: Sequence[Field]) -> bool:
    """Whether none of ``fields`` is a list of records, each of which should stand alone."""
    return not any(f.children and not f.key for f in fields) and all(
        _is_flat(f.children) for f in fields if f.children
    )


def _rank(line: str, *, is_first: bool) -> int:
    """A line is a heading of the lines that follow it with a higher rank."""
    bare, indent = line.strip(), len(line) - len(line.lstrip())
    if level := re.match(r"(#{1,6}) ", line):
        return len(level[1])
    is_item = bool(LIST_ITEM.match(line))
    if not indent and not is_item and len(bare) <= 200 and bare.rstrip("*").endswith((":", "?")):
        return _LEAD_IN
    if not indent and not is_item and len(bare) <= 70 and not re.search(r"[.!;,]$|[:=] ", bare):
        return 0 if is_first else _TITLE
    return _LINE_RANK + indent + is_item


def _unwrapped(text: str) -> str:
    """``text`` with a space for each line break inside a sentence, and so of the same length."""
    return _WRAPPED.sub(lambda line: line[1].ljust(len(line[0])), text)


def _unquoted(text: str) -> str:
    if text[:1] not in ('"', "'"):
        return text
    with suppress(ValueError):
        return str(json.loads(f'"{text[1:-1]}"', strict=False)).encode(errors="replace").decode()
    return text[1:-1].replace("\\'", "'")
