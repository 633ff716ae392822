"""From a table of answers to a folder of features for any kind of head, here or on Ray."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from spectral_trust.detectors.detector import DetectorSource, head_class, open_detector
from spectral_trust.errors import InputError, map_rows
from spectral_trust.families.catalogue import DEFAULT_FAMILIES, FAMILIES_WITH_TOOLS, as_families
from spectral_trust.families.family import Family
from spectral_trust.features.extraction import Extractor, loaded_model
from spectral_trust.features.manifest import PROBES
from spectral_trust.features.updating import FolderUpdate
from spectral_trust.heads.token_head import TokenHead
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.jobs.engines import Placement, Worker
from spectral_trust.jobs.overlap import prepared_for, write_behind
from spectral_trust.jobs.resuming import Progress, Summary, checked, counter, plan_chunks
from spectral_trust.models import Model, Tokenizer
from spectral_trust.models.loading import ModelSource, as_settings
from spectral_trust.settings import BatchSettings
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.records import TableLike
from spectral_trust.tables.rows import Row, read_rows


def extract_features(
    answers: TableLike,
    config: ModelSource | Model | None,
    out: str | Path,
    *,
    tokenizer: Tokenizer = None,
    families: Iterable[str | Family] | None = None,
    words: bool = False,
    detector: DetectorSource = None,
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
            ``None`` stands for the model of ``detector``.
        out: The folder, which ``load_features`` opens.
        tokenizer: A loaded model's tokenizer; by default it is loaded by the model's name.
        families: Names of built-in families, and ``Family`` objects. By default
            ``DEFAULT_FAMILIES`` and, if a row has tools, ``argument_probability``.
        words: Store each token's features instead, for a detector that marks words.
        detector: Or store what this detector, which marks words, reads of each token. It is the
            shipped one if no model is given either.
        columns: The table's column names, where they are not the usual ones.
        batch_size: The most rows in one pass; by default the config's, or 8.
        max_length: Skip rows of more tokens; by default the config's, or the model's limit.
        engine: ``local``, or ``ray``.
        workers: The number of Ray workers; by default one for each GPU, or else each machine.
        ray_address: A running Ray cluster; by default a private one is started.
        progress: Called with the rows done and the rows in all.

    Returns:
        The folder's path, its number of rows, and the cause of each row that was skipped.
    """
    limits, folder = BatchSettings.of(config, batch_size, max_length), Path(out)
    placement = Placement(engine, workers, ray_address)
    rows = [
        replace(row, cells={"task": row.cell("task")}, answers=None)
        for row in read_rows(answers, columns)
    ]
    head: Any = head_class("words" if words else PROBES)
    fitted = open_detector(detector) if detector is not None or config is None else None
    if fitted:
        if not isinstance(head := fitted.head, TokenHead):
            raise InputError("only a detector that marks words can make features; name a model")
        if not hasattr(config, "named_parameters"):
            config = fitted.pinned(as_settings(config or fitted.model_settings()))
    if head.kind != PROBES and families is not None:
        raise InputError("features of words have no families to choose")
    if families is None:
        families = FAMILIES_WITH_TOOLS if any(row.tools for row in rows) else DEFAULT_FAMILIES
    job = _Job(head, as_families(families) if head.kind == PROBES else [], limits, tokenizer)
    if head.kind == PROBES and not job.families:
        raise InputError("families is empty; leave it out for the default ones")
    checked(Summary(folder, len(rows), [(row.number, row.error) for row in rows if row.error]))
    kept = fitted.to_bytes() if fitted else None
    with FolderUpdate(folder, rows, head.kind, job.families, limits.max_length, kept) as update:
        with placement.started(job.start, config) as running:
            if fitted:
                fitted.model.require(running.identity, "this detector")
            update.begin(running.identity)
            todo = update.todo
            chunks = ([todo[at] for at in chunk] for chunk in plan_chunks(todo))
            advance = counter(progress, len(rows) - len(todo), len(rows))
            write_behind(running.run(chunks), lambda computed: update.add(*computed), advance)
        return update.finish()


def extract_word_features(
    answers: TableLike, reader: ModelSource | Model, out: str | Path, **options: Any
) -> Summary:
    """``extract_features`` of ``answers`` with ``words=True``, by the causal model ``reader``."""
    return extract_features(answers, reader, out, words=True, **options)


@dataclass(frozen=True)
class _Job:
    """What to store of each row. ``head`` may be a class, if its reader needs no fitted weight."""

    head: Any
    families: Sequence[Family]
    limits: BatchSettings
    tokenizer: Tokenizer

    def start(self, source: Any) -> Worker[Any]:
        head, size, length = self.head, self.limits.batch_size, self.limits.max_length
        model, tokenizer = loaded_model(source, self.tokenizer, head.load_model)
        identity = head.identify(model, tokenizer)
        if head.kind == PROBES:
            reader = Extractor(model, tokenizer, self.families, Batcher(size), length)
        else:
            reader = head.reader(model, tokenizer, size, length)

        def stored(state: Any) -> Any:
            return state if head.kind == PROBES else head.pack(state).to_bytes()

        def prepare(rows: Sequence[Row]) -> Callable[[], list[Any]]:
            read = prepared_for(reader, rows)
            return lambda: map_rows(stored, read(rows))

        return Worker(identity, prepare)
