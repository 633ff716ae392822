"""A folder of graphs to their skeletons, on all cores where that pays."""

import logging
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Generic, TypeVar

from graph_skel.errors import EXPECTED_ERRORS, SetupError

# A worker takes about as long to start as this many graphs take to run.
GRAPHS_PER_WORKER = 8
# Fewer workers are started if their graphs' files could together be larger than this.
MAX_BYTES_AT_ONCE = 10**9

_OUR_OUTPUT = re.compile(r".*_skeleton(\.\d+)?")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class FileResult(Generic[_Result]):
    """What came of one file."""

    value: _Result | None
    error: BaseException | None
    notes: tuple[str, ...]
    """The warnings that were logged meanwhile."""


def graph_files(folder: str | Path) -> list[Path]:
    """The JSON files in ``folder``, by name, but for hidden ones and ``*_skeleton.json``."""
    return sorted(
        path
        for path in Path(folder).iterdir()
        if path.suffix.lower() == ".json"
        and not (path.name.startswith(".") or _OUR_OUTPUT.fullmatch(path.stem) or path.is_dir())
    )


def useful_workers(paths: Sequence[Path]) -> int:
    """How many processes ``paths`` can keep busy, within this machine's cores and memory."""
    if len(paths) < 2 * GRAPHS_PER_WORKER:
        return 1
    import joblib

    largest = max((path.stat().st_size for path in paths if path.exists()), default=0)
    limits = joblib.cpu_count(), len(paths) // GRAPHS_PER_WORKER, MAX_BYTES_AT_ONCE // (largest + 1)
    return max(1, int(min(limits)))


def each_file(
    work: Callable[[Path], _Result], paths: Sequence[Path], workers: int | None = None
) -> Iterator[FileResult[_Result]]:
    """Run ``work`` on each of ``paths``, and yield the outcomes in that order.

    A bad file gives an outcome with an error. A `SetupError`, which would strike every file, is
    raised. ``workers`` is the number of processes, by default `useful_workers`; with several,
    ``work`` and its results must be picklable.
    """
    attempt = partial(_attempt, work)
    if (workers := workers or useful_workers(paths)) == 1:
        return map(attempt, paths)
    import joblib

    with joblib.parallel_config("loky", inner_max_num_threads=1):
        pool = joblib.Parallel(workers, return_as="generator")
    outcomes: Iterator[FileResult[_Result]] = pool(map(joblib.delayed(attempt), paths))
    return outcomes


def _attempt(work: Callable[[Path], _Result], path: Path) -> FileResult[_Result]:
    logger, collected = logging.getLogger("graph_skel"), BufferingHandler(sys.maxsize)
    handlers, logger.handlers = logger.handlers, [collected]
    result, failure = None, None
    try:
        result = work(path)
    except SetupError:
        raise
    except EXPECTED_ERRORS as error:
        failure = error
    finally:
        logger.handlers = handlers
    return FileResult(result, failure, tuple(note.getMessage() for note in collected.buffer))
