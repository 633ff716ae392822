"""A table, in a file or in memory, as numbered records of cells by column name."""

import json
import os
import reprlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from spectral_trust.errors import InputError, first_line
from spectral_trust.files import Reread, read_lines
from spectral_trust.tables.cells import column_key, is_list_of, plain, without_nulls
from spectral_trust.tables.grids import Grid, Line, read_delimited, read_workbook

if TYPE_CHECKING:
    from pandas import DataFrame

TableLike: TypeAlias = "str | os.PathLike[str] | Iterable[Mapping[str, Any]] | DataFrame"

_ONE_LINE_COLUMNS = {"id", "label", "group", "spans"}
# How many lines are tried to tell JSON lines from one JSON value.
_TRIED_LINES = 30
_PARQUET_ROWS, _PARQUET_BUFFER = 256, 1 << 20


@dataclass(frozen=True)
class Record:
    """One row as it was written, or why it cannot be read. ``number`` is its line in the file."""

    number: int
    cells: dict[str, Any]
    error: str | None = None


def table_name(table: TableLike) -> str:
    """What messages call ``table``: its path, if it has one."""
    return os.fspath(table) if isinstance(table, str | os.PathLike) else "the table"


def read_records(table: TableLike, known: Collection[str]) -> Iterable[Record]:
    """The rows of a file, a list of dicts or a DataFrame, for any number of loops over them.

    JSON lines, CSV, TSV and Parquet are read anew by each loop; other tables are held in memory.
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
    if (first := next(iter(records), None)) is None:
        raise InputError(f"{table_name(table)} has no rows")
    if all(record.error for record in records):
        raise InputError(f"{table_name(table)}, row {first.number}: {first.error}")
    return records


def _from_file(path: Path, known: set[str]) -> Iterable[Record]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".parquet", ".pq"):
        return Reread(partial(_parquet, path))
    if suffix in (".xlsx", ".xlsm"):
        return list(_from_grid(path, read_workbook(path, known), None, known))
    if suffix not in (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".tab", ".txt"):
        raise InputError(f"{path}: expected a .jsonl, .json, .csv, .tsv, .xlsx or .parquet file")
    # A pipe can be read only once.
    lines = Reread(partial(read_lines, path)) if path.is_file() else list(read_lines(path))
    if "json" in suffix:
        return _json(path, lines, known)
    return Reread(partial(_from_grid, path, *read_delimited(path, lines, known), known))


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


def _parquet(path: Path) -> Iterator[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with path.open("rb") as file:
        try:
            opened = pq.ParquetFile(file, buffer_size=_PARQUET_BUFFER, pre_buffer=False)
            batches = opened.iter_batches(_PARQUET_ROWS, use_threads=False)
            for number, row in enumerate((row for part in batches for row in part.to_pylist()), 1):
                # Parquet gives each object in a column the keys of all the others, as nulls.
                yield _record(number, {name: without_nulls(cell) for name, cell in row.items()})
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} is not a Parquet file: {first_line(error)}") from error


def _json(path: Path, lines: Iterable[str], known: set[str]) -> Iterable[Record]:
    records = Reread(
        lambda: (_json_line(n, x.removesuffix("\n")) for n, x in enumerate(lines, 1) if x.strip())
    )
    is_array = next(filter(None, map(str.lstrip, lines)), "").startswith("[")
    # Inside one JSON value, two whole objects would have a comma between them.
    tried = () if is_array else islice(records, _TRIED_LINES)
    if any(not (one.error or following.error) for one, following in pairwise(tried)):
        return records
    try:
        whole = json.loads("".join(lines))
    except (ValueError, RecursionError) as error:
        if is_array:
            raise InputError(f"{path} is not valid JSON: {first_line(error)}") from error
        return records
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


def _from_grid(path: Path, grid: Grid, delimiter: str | None, known: set[str]) -> Iterator[Record]:
    lines = iter(grid)
    _, header = next(lines, (0, []))
    names = [name.strip() for name in header]
    _require_distinct(path, names)
    rows = (row for row in lines if row[1] != header)  # of files joined end to end
    width = max((position for position, name in enumerate(names, 1) if name), default=0)
    whole_names = names[:width] if delimiter else []  # a workbook's rows cannot break
    for (number, cells), fault in _with_breaks(rows, whole_names, known - _ONE_LINE_COLUMNS):
        if any(cell.strip() for cell in cells[len(names) :]):
            fault = f"{len(cells)} cells under {len(names)} columns"
            fault += f"; quote text that holds {delimiter!r}"
        named = {name: cell for name, cell in zip(names, cells, strict=False) if name}
        yield Record(number, {}, fault) if fault else Record(number, named)


def _with_breaks(
    rows: Iterable[Line], names: list[str], texts: set[str]
) -> Iterator[tuple[Line, str | None]]:
    """Each of ``rows``, with a message if an unquoted line break has split it.

    A break in the first or last column leaves one part that looks whole. So stray lines that make
    no row by themselves also spoil their neighbour, where that column is one of the ``texts``.
    """
    advice = "quote text that holds a line break"

    def spoiled(short: list[Line], edge: int, column: int) -> str | None:
        are_stray = short and all(len(cells) == 1 for _, cells in short)
        if are_stray and column_key(names[column]) in texts:
            return f'line {short[edge][0]} may be part of its "{names[column]}"; {advice}'
        return None

    # A whole row waits until the short ones after it are known.
    whole, fault, short = None, None, list[Line]()
    for row in chain(rows, [None]):
        if row and len(row[1]) < len(names):
            short.append(row)
            continue
        if whole:
            yield whole, spoiled(short, 0, -1) or fault
        yield from ((line, f"{len(line[1])} of {len(names)} cells; {advice}") for line in short)
        whole, fault, short = row, spoiled(short, -1, 0), []
