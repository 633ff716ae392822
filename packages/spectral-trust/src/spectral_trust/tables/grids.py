"""CSV, TSV and Excel files as a header and numbered rows of cells."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias

from spectral_trust.errors import InputError
from spectral_trust.files import Reread
from spectral_trust.tables.cells import column_key
from spectral_trust.tables.workbooks import read_sheets

# A row's cells, after the number of the line on which it begins.
Line: TypeAlias = tuple[int, list[str]]
# The rows that are not blank, from the header on. They can be gone through more than once.
Grid: TypeAlias = Iterable[Line]

_DELIMITERS = ",;\t|"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
# The header may follow a title and notes, but is not looked for in the body of a long file.
_HEADER_LINES = 30


def read_delimited(path: Path, lines: Iterable[str], known: set[str]) -> tuple[Grid, str]:
    """The grid in a file's ``lines`` and its delimiter. The header names most ``known`` keys."""
    csv.field_size_limit(2**31 - 1)
    start, delimiter = _find_header(list(islice(lines, _HEADER_LINES)), known)

    def at_tabs() -> Iterator[Line]:
        numbered = islice(enumerate(lines, 1), start, None)
        return _filled((n, line.removesuffix("\n").split("\t")) for n, line in numbered)

    def quoted() -> Iterator[Line]:
        try:
            yield from _filled(_split(lines, start, delimiter))
        except csv.Error as error:
            raise InputError(f"{path}, {error}") from error

    # Most TSV is not quoted, so a text may open a quotation and never close it. If every line is
    # a whole row, no cell holds a line break, and a quote cannot reach past a tab.
    if delimiter == "\t" and len({len(cells) for _, cells in at_tabs()}) == 1:
        return Reread(lambda: ((n, list(map(_unquoted, row))) for n, row in at_tabs())), delimiter
    return Reread(quoted), delimiter


def read_workbook(path: Path, known: set[str]) -> Grid:
    """The grid of the first Excel sheet that names most of the ``known`` keys."""
    grids = {}
    for name, rows in read_sheets(path).items():
        if grid := list(_filled(enumerate(rows, 1))):
            counts = [_count_known(cells, known) for _, cells in grid[:_HEADER_LINES]]
            grids[name] = max(counts), grid[counts.index(max(counts)) :]
    most = max((count for count, _ in grids.values()), default=0)
    best = [name for name, (count, _) in grids.items() if count == most]
    if len(best) > 1:
        logging.getLogger(__name__).warning('%s: only the sheet "%s" is read', path, best[0])
    return grids[best[0]][1] if best else []


def _filled(lines: Iterable[Line]) -> Iterator[Line]:
    return ((number, cells) for number, cells in lines if "".join(cells).strip())


def _count_known(cells: Sequence[str], known: set[str]) -> int:
    return len(known & {column_key(cell.strip(' "')) for cell in cells})


def _find_header(lines: Sequence[str], known: set[str]) -> tuple[int, str]:
    """The line, and the delimiter, that give most known column names; the first of equals."""
    best, header, row_starts = (0, False), (0, ","), set(range(len(lines)))
    for start, line in enumerate(lines):
        for delimiter in _DELIMITERS if start in row_starts else "":
            cells = line.removesuffix("\n").split(delimiter)
            if (rank := (_count_known(cells, known), len(cells) > 1)) > best:
                best, header = rank, (start, delimiter)
        if header[0] == start and best[0]:
            # A later line that lies inside one of this table's quoted cells is no header.
            row_starts = set()
            with suppress(csv.Error):
                row_starts.update(n - 1 for n, _ in _split(lines, *header, strict=False))
    return header


def _split(lines: Iterable[str], start: int, delimiter: str, strict: bool = True) -> Iterator[Line]:
    body = islice(lines, start, None)
    header = next(body, "")
    padded = delimiter + " " in header
    reader = csv.reader(
        chain([header], body), delimiter=delimiter, skipinitialspace=padded, strict=strict
    )
    number = start + 1
    try:
        for cells in reader:
            yield number, cells
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"row {number}: a quoted cell is malformed ({error})") from error


def _unquoted(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell
