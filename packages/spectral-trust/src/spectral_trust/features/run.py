"""From a table of answers to a folder of features, on this machine or on Ray."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from spectral_trust.capture.identity import ModelIdentity
from spectral_trust.config import GSPConfig
from spectral_trust.errors import InputError
from spectral_trust.features import store
from spectral_trust.features.worker import Worker
from spectral_trust.files import write_file
from spectral_trust.fingerprints import digest
from spectral_trust.jobs.resuming import Progress, Summary, checked, exclusive, plan_chunks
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
    chunks = [[rows[position] for position in chunk] for chunk in plan_chunks(rows)]
    source = digest([config.max_length, *map(digest, chunks)])
    with exclusive(folder, folder):
        begun = _begun(folder, source)
        with start() as running:
            if begun is None:
                store.write_manifest(folder, store.Manifest(running.identity, source, len(chunks)))
            else:
                _require_same_model(folder, begun.model, running.identity)
            todo = {i: c for i, c in enumerate(chunks) if not store.is_done(folder, i)}
            done, report = len(rows) - sum(map(len, todo.values())), progress or (lambda *_: None)
            report(done, len(rows))
            for index, part in running.parts(todo) if todo else ():
                write_file(store.part_path(folder, index), part)
                report(done := done + len(todo[index]), len(rows))
        table, _ = store.read_parts(folder, families=False)
        skipped = store.skipped_rows(table)
        if len(skipped) == len(rows):  # nothing to keep, so leave the folder free for a new try
            for index in range(len(chunks)):
                store.part_path(folder, index).unlink()
            (folder / store.MANIFEST).unlink()
    labels = table.filter(table["error"].is_null())["label"].to_pylist()
    return checked(Summary(folder, len(rows), skipped, labels.count(1), labels.count(0)))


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


def _begun(folder: Path, source: str) -> store.Manifest | None:
    """The manifest of an earlier run on the same rows, if there was one."""
    if not (folder / store.MANIFEST).exists():
        if any(folder.glob("part-*.parquet")):
            raise InputError(f"{folder} holds Parquet parts that are not features; change --out")
        return None
    manifest = store.read_manifest(folder)
    if manifest.source != source:
        raise InputError(f"{folder} holds features of other rows or settings; change --out")
    return manifest


def _require_same_model(folder: Path, begun: ModelIdentity, loaded: ModelIdentity) -> None:
    begun.require(loaded, str(folder))
    if begun.dtype != loaded.dtype:
        raise InputError(f"{folder} was begun in {begun.dtype}; use that dtype, or change --out")
