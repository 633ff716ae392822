"""From a table of answers to a folder of features, on this machine or on Ray."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from torch import nn

from spectral_trust.errors import InputError
from spectral_trust.families.catalogue import DEFAULT_FAMILIES, FAMILIES_WITH_TOOLS, as_families
from spectral_trust.families.family import Family
from spectral_trust.features.updating import FolderUpdate
from spectral_trust.features.worker import Job, Worker
from spectral_trust.jobs.resuming import Progress, Summary, checked, plan_chunks
from spectral_trust.models import Model, Tokenizer, load_model, load_tokenizer
from spectral_trust.models.anatomy import Anatomy
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.models.loading import ModelSource, as_settings
from spectral_trust.published.config import GSPConfig
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.records import TableLike
from spectral_trust.tables.rows import Row, read_rows


class Engine(Protocol):
    """Where the model runs."""

    identity: ModelIdentity

    def parts(self, chunks: Mapping[int, Sequence[Row]]) -> Iterator[tuple[int, bytes]]:
        """Each chunk's number and its Parquet bytes, in any order."""


def extract_features(
    answers: TableLike,
    config: ModelSource | Model,
    out: str | Path,
    *,
    tokenizer: Tokenizer = None,
    families: Iterable[str | Family] | None = None,
    columns: Columns | None = None,
    batch_size: int | None = None,
    max_length: int | None = None,
    engine: str = "local",
    workers: int | None = None,
    ray_address: str | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Write the features of each row of ``answers`` into the folder ``out``.

    Only rows that the folder lacks are computed, so running again finishes a killed run, adds new
    rows, or takes in corrected labels. A folder of another model is refused.

    Args:
        answers: A table's file, a DataFrame, or a list of dicts.
        config: The model: a name, a folder, ``ModelSettings``, a ``GSPConfig``, or a loaded model.
        out: The folder, which ``load_features`` opens.
        tokenizer: A loaded model's tokenizer; by default it is loaded by the model's name.
        families: Names of built-in families, and ``Family`` objects. By default
            ``DEFAULT_FAMILIES`` and, if a row has tools, ``argument_probability``.
        columns: The table's column names, where they are not the usual ones.
        batch_size: The most rows in one pass; by default the config's, or 8.
        max_length: Skip rows of more tokens; by default the config's, or the model's limit.
        engine: ``local``, or ``ray`` for Ray Data.
        workers: The number of Ray workers; by default one for each GPU, or else each machine.
        ray_address: A running Ray cluster; by default a private one is started.
        progress: Called with the rows done and the rows in all.

    Returns:
        The folder's path, its number of rows, and the cause of each row that was skipped.
    """
    given = {"batch_size": batch_size, "max_length": max_length}
    limits = config if isinstance(config, GSPConfig) else GSPConfig()
    limits = replace(limits, **{k: v for k, v in given.items() if v is not None})  # type: ignore[arg-type]
    _check_engine(engine, config, workers, ray_address)
    folder = Path(out)
    rows = [replace(row, cells={}, answers=None) for row in read_rows(answers, columns)]
    if families is None:
        families = FAMILIES_WITH_TOOLS if any(row.tools for row in rows) else DEFAULT_FAMILIES
    job = Job(as_families(families), limits.batch_size, limits.max_length)
    if not job.families:
        raise InputError("families is empty; leave it out for the default ones")
    checked(Summary(folder, len(rows), [(row.number, row.error) for row in rows if row.error]))
    with FolderUpdate(folder, rows, job.families, [job.max_length]) as update:
        start: AbstractContextManager[Engine]
        if engine == "ray":
            from spectral_trust.features.cluster import ray_engine

            start = ray_engine(as_settings(config), job, workers, ray_address)
        else:
            start = nullcontext(Worker(*loaded_model(config, tokenizer), job))
        with start as running:
            update.begin(running.identity)
            todo = update.todo
            chunks = {i: [todo[at] for at in chunk] for i, chunk in enumerate(plan_chunks(todo))}
            done, report = len(rows) - len(todo), progress or (lambda *_: None)
            report(done, len(rows))
            for index, part in running.parts(chunks) if todo else ():
                update.add(index, part)
                report(done := done + len(chunks[index]), len(rows))
        return update.finish()


def _check_engine(engine: str, config: Any, workers: int | None, address: str | None) -> None:
    if engine not in ("local", "ray"):
        raise InputError(f"engine is {engine!r}; expected local or ray")
    if engine == "local" and (workers is not None or address is not None):
        raise InputError("workers and a Ray address need the engine ray")
    if engine == "ray" and isinstance(config, nn.Module):
        raise InputError("Ray's workers load the model themselves; give its name or folder")


def loaded_model(source: Any, tokenizer: Tokenizer) -> tuple[Model, Tokenizer]:
    """The model that ``source`` is or names, and ``tokenizer`` or else the model's own."""
    if tokenizer is not None and not hasattr(tokenizer, "convert_ids_to_tokens"):
        raise InputError(f"expected a loaded tokenizer, not {type(tokenizer).__name__}")
    model: Model = source
    if not isinstance(source, nn.Module):
        model, own = load_model(source)
        return model, own if tokenizer is None else tokenizer
    Anatomy.of(model)  # refuses what is not a causal model
    if tokenizer is None and not model.name_or_path:
        raise InputError("this model has no name to find its tokenizer by; pass tokenizer=")
    return model, load_tokenizer(model.name_or_path) if tokenizer is None else tokenizer
