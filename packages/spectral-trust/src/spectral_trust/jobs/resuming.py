"""Long runs over a table: fixed chunks, one run at a time, and resuming."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from time import monotonic
from typing import Any, TypeAlias

from filelock import FileLock, Timeout

from spectral_trust.errors import InputError, NoUsableRowError
from spectral_trust.exchange import Exchange
from spectral_trust.files import check_replaceable, output_path, write_file
from spectral_trust.fingerprints import digest
from spectral_trust.jobs.overlap import write_behind
from spectral_trust.tables.rows import Row, Rows

# Called with the rows done and the rows in all.
Progress: TypeAlias = Callable[[int, int], None]
# What a row gains: its new columns, by name.
Cells: TypeAlias = dict[str, Any]
# The most work that a killed run loses.
CHUNK_ROWS = 64
# A table goes through memory this many rows at a time. Only those can share a context.
WINDOW_ROWS = 4096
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


class Results:
    """The cells that ``rows`` gain, in files. A loop gives each row with its cells, in order.

    Attributes:
        names: The names of all cells.
        is_usable: Whether any row has no ``error``.
    """

    def __init__(self, folder: Path, rows: Rows | Sequence[Row], settings: object) -> None:
        self._folder, self._rows, self._run = folder, rows, digest(settings)
        self.names, self.is_usable = set[str](), False
        self._places: dict[int, tuple[int, str]] = {}  # by number: a waiting row's window and key

    def count_saved(self) -> int:
        """How many rows an earlier run has finished."""
        if not any(self._folder.glob("window-*")):
            return 0
        return sum(cells is not None for _, window in self._windows() for *_, cells in window)

    def waiting(self) -> Iterator[list[Row]]:
        """The rows that have no result, a window at a time."""
        for index, window in self._windows():
            self._note(cells for *_, cells in window if cells is not None)
            lacking = [(row, key) for row, key, cells in window if cells is None]
            self._places.update({row.number: (index, key) for row, key in lacking})
            yield [row for row, _ in lacking]

    def save(self, finished: dict[int, Cells]) -> int:
        """Store the cells of rows from one window, by their numbers, and return how many."""
        places = [self._places.pop(number) for number in finished]
        chunk = {key: cells for (_, key), cells in zip(places, finished.values(), strict=True)}
        path = self._folder / f"window-{places[0][0]}" / f"rows-{digest(list(chunk))}.json"
        write_file(path, json.dumps(chunk, default=str))
        self._note(chunk.values())
        return len(chunk)

    def __iter__(self) -> Iterator[tuple[Row, Cells]]:
        found = (entry for _, window in self._windows() for entry in window)
        for _, entry in zip_longest(range(len(self._rows)), found):
            if entry is None or entry[2] is None:
                raise InputError("the table changed while it was being read; run again to resume")
            yield entry[0], entry[2]

    def _note(self, added: Iterable[Cells]) -> None:
        for cells in added:
            self.names.update(cells)
            if "error" not in cells:
                self.is_usable = True

    def _windows(self) -> Iterator[tuple[int, list[tuple[Row, str, Cells | None]]]]:
        """Each window's position, and its rows with their keys and any saved cells."""
        rows = iter(self._rows)
        for index, window in enumerate(iter(lambda: list(islice(rows, WINDOW_ROWS)), [])):
            saved: dict[str, Cells] = {}
            for path in self._folder.glob(f"window-{index}/rows-*.json"):
                with suppress(ValueError, TypeError):  # a damaged file's rows are computed again
                    saved |= json.loads(path.read_bytes())
            keys = (digest([self._run, vars(row)]) for row in window)
            yield index, [(row, k, saved.get(k)) for row, k in zip(window, keys, strict=True)]


@contextmanager
def resumed(
    out: Path,
    rows: Rows | Sequence[Row],
    finish: Callable[[Iterator[list[Row]]], Iterable[dict[int, Cells]]],
    settings: object,
    progress: Progress | None,
    *,
    overlap: bool = False,
) -> Iterator[Results]:
    """Yield the cells that each row gains, for the block to write ``out`` from.

    Args:
        out: Until the block ends, results wait beside it in a hidden folder for a rerun.
        rows: The table's rows.
        finish: Takes the rows that have no result yet, in windows. It yields, in any order,
            chunks that map the numbers of some of a window's rows to their new cells. A cell
            ``error`` marks the row as skipped.
        settings: Whatever else the results depend on.
        progress: Called when a chunk has been saved.
        overlap: Save a chunk while the next is computed. An interrupt may then lose that too.
    """
    folder = out.with_name(f".{out.name}.chunks")
    with exclusive(folder, out):
        results = Results(folder, rows, settings)
        advance = counter(progress, results.count_saved(), len(rows))
        if overlap:
            write_behind(finish(results.waiting()), results.save, advance)
        else:
            for chunk in finish(results.waiting()):
                advance(results.save(chunk))
        if results.is_usable:
            yield results
        first = None if results.is_usable else next(iter(results))
        shutil.rmtree(folder, ignore_errors=True)
    if first:
        checked(summarise(out, [first]))


def counter(progress: Progress | None, done: int, total: int) -> Callable[[int], None]:
    """Tell ``progress`` of the rows ``done``, and return a function that adds rows to them."""

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, total)

    advance(0)
    return advance


def summarise(out: Path, results: Iterable[tuple[Row, Cells]]) -> Summary:
    """What a run wrote to ``out``, from each row and the cells that it gained."""
    rows, skipped, counts = 0, [], [0] * 4
    for row, cells in results:
        rows += 1
        if "error" in cells:
            skipped.append((row.number, sys.intern(cells["error"])))
        label = cells.get("label")
        marks = label == 1, label == 0, cells.get("cut_off"), cells.get("unjudged")
        counts = [count + bool(mark) for count, mark in zip(counts, marks, strict=True)]
    return Summary(out, rows, skipped, *counts)


def checked(summary: Summary) -> Summary:
    """``summary``, unless every row was skipped."""
    if len(summary.skipped) == summary.rows:
        number, cause = summary.skipped[0]
        raise NoUsableRowError(f"no row could be used; row {number}: {cause}")
    return summary


@contextmanager
def line_writer(out: Path, kind: str) -> Iterator[Callable[[dict[str, Any]], object]]:
    """Yield a function that adds a JSON line to ``out``. ``kind`` is as for ``output_path``."""
    # A lone surrogate, which only a JSON escape can bring in, goes out as that escape.
    with (
        output_path(out, kind) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        yield lambda record: file.write(json.dumps(record, ensure_ascii=False, default=str) + "\n")
