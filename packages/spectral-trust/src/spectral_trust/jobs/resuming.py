"""Long runs over a table: fixed chunks, one run at a time, and resuming."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from filelock import FileLock, Timeout

from spectral_trust.errors import (
    InputError,
    SpectralTrustError,
)
from spectral_trust.files import check_replaceable, output_path, write_file
from spectral_trust.fingerprints import digest
from spectral_trust.tables.rows import Row

# Called with the rows done and the rows in all.
Progress: TypeAlias = Callable[[int, int], None]
# The most work that a killed run loses.
CHUNK_ROWS = 64


@dataclass(frozen=True)
class Summary:
    """What a run wrote: how many rows, their labels, and the line and cause of each one skipped."""

    path: Path
    rows: int
    skipped: list[tuple[int, str]]
    hallucinated: int = 0
    faithful: int = 0


def plan_chunks(rows: Sequence[Row]) -> list[list[int]]:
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
            f"another run is writing {target}; wait for it, or change --out"
        ) from error
    with held:
        for stale in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
            stale.unlink()
        yield


def check_output(out: Path, *inputs: object) -> None:
    """Refuse an ``out`` that is no regular file, or is one of the ``inputs`` that are paths."""
    check_replaceable(out)
    for given in inputs:
        if isinstance(given, str | os.PathLike) and out.exists() and out.samefile(given):
            raise InputError(f"{out} is an input and would be overwritten; change --out")


def write_resumably(
    out: Path,
    rows: Sequence[Row],
    compute: Callable[[list[Row]], list[dict[str, Any]]],
    settings: object,
    progress: Progress | None,
) -> Summary:
    """Write each row with the cells that ``compute`` adds to it, as JSONL in the input's order.

    Finished chunks wait in a hidden folder, named by their rows and ``settings``, for a rerun.
    """
    if out.suffix.lower() in (".csv", ".tsv", ".parquet", ".xlsx", ".gz"):
        raise InputError(f"{out} would hold JSON lines; give it the suffix .jsonl")
    folder = out.with_name(f".{out.name}.chunks")
    added: dict[int, dict[str, Any]] = {}
    with exclusive(folder, out):
        for positions in plan_chunks(rows):
            if progress:
                progress(len(added), len(rows))
            chunk = [rows[position] for position in positions]
            saved = folder / f"{digest([settings, list(map(vars, chunk))])}.json"
            if not saved.exists():
                write_file(saved, json.dumps(compute(chunk)))
            added.update(zip(positions, json.loads(saved.read_bytes()), strict=True))
        cells = [added[position] for position in range(len(rows))]
        skipped = [(r.number, c["error"]) for r, c in zip(rows, cells, strict=True) if "error" in c]
        if len(skipped) < len(rows):
            records = [row.with_cells(**c) for row, c in zip(rows, cells, strict=True)]
            _write_lines(out, records, "answers" if "response" in cells[0] else "scores")
        shutil.rmtree(folder, ignore_errors=True)
    if progress:
        progress(len(rows), len(rows))
    labels = [cell.get("label") for cell in cells]
    return checked(Summary(out, len(rows), skipped, labels.count(1), labels.count(0)))


def checked(summary: Summary) -> Summary:
    """``summary``, unless every row was skipped."""
    if len(summary.skipped) == summary.rows:
        number, cause = summary.skipped[0]
        raise SpectralTrustError(f"no row could be used; row {number}: {cause}")
    return summary


def _write_lines(out: Path, records: list[dict[str, Any]], kind: str) -> None:
    # A lone surrogate, which only a JSON escape can bring in, goes out as that escape.
    with (
        output_path(out, kind) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(json.dumps(r, ensure_ascii=False, default=str) + "\n" for r in records)
