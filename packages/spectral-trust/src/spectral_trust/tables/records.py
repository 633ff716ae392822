"""JSONL, JSON, CSV, TSV and Parquet files as numbered records."""

import csv
import io
import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spectral_trust.errors import InputError, first_line
from spectral_trust.files import read_text

_DELIMITERS = ",;\t|"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
# The header may follow a title and notes, but is not looked for in the body of a long file.
_HEADER_LINES = 30


@dataclass(frozen=True)
class Record:
    """One row as it was written, or why it cannot be read. ``number`` is its line in the file."""

    number: int
    cells: dict[str, Any]
    error: str | None = None


def column_key(name: str) -> str:
    """A column's name as it is compared.

    >>> column_key(" Begin Label") == column_key("begin_label")
    True
    """
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def read_records(path: Path, known: Collection[str]) -> list[Record]:
    """The rows of a table. In CSV, the header is the line that names most ``known`` columns."""
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        records = _parquet(path)
    elif suffix in (".jsonl", ".ndjson", ".json"):
        records = _json(path)
    elif suffix in (".csv", ".tsv", ".tab", ".txt"):
        records = list(_delimited(path, {column_key(name) for name in known}))
    else:
        raise InputError(f"{path}: expected a .jsonl, .json, .csv, .tsv or .parquet file")
    if not records:
        raise InputError(f"{path} has no rows")
    if all(record.error for record in records):
        raise InputError(f"{path}, row {records[0].number}: {records[0].error}")
    return records


def _record(number: int, value: Any) -> Record:
    if not isinstance(value, dict):
        return Record(number, {}, "expected a JSON object")
    if len({column_key(name) for name in value}) < len(value):
        return Record(number, value, "two columns have the same name")
    # pandas writes an empty cell as NaN.
    empty = {name: None for name, v in value.items() if isinstance(v, float) and math.isnan(v)}
    return Record(number, value | empty)


def _parquet(path: Path) -> list[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with path.open("rb") as file:
        try:
            rows = pq.ParquetFile(file).read().to_pylist()
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} is not a Parquet file: {first_line(error)}") from error
    return [
        _record(number, {name: _without_padding(cell) for name, cell in row.items()})
        for number, row in enumerate(rows, 1)
    ]


def _without_padding(value: Any) -> Any:
    """Parquet gives each object in a column the keys of all the others, as nulls."""
    if isinstance(value, dict):
        return {key: _without_padding(item) for key, item in value.items() if item is not None}
    return list(map(_without_padding, value)) if isinstance(value, list) else value


def _json(path: Path) -> list[Record]:
    text = read_text(path)
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith("["):
            raise InputError(f"{path} is not valid JSON: {first_line(error)}") from error
        # Not splitlines(), which also breaks at U+2028 inside a string.
        lines = enumerate(text.split("\n"), 1)
        return [_json_line(number, line) for number, line in lines if line.strip()]
    if isinstance(whole, dict) and whole and all(isinstance(v, dict) for v in whole.values()):
        raise InputError(f'{path} is not a list of rows; in pandas, save it with orient="records"')
    rows = whole if isinstance(whole, list) else [whole]
    return [_record(number, row) for number, row in enumerate(rows, 1)]


def _json_line(number: int, line: str) -> Record:
    try:
        return _record(number, json.loads(line))
    except json.JSONDecodeError as error:
        return Record(number, {}, f"not valid JSON at character {error.colno}: {error.msg}")
    except (ValueError, RecursionError) as error:
        return Record(number, {}, f"not valid JSON: {first_line(error)}")


def _delimited(path: Path, known: set[str]) -> Iterator[Record]:
    lines = read_text(path).split("\n")
    csv.field_size_limit(2**31 - 1)
    start, delimiter = _find_header(lines, known)
    (_, header), *rows = _split(path, lines, start, delimiter) or [(0, [])]
    names = [name.strip() for name in header]
    keys = [column_key(name) for name in names if name]
    if len(set(keys)) < len(keys):
        raise InputError(f'{path} has two columns named "{max(keys, key=keys.count)}"')
    for number, cells in rows:
        if cells == header:  # files joined end to end
            continue
        row = {name: cell for name, cell in zip(names, cells, strict=False) if name}
        if any(cell.strip() for cell in cells[len(names) :]):
            message = f"{len(cells)} cells under {len(names)} columns; quote text that holds"
            yield Record(number, {}, f"{message} {delimiter!r}")
        else:
            yield Record(number, dict.fromkeys(filter(None, names), "") | row)


def _find_header(lines: Sequence[str], known: set[str]) -> tuple[int, str]:
    """The line, and the delimiter, that give most known column names; the first of equals."""

    def named(choice: tuple[int, str]) -> tuple[int, bool]:
        cells = lines[choice[0]].split(choice[1])
        return len(known & {column_key(cell.strip(' "')) for cell in cells}), len(cells) > 1

    starts = range(min(len(lines), _HEADER_LINES))
    return max(((start, delimiter) for start in starts for delimiter in _DELIMITERS), key=named)


def _split(path: Path, lines: list[str], start: int, delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line on which it begins."""
    if delimiter == "\t":
        # Most TSV is not quoted, so a text may open a quotation and never close it. If every
        # line is a whole row, no cell holds a line break, and a quote cannot reach past a tab.
        rows = [(n, line.split("\t")) for n, line in enumerate(lines[start:], start + 1)]
        rows = [(number, cells) for number, cells in rows if "".join(cells).strip()]
        if len({len(cells) for _, cells in rows}) == 1:
            return [(number, list(map(_unquoted, cells))) for number, cells in rows]
    body = io.StringIO("\n".join(lines[start:]))
    padded = delimiter + " " in lines[start]
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=padded, strict=True)
    rows, number = [], start + 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                rows.append((number, cells))
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {number}: a quoted cell is malformed ({error})") from error
    return rows


def _unquoted(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell
