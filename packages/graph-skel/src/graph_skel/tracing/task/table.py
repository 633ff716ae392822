"""A table of pairs, from a JSONL, JSON or CSV file or from rows in memory."""

import ast
import csv
import io
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from graph_skel.errors import OptionError
from graph_skel.faithfulness import MEASURES, Measure

#: What each column may be called. The third names are those of Marks et al. 2025.
COLUMNS = {
    "prompt": ("prompt", "clean", "clean_prefix"),
    "baseline": ("baseline", "corrupted", "patch_prefix"),
    "target": ("target", "clean_answer"),
    "against": ("against", "corrupted_answer", "patch_answer"),
}
MAX_TABLE_BYTES = 100 * 10**6

logger = logging.getLogger(__name__)


class Row(NamedTuple):
    prompt: str
    baseline: str
    target: list[str] | None
    against: list[str] | None


@dataclass(frozen=True)
class Table:
    """The sound rows of a table, by their number from 1. A header or a blank line has none."""

    place: str
    """What messages call it."""
    measure: Measure
    rows: dict[int, Row] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return Path(self.place).stem

    @contextmanager
    def skipping(self, number: int) -> Iterator[None]:
        """Turn the refusal of a row into a warning that names it."""
        try:
            yield
        except OptionError as error:
            logger.warning("%s, row %d is skipped: %s", self.place, number, error)

    def require_rows(self, count: int) -> None:
        if not count:
            raise OptionError(f"{self.place} has no usable row")


PairsLike: TypeAlias = Table | str | os.PathLike[str] | Iterable[Mapping[str, Any]]


def read_table(source: PairsLike, measure: Measure = "logit") -> Table:
    """The pairs in a file, a DataFrame or a list of dictionaries. Only ``kl`` needs no target."""
    if isinstance(source, Table):
        return source
    if not isinstance(measure, str) or measure not in MEASURES:
        raise OptionError(f"`measure` is {measure!r}; expected one of {', '.join(MEASURES)}")
    if isinstance(source, str | os.PathLike):
        table, records = Table(os.fspath(source), measure), _in_file(Path(source))
    elif isinstance(source, Iterable):
        is_frame = hasattr(source, "columns") and hasattr(source, "to_dict")
        listed = source.to_dict("records") if is_frame else source  # type: ignore[attr-defined]
        table, records = Table("pairs", measure), _records(listed)
    else:
        raise OptionError(f"expected a table's path or its rows, not {type(source).__name__}")
    records = [
        {str(key).strip().lower(): x for key, x in each.items()}
        if isinstance(each, Mapping)
        else each
        for each in records
    ]
    present = {key for record in records if isinstance(record, dict) for key in record}
    table.require_rows(len(present))
    wanted = [column for column, names in COLUMNS.items() if present.intersection(names)]
    for column in ("prompt", "baseline", *["target"] * (measure != "kl")):
        if column not in wanted:
            names = " or ".join(f'"{name}"' for name in COLUMNS[column])
            raise OptionError(f"{table.place} has no column {names}")
    for number, record in enumerate(records, 1):
        with table.skipping(number):
            table.rows[number] = _row(record, wanted)
    table.require_rows(len(table.rows))
    return table


def _in_file(path: Path) -> list[Any]:
    if (size := path.stat().st_size) > MAX_TABLE_BYTES:
        raise OptionError(
            f"{path}: {size / 1e6:.0f} MB; the limit is {MAX_TABLE_BYTES // 10**6} MB"
        )
    data, is_csv = path.read_bytes(), path.suffix.lower() in (".csv", ".tsv")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError:
        if not is_csv or b"\0" in data:
            raise OptionError(
                f"{path} is not text; save it as JSONL, JSON or CSV, in UTF-8"
            ) from None
        text = data.decode("cp1252", errors="replace")  # as Excel saves it on Windows
    if is_csv or not re.search(r"(?m)^\s*[\[{]", text):
        return _in_csv(path, text)
    try:
        return _records(json.loads(text))
    except (ValueError, RecursionError) as error:
        # Not str.splitlines, which also splits at characters that JSON allows in a string.
        lines = [line for line in re.split("[\r\n]", text) if line.strip()]
        if lines[0].strip() == "{" or lines[0].lstrip().startswith("["):
            raise OptionError(f"{path} is not valid JSON: {error}") from None
    return list(map(_json_line, lines))


def _json_line(line: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(line)
    return None


def _records(document: Any) -> list[Any]:
    """The rows of a list, of an object that holds one list of rows, or of a single row."""
    if not isinstance(document, Mapping):
        return list(document)
    lists = [
        x for x in document.values() if isinstance(x, list) and x and isinstance(x[0], Mapping)
    ]
    return lists[0] if len(lists) == 1 else [document]


def _in_csv(path: Path, text: str) -> list[Any]:
    header = text.lstrip().partition("\n")[0]
    delimiter = max(",;\t", key=header.count)
    lines = io.StringIO(text, newline="")
    # A space that opens an answer is part of it, unless the header is spaced out too.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=f"{delimiter} " in header)
    try:
        names, *rows = [row for row in reader if "".join(row).strip()] or [[]]
    except csv.Error as error:
        raise OptionError(f"{path}, line {reader.line_num}: {error}") from None
    # Cells past the header's mean that a delimiter inside a prompt has shifted the others.
    return [
        None if "".join(row[len(names) :]) else dict(zip(names, row, strict=False)) for row in rows
    ]


def _row(record: object, columns: list[str]) -> Row:
    if not isinstance(record, dict):
        raise OptionError("it is no JSON object, or has more cells than the header")
    cells = dict.fromkeys(COLUMNS)
    for column in columns:
        given = (record.get(name) for name in COLUMNS[column])
        if not (found := [x for x in given if x is not None and str(x) not in ("", "[]")]):
            raise OptionError(f"it has no {column}")
        cells[column] = _words(found[0], column) if column in ("target", "against") else found[0]
    for column in ("prompt", "baseline"):
        if not isinstance(cells[column], str):
            raise OptionError(f"its {column} is not text")
    return Row(**cells)  # type: ignore[arg-type]


def _words(cell: Any, column: str) -> list[str]:
    """A word or a list of words. In a CSV file, a list is written as JSON or Python has it."""
    if isinstance(cell, str) and re.fullmatch(r"(?s)\s*\[.+\]\s*", cell):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            cell = _json_line(cell) or ast.literal_eval(cell.strip())
    cell = getattr(cell, "tolist", lambda: cell)()
    words = list(cell) if isinstance(cell, list | tuple) else [cell]
    if not all(isinstance(word, str | Integral) and not isinstance(word, bool) for word in words):
        raise OptionError(f"its {column} is neither a word nor a list of words")
    return list(map(str, words))
