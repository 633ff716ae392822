"""Finding records in a text: JSON, Python literals, and Markdown, CSV and TSV tables.

The ``json`` module cannot do this: it gives no positions, and records come fenced, inside
sentences, cut short, or as Python prints them.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from spectral_trust.text.sentences import Range

_STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_OPENING = re.compile(r"""(?:\[\s*+){0,3}\{\s*+(?:["']|\d+\s*:)""")
# A bare value is a number or a word, which may be a call such as Decimal('1.50').
_TOKEN = re.compile(
    rf"[\s,]*+(?:(?P<key>{_STRING}|\w+)\s*+:\s*+)?"
    rf"(?P<value>[\[\]{{}}()]|{_STRING}|[-+\w.]++(?:\([^()\n]*+\))?)"
)
_DEEPEST = 32
_RULE = re.compile(r"[\s|:+-]*-[\s|:+-]*")
_LONGEST_COLUMN_NAME = 40


@dataclass
class Field:
    """``key: value`` from ``start`` to ``end``, with the value's own text from ``value_start``.

    A key keeps its quotes, and an item of a list has none. A list or an object has ``children``.
    """

    key: str
    start: int
    value_start: int
    end: int
    children: "list[Field] | None" = None


@dataclass
class Table:
    """Column names, and for each row its characters and its cells."""

    names: list[str]
    rows: list[tuple[Range, list[str]]] = field(default_factory=list)


def find_objects(text: str) -> Iterator[Field]:
    """Each outermost object, or list of objects, as far as it can be read.

    >>> [(f.key, f.start, f.end) for f in next(find_objects("Got {'ok': False}.")).children]
    [("'ok'", 5, 16)]
    """
    at = 0
    while opening := _OPENING.search(text, at):
        root = Field("", at, at, at, [])
        unclosed, at = [root], opening.start()
        has_keys = False
        while (token := _TOKEN.match(text, at)) and len(unclosed) < _DEEPEST:
            key, value = token["key"] or "", token["value"]
            if value in "]})":
                unclosed.pop().end = at = token.end()
                if len(unclosed) == 1:
                    break
                continue
            if not key and text[unclosed[-1].value_start] == "{" and unclosed[-1] is not root:
                break  # prose after an object that was cut short
            at, has_keys = token.end(), has_keys or bool(key)
            start = token.start("key" if key else "value")
            found = Field(key, start, token.start("value"), at, [] if value in "[{(" else None)
            assert unclosed[-1].children is not None
            unclosed[-1].children.append(found)
            if found.children is not None:
                unclosed.append(found)
        for cut_short in unclosed:
            cut_short.end = at
        if has_keys and root.children:
            yield root.children[0]


def table_at(text: str, lines: Sequence[Range], first: int) -> tuple[Table, int] | None:
    """The table whose header is line ``first``, and the line after it; or ``None``.

    >>> table_at("a,b,c\\n1,,3", [(0, 5), (6, 10)], 0)
    (Table(names=['a', 'b', 'c'], rows=[((6, 10), ['1', '', '3'])]), 2)
    """
    header = text[slice(*lines[first])]
    for delimiter in filter(header.__contains__, "|\t;,"):
        table, end, is_ruled = Table(_cells(header, delimiter)), first + 1, False
        if len(table.names) < 2 or not all(map(_may_name_a_column, table.names)):
            continue
        while end < len(lines):
            line = text[slice(*lines[end])]
            if delimiter == "|" and _RULE.fullmatch(line):
                is_ruled = True
            elif len(cells := _cells(line, delimiter)) == len(table.names):
                table.rows.append((lines[end], cells))
            else:
                break
            end += 1
        # Two lines with a comma each are more likely a greeting or an address.
        is_tight = delimiter != "," or ", " not in header
        enough = is_ruled or is_tight or len(table.rows) * len(table.names) >= 4
        if table.rows and enough:
            return table, end
    return None


def _may_name_a_column(cell: str) -> bool:
    """Not a sentence, a field or an item; and no number but a year, which would be a row's."""
    if re.fullmatch(r"\W?[\d.,]+", cell):
        return bool(re.fullmatch(r"(?:19|20)\d\d", cell))
    return len(cell) <= _LONGEST_COLUMN_NAME and not re.search(r": |[a-z]{3}[.!]$|^[-*] ", cell)


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == "|":
        cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))
    elif len(line) < csv.field_size_limit():
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    else:
        cells = []
    return [cell.strip().strip("*") for cell in cells]
