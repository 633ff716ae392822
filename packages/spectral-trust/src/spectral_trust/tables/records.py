"""A table, in a file or in memory, as numbered records of cells by column name."""

import json
import os
import reprlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from spectral_trust.errors import InputError, first_line
from spectral_trust.files import read_text
from spectral_trust.tables.cells import column_key, is_list_of, plain, without_nulls
from spectral_trust.tables.grids import Grid, read_delimited, read_workbook

if TYPE_CHECKING:
    from pandas import DataFrame

TableLike: TypeAlias = "str | os.PathLike[str] | Iterable[Mapping[str, Any]] | DataFrame"

_ONE_LINE_COLUMNS = {"id", "label", "group", "spans"}


@dataclass(frozen=True)
class Record:
    """One row as it was written, or why it cannot be read. ``number`` is its line in the file."""

    number: int
    cells: dict[str, Any]
    error: str | None = None


def table_name(table: TableLike) -> str:
    """What messages call ``table``: its path, if it has one."""
    return os.fspath(table) if isinstance(table, str | os.PathLike) else "the table"


def read_records(table: TableLike, known: Collection[str]) -> list[Record]:
    """The rows of a file, a list of dicts or a DataFrame.

    ``known`` holds the column names to expect. They show where in a file the table begins.
    """
    if isinstance(table, str | os.PathLike):
        records = _from_file(Path(table), set(map(column_key, known)))
    elif hasattr(table, "itertuples"):
        frame: Any = table
        # A named index, such as one made by set_index("id"), is a column like any other.
        named = [name for name in frame.index.names if name and name not in frame.columns]
        frame = frame.reset_index(named) if named else frame
        _require_distinct("the table", list(map(str, frame.columns)))
        records = _numbered(frame.to_dict("records"))
    elif isinstance(table, Iterable) and not isinstance(table, Mapping | bytes):
        records = _numbered(table)
    else:
        found = reprlib.repr(table)
        raise InputError(f"the table is {found}; expected a path, a list of dicts or a DataFrame")
    if not records:
        raise InputError(f"{table_name(table)} has no rows")
    if all(record.error for record in records):
        raise InputError(f"{table_name(table)}, row {records[0].number}: {records[0].error}")
    return records


def _from_file(path: Path, known: set[str]) -> list[Record]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".parquet", ".pq"):
        return _parquet(path)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _json(path, known)
    if suffix in (".csv", ".tsv", ".tab", ".txt"):
        return _from_grid(path, *read_delimited(path, known), known)
    if suffix in (".xlsx", ".xlsm"):
        return _from_grid(path, read_workbook(path, known), None, known)
    raise InputError(f"{path}: expected a .jsonl, .json, .csv, .tsv, .xlsx or .parquet file")


def _numbered(rows: Iterable[Any]) -> list[Record]:
    return [_record(number, row) for number, row in enumerate(rows, 1)]


def _record(number: int, value: Any) -> Record:
    if not isinstance(value, Mapping):
        return Record(number, {}, "expected a JSON object")
    try:
        cells = {str(name): plain(cell) for name, cell in value.items()}
    except RecursionError:
        return Record(number, {}, "the row's values are nested too deeply")
    if len(set(map(column_key, cells))) < len(value):
        return Record(number, cells, "two columns have the same name")
    return Record(number, cells)


def _parquet(path: Path) -> list[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with path.open("rb") as file:
        try:
            rows = pq.ParquetFile(file).read().to_pylist()
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} is not a Parquet file: {first_line(error)}") from error
    # Parquet gives each object in a column the keys of all the others, as nulls.
    return _numbered({name: without_nulls(cell) for name, cell in row.items()} for row in rows)


def _json(path: Path, known: set[str]) -> list[Record]:
    text = read_text(path)
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith("["):
            raise InputError(f"{path} is not valid JSON: {first_line(error)}") from error
        # Not splitlines(), which also breaks at U+2028 inside a string.
        lines = enumerate(text.split("\n"), 1)
        return [_json_line(number, line) for number, line in lines if line.strip()]
    return _numbered(_unwrapped(path, whole, known) if isinstance(whole, dict) else _listed(whole))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _unwrapped(path: Path, whole: dict[str, Any], known: set[str]) -> list[Any]:
    """The rows of a file that is one object: itself, or a list that it wraps, as under "data"."""

    if whole.keys() >= {"probability", "flagged"}:  # a scored row, whose turns look like rows
        return [whole]

    def count(row: dict[str, Any]) -> int:
        return len(known.intersection(map(column_key, row)))

    lists = [
        key
        for key, value in whole.items()
        if column_key(key) not in known and is_list_of(value, dict)
        if count(value[0]) >= max(count(whole), 1)
    ]
    if len(lists) > 1:
        raise InputError(f"{path} holds several tables ({', '.join(lists)}); save one by itself")
    if not lists and whole and all(isinstance(value, dict) for value in whole.values()):
        raise InputError(f'{path} is not a list of rows; in pandas, save it with orient="records"')
    return list(whole[lists[0]]) if lists else [whole]


def _json_line(number: int, line: str) -> Record:
    try:
        return _record(number, json.loads(line))
    except json.JSONDecodeError as error:
        return Record(number, {}, f"not valid JSON at character {error.colno}: {error.msg}")
    except (ValueError, RecursionError) as error:
        return Record(number, {}, f"not valid JSON: {first_line(error)}")


def _require_distinct(name: object, columns: list[str]) -> None:
    keys = [column_key(column) for column in columns if column]
    if len(set(keys)) < len(keys):
        raise InputError(f'{name} has two columns named "{max(keys, key=keys.count)}"')


def _from_grid(path: Path, grid: Grid, delimiter: str | None, known: set[str]) -> list[Record]:
    (_, header), *rows = grid or [(0, [])]
    names = [name.strip() for name in header]
    _require_distinct(path, names)
    rows = [row for row in rows if row[1] != header]  # of files joined end to end
    width = max((position for position, name in enumerate(names, 1) if name), default=0)
    faults = _broken_rows(rows, names[:width], known - _ONE_LINE_COLUMNS) if delimiter else {}
    for number, cells in rows:
        if any(cell.strip() for cell in cells[len(names) :]):
            found = f"{len(cells)} cells under {len(names)} columns"
            faults[number] = f"{found}; quote text that holds {delimiter!r}"
    return [
        Record(number, {}, faults[number])
        if number in faults
        else Record(number, {name: cell for name, cell in zip(names, cells, strict=False) if name})
        for number, cells in rows
    ]


def _broken_rows(rows: Grid, names: list[str], texts: set[str]) -> dict[int, str]:
    """The lines that an unquoted line break has split, each with a message.

    A break in the first or last column leaves one part that looks whole. So stray lines that make
    no row by themselves also spoil their neighbour, where that column is one of the ``texts``.
    """
    advice = "quote text that holds a line break"
    faults = {}
    for is_short, run in groupby(range(len(rows)), lambda i: len(rows[i][1]) < len(names)):
        short = list(run) if is_short else []
        for number, cells in (rows[i] for i in short):
            faults[number] = f"{len(cells)} of {len(names)} cells; {advice}"
        if short and all(len(rows[i][1]) == 1 for i in short):
            for edge, step, column in ((short[0], -1, names[-1]), (short[-1], 1, names[0])):
                if 0 <= edge + step < len(rows) and column_key(column) in texts:
                    stray = f'line {rows[edge][0]} may be part of its "{column}"'
                    faults[rows[edge + step][0]] = f"{stray}; {advice}"
    return faults
