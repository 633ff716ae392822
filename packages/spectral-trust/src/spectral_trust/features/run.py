"""From a table of answers to a folder of features, on this machine or on Ray."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from spectral_trust.capture.identity import ModelIdentity
from spectral_trust.config import GSPConfig
from spectral_trust.errors import InputError
from spectral_trust.families.catalogue import DEFAULT_FAMILIES
from spectral_trust.features.updating import FolderUpdate
from spectral_trust.features.worker import Worker
from spectral_trust.jobs.resuming import Progress, Summary, checked, plan_chunks
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.rows import Row, read_rows


class Engine(Protocol):
    """Where the model runs."""

    identity: ModelIdentity

    def parts(self, chunks: Mapping[int, Sequence[Row]]) -> Iterator[tuple[int, bytes]]:
        """Each chunk's number and its Parquet bytes, in any order."""


def extract_features(
    answers: str | Path,
    config: GSPConfig,
    out: str | Path,
    *,
    columns: Columns | None = None,
    engine: str = "local",
    workers: int | None = None,
    ray_address: str | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Write every family's features for each row of ``answers`` into the folder ``out``.

    Of ``config``, the model's settings, ``batch_size`` and ``max_length`` count. Running again
    finishes a run that was killed; a folder begun for other rows or another model is refused.
    """
    folder = Path(out)
    start = _engine(config, engine, workers, ray_address)
    rows = [replace(row, cells={}, answers=None) for row in read_rows(answers, columns)]
    checked(Summary(folder, len(rows), [(row.number, row.error) for row in rows if row.error]))
    with FolderUpdate(folder, rows, DEFAULT_FAMILIES, [config.max_length]) as update:
        with start() as running:
            update.begin(running.identity)
            todo = update.todo
            chunks = {i: [todo[at] for at in chunk] for i, chunk in enumerate(plan_chunks(todo))}
            done, report = len(rows) - len(todo), progress or (lambda *_: None)
            report(done, len(rows))
            for index, part in running.parts(chunks) if todo else ():
                update.add(index, part)
                report(done := done + len(chunks[index]), len(rows))
        return update.finish()


def _engine(
    config: GSPConfig, engine: str, workers: int | None, address: str | None
) -> Callable[[], AbstractContextManager[Engine]]:
    if engine == "ray":
        from spectral_trust.features.cluster import ray_engine

        return lambda: ray_engine(config, workers, address)
    if engine != "local":
        raise InputError(f"engine is {engine!r}; expected local or ray")
    if workers is not None or address is not None:
        raise InputError("workers and a Ray address need the engine ray")
    return lambda: nullcontext(Worker(config))
