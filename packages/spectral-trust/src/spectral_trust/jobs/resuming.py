"""Long runs over a table: fixed chunks, one run at a time, and resuming."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any, TypeAlias

from filelock import FileLock, Timeout

from spectral_trust.errors import InputError, NoUsableRowError
from spectral_trust.exchange import Exchange
from spectral_trust.files import check_replaceable, output_path, write_file
from spectral_trust.fingerprints import digest
from spectral_trust.tables.rows import Row

# Called with the rows done and the rows in all.
Progress: TypeAlias = Callable[[int, int], None]
# What a row gains: its new columns, by name.
Cells: TypeAlias = dict[str, Any]
# The most work that a killed run loses.
CHUNK_ROWS = 64
_LONGEST_WAIT = 10  # seconds


@dataclass(frozen=True)
class Summary:
    """What a run wrote.

    Attributes:
        path: The output.
        rows: How many rows the table has.
        skipped: The number and the cause of each row that could not be used.
        hallucinated: How many rows have the label 1.
        faithful: How many have the label 0.
        cut_off: How many generated answers stopped at the token limit.
        unjudged: How many have gold answers, but could not be given a label.
    """

    path: Path
    rows: int
    skipped: list[tuple[int, str]]
    hallucinated: int = 0
    faithful: int = 0
    cut_off: int = 0
    unjudged: int = 0


def plan_chunks(rows: Sequence[Exchange]) -> list[list[int]]:
    """The positions of ``rows`` in chunks, with rows that begin alike in the same chunk.

    The model then computes their shared beginning once. The plan depends on the rows alone, so
    a resumed run forms the same batches.
    """
    beginnings = [(str(row.tools), str(row.prompt)) for row in rows]
    order = sorted(range(len(rows)), key=beginnings.__getitem__)
    return [order[start : start + CHUNK_ROWS] for start in range(0, len(order), CHUNK_ROWS)]


@contextmanager
def exclusive(folder: Path, target: Path) -> Iterator[None]:
    """Hold ``folder`` against other runs, and clear what a killed one left half written."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(
            f"another run is writing {target}; wait for it, or write elsewhere"
        ) from error
    with held:
        for stale in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
            stale.unlink()
        yield


def check_output(out: Path, *inputs: object) -> None:
    """Refuse an ``out`` that cannot hold JSON lines, or is one of the ``inputs`` that are paths."""
    check_replaceable(out)
    for given in inputs:
        if isinstance(given, str | os.PathLike) and out.exists() and out.samefile(given):
            raise InputError(f"{out} is an input and would be overwritten; name another output")
    if out.suffix.lower() in (".csv", ".tsv", ".parquet", ".xlsx", ".gz"):
        raise InputError(f"{out} would hold JSON lines; give it the suffix .jsonl")


def in_instalments(finished: Iterable[tuple[int, Cells]]) -> Iterator[dict[int, Cells]]:
    """Rows that finish one by one, in chunks. A slow model's are smaller, so none waits long."""
    chunk: dict[int, Cells] = {}
    due = monotonic() + _LONGEST_WAIT
    for position, cells in finished:
        chunk[position] = cells
        if len(chunk) >= CHUNK_ROWS or monotonic() >= due:
            yield chunk
            chunk, due = {}, monotonic() + _LONGEST_WAIT
    if chunk:
        yield chunk


@contextmanager
def resumed(
    out: Path,
    rows: Sequence[Row],
    finish: Callable[[list[Row]], Iterable[dict[int, Cells]]],
    settings: object,
    progress: Progress | None,
) -> Iterator[list[Cells]]:
    """Yield the cells that each row gains, for the block to write ``out`` from.

    Args:
        out: Until the block ends, results wait beside it in a hidden folder for a rerun.
        rows: The table's rows.
        finish: Takes the rows that have no result yet. It yields chunks that map positions
            among them to new cells, in any order. A cell ``error`` marks the row as skipped.
        settings: Whatever else the results depend on.
        progress: Called after each chunk.
    """
    folder, report = out.with_name(f".{out.name}.chunks"), progress or (lambda *_: None)
    run = digest(settings)
    keys = [digest([run, vars(row)]) for row in rows]
    with exclusive(folder, out):
        saved: dict[str, Cells] = {}
        for path in folder.glob("rows-*.json"):
            with suppress(ValueError, TypeError):  # the rows of a damaged file are computed again
                saved |= json.loads(path.read_bytes())
        waiting = [position for position, key in enumerate(keys) if key not in saved]
        report(done := len(rows) - len(waiting), len(rows))
        for finished in finish([rows[position] for position in waiting]):
            chunk = {keys[waiting[i]]: cells for i, cells in finished.items()}
            write_file(folder / f"rows-{digest(list(chunk))}.json", json.dumps(chunk, default=str))
            saved |= chunk
            report(done := done + len(finished), len(rows))
        added = [saved[key] for key in keys]
        if is_usable := any("error" not in cells for cells in added):
            yield added
        shutil.rmtree(folder, ignore_errors=True)
    if not is_usable:
        checked(summarise(out, rows, added))


def summarise(out: Path, rows: Sequence[Row], added: Sequence[Cells]) -> Summary:
    """What a run wrote to ``out``, from the cells that its ``rows`` gained."""
    pairs = zip(rows, added, strict=True)
    skipped = [(row.number, cells["error"]) for row, cells in pairs if "error" in cells]
    labels = [cells.get("label") for cells in added]
    marked = (sum(bool(cells.get(name)) for cells in added) for name in ("cut_off", "unjudged"))
    return Summary(out, len(rows), skipped, labels.count(1), labels.count(0), *marked)


def checked(summary: Summary) -> Summary:
    """``summary``, unless every row was skipped."""
    if len(summary.skipped) == summary.rows:
        number, cause = summary.skipped[0]
        raise NoUsableRowError(f"no row could be used; row {number}: {cause}")
    return summary


def write_lines(out: Path, records: Iterable[dict[str, Any]], kind: str) -> None:
    """Write ``records`` as JSON lines. ``kind`` is that of ``files.output_path``."""
    # A lone surrogate, which only a JSON escape can bring in, goes out as that escape.
    with (
        output_path(out, kind) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(json.dumps(r, ensure_ascii=False, default=str) + "\n" for r in records)
