"""CSV, TSV and Excel files as a header and numbered rows of cells."""

import csv
import io
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from spectral_trust.errors import InputError
from spectral_trust.files import read_text
from spectral_trust.tables.cells import column_key
from spectral_trust.tables.workbooks import read_sheets

# The rows that are not blank, from the header on, each with the line on which it begins.
Grid: TypeAlias = list[tuple[int, list[str]]]

_DELIMITERS = ",;\t|"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
# The header may follow a title and notes, but is not looked for in the body of a long file.
_HEADER_LINES = 30


def read_delimited(path: Path, known: set[str]) -> tuple[Grid, str]:
    """The grid of a text file and its delimiter. The header names most of the ``known`` keys."""
    lines = read_text(path).split("\n")
    csv.field_size_limit(2**31 - 1)
    start, delimiter = _find_header(lines[:_HEADER_LINES], known)
    if delimiter == "\t":
        # Most TSV is not quoted, so a text may open a quotation and never close it. If every
        # line is a whole row, no cell holds a line break, and a quote cannot reach past a tab.
        grid = _filled([(n, line.split("\t")) for n, line in enumerate(lines[start:], start + 1)])
        if len({len(cells) for _, cells in grid}) == 1:
            return [(number, list(map(_unquoted, cells))) for number, cells in grid], delimiter
    try:
        return _filled(list(_split(lines, start, delimiter))), delimiter
    except csv.Error as error:
        raise InputError(f"{path}, {error}") from error


def read_workbook(path: Path, known: set[str]) -> Grid:
    """The grid of the first Excel sheet that names most of the ``known`` keys."""
    grids = {}
    for name, rows in read_sheets(path).items():
        if grid := _filled(list(enumerate(rows, 1))):
            counts = [_count_known(cells, known) for _, cells in grid[:_HEADER_LINES]]
            grids[name] = max(counts), grid[counts.index(max(counts)) :]
    most = max((count for count, _ in grids.values()), default=0)
    best = [name for name, (count, _) in grids.items() if count == most]
    if len(best) > 1:
        logging.getLogger(__name__).warning('%s: only the sheet "%s" is read', path, best[0])
    return grids[best[0]][1] if best else []


def _filled(grid: Grid) -> Grid:
    return [(number, cells) for number, cells in grid if "".join(cells).strip()]


def _count_known(cells: Sequence[str], known: set[str]) -> int:
    return len(known & {column_key(cell.strip(' "')) for cell in cells})


def _find_header(lines: Sequence[str], known: set[str]) -> tuple[int, str]:
    """The line, and the delimiter, that give most known column names; the first of equals."""
    best, header, row_starts = (0, False), (0, ","), set(range(len(lines)))
    for start, line in enumerate(lines):
        for delimiter in _DELIMITERS if start in row_starts else "":
            cells = line.split(delimiter)
            if (rank := (_count_known(cells, known), len(cells) > 1)) > best:
                best, header = rank, (start, delimiter)
        if header[0] == start and best[0]:
            # A later line that lies inside one of this table's quoted cells is no header.
            row_starts = set()
            with suppress(csv.Error):
                row_starts.update(n - 1 for n, _ in _split(lines, *header, strict=False))
    return header


def _split(
    lines: Sequence[str], start: int, delimiter: str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    body = io.StringIO("\n".join(lines[start:]))
    padded = delimiter + " " in lines[start]
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=padded, strict=strict)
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
