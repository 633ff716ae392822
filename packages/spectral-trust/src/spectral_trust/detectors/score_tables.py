"""Scoring a whole table: each row as it was written, with its verdict."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from spectral_trust.detectors.detector import Detector, DetectorSource, open_detector
from spectral_trust.detectors.gate import ScoreSummary, known_labels, summarise_scores
from spectral_trust.detectors.scorer import Scorer, chosen_threshold
from spectral_trust.heads.verdict import unscored_cells
from spectral_trust.jobs.engines import Placement, Worker
from spectral_trust.jobs.resuming import (
    Cells,
    Progress,
    Results,
    check_output,
    line_writer,
    plan_chunks,
    resumed,
)
from spectral_trust.models.loading import ModelSource
from spectral_trust.settings import BatchSettings
from spectral_trust.tables.cells import column_key, is_list_of
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.records import TableLike
from spectral_trust.tables.rows import VERDICT_COLUMNS, Row, Rows


def score_answers(
    answers: TableLike,
    detector: DetectorSource,
    out: str | Path,
    config: ModelSource | None = None,
    *,
    columns: Columns | None = None,
    batch_size: int | None = None,
    max_length: int | None = None,
    threshold: float | None = None,
    every_turn: bool = False,
    engine: str = "local",
    workers: int | None = None,
    ray_address: str | None = None,
    progress: Progress | None = None,
) -> ScoreSummary:
    """Write each row of a table with its ``probability`` and ``flagged``, as JSON lines.

    Args:
        answers: A table's file, a list of dicts or a DataFrame.
        detector: A detector or its file; ``None`` for the shipped one, which marks words.
        out: The file to write. Running again finishes a run that was killed.
        config: Which model to load, and how, as for ``Scorer.load``.
        columns: The names of the table's columns, where they are not the usual ones.
        batch_size: The most rows in one forward pass.
        max_length: Skip rows of more tokens.
        threshold: The probability from which a row is flagged; by default the detector's.
        every_turn: Whether to check each assistant turn of a chat, and not only the last.
        engine: ``local``, or ``ray``. Either can finish a run that the other began.
        workers: The number of Ray workers; by default one for each GPU, or else each machine.
        ray_address: A running Ray cluster; by default a private one is started.
        progress: Called with the rows done and the rows in all.

    Returns:
        How many rows were flagged and passed, and which were skipped: those have an ``error`` in
        ``out``. If the table has labels, also how well the verdicts agree with them.
    """
    check_output(Path(out), answers, detector)
    columns = replace(columns or Columns(), every_turn=True) if every_turn else columns
    placement, fitted = Placement(engine, workers, ray_address), open_detector(detector)
    job = ScoreJob(
        fitted,
        fitted.model_settings() if config is None else config,
        BatchSettings.of(config, batch_size, max_length),
        chosen_threshold(threshold, fitted.calibration.threshold),
    )
    rows = Rows(answers, columns)
    labels = known_labels(rows)
    with job.scored(rows, placement, Path(out), progress) as results:
        return write_scores(Path(out), results, results.names, labels, job.threshold)


@dataclass(frozen=True)
class ScoreJob:
    """How a table is to be scored: all that a worker needs to make its ``Scorer``."""

    detector: Detector
    model: ModelSource
    limits: BatchSettings
    threshold: float

    @contextmanager
    def scored(
        self, rows: Rows, placement: Placement, out: Path, progress: Progress | None
    ) -> Iterator[Results]:
        """Yield the cells that each row gains. A run resumes until the block has ended."""
        with placement.started(self._start, self.model) as engine:

            def finish(windows: Iterable[list[Row]]) -> Iterator[dict[int, Cells]]:
                chunks = (
                    [replace(window[at], cells={}, answers=None) for at in chunk]
                    for window in windows
                    for chunk in plan_chunks(window)
                )
                for _, chunk, added in engine.run(chunks):
                    yield {row.number: cells for row, cells in zip(chunk, added, strict=True)}

            precision, length = engine.identity.dtype, self.limits.max_length
            settings = [self.detector.fingerprint, precision, length, self.threshold]
            with resumed(out, rows, finish, settings, progress, overlap=True) as results:
                yield results

    def _start(self, model: ModelSource) -> Worker[Cells]:
        scorer = Scorer.load(self.detector, model, **vars(self.limits), threshold=self.threshold)

        def prepare(rows: Sequence[Row]) -> Callable[[], list[Cells]]:
            columns = scorer.prepare_columns(rows)
            return lambda: list(map(result_cells, columns()))

        precision = str(scorer.model.dtype).removeprefix("torch.")
        return Worker(replace(self.detector.model, dtype=precision), prepare)


def write_scores(
    out: Path | None,
    results: Iterable[tuple[Row, Cells]],
    names: Collection[str],
    labels: Iterable[int],
    threshold: float,
) -> ScoreSummary:
    """Write each row with the cells that it gained, unless ``out`` is ``None``, and sum them up.

    ``names`` are those of all the cells. The other arguments are as for ``summarise_scores``.
    """
    renamed: dict[str, str] = {}
    with line_writer(out, "scores") if out else nullcontext() as write:

        def written() -> Iterator[tuple[Row, Cells]]:
            for row, cells in results:
                if write:
                    write(_own_cells(row, names, renamed) | cells)
                yield row, cells

        summary = summarise_scores(out or Path(), written(), labels, threshold)
    if renamed:
        listed = ", ".join(f'"{name}" as "{kept}"' for name, kept in renamed.items())
        logging.getLogger(__name__).warning("kept your own columns under other names: %s", listed)
    return summary


def result_cells(result: Cells | Exception) -> Cells:
    """The cells that a row gains from its result in ``Scorer.columns``."""
    return unscored_cells(str(result)) if isinstance(result, Exception) else result


def scored_rows(rows: Sequence[Row], added: Sequence[Cells]) -> list[dict[str, Any]]:
    """Each of ``rows`` as it was written, followed by its ``added`` cells."""
    names = {name for cells in added for name in cells}
    return [_own_cells(row, names, {}) | cells for row, cells in zip(rows, added, strict=True)]


def _own_cells(row: Row, taken: Collection[str], renamed: dict[str, str]) -> Cells:
    """The cells of ``row`` but for an earlier verdict.

    A column whose name is ``taken`` is kept as ``input_NAME``, which is noted in ``renamed``.
    """
    keys, earlier = set(map(column_key, row.cells)), _earlier_verdict(row.cells)
    written = {}
    for name, value in row.cells.items():
        if name in earlier:
            continue
        kept = name
        while column_key(kept) in (taken if kept == name else keys):
            kept = renamed[name] = f"input_{kept}"
        written[kept] = value
    return written


def _earlier_verdict(cells: Cells) -> set[str]:
    """The columns that ``score`` certainly wrote. A bare probability and flag may be anyone's."""
    probability, flagged = cells.get("probability", ""), cells.get("flagged", "")
    if probability is None and flagged is None and isinstance(cells.get("error"), str):
        return {"probability", "flagged", "error"}
    marks, sentences = cells.get("unsupported"), cells.get("sentences")
    has_marks = isinstance(marks, list) and isinstance(sentences, list)
    has_turns = lists_objects(cells.get("turns"), "position", "flagged")
    if not isinstance(probability, float) or not (
        has_marks or has_turns or "argument_scores" in cells
    ):
        return set()
    # Only a flagged row has marks, so a flag that disagrees with them was corrected by someone.
    if has_turns:
        is_unchanged = flagged is any(turn["flagged"] for turn in cells["turns"])
    else:
        is_unchanged = flagged is bool(marks) if has_marks else isinstance(flagged, bool)
    # Not every verdict has the last three, so a column of that name may be the user's.
    is_ours = {
        "flagged": is_unchanged,
        "threshold": _follows(cells, "threshold", "flagged"),
        "citations": _follows(cells, "citations", "unchecked"),
        "turns": has_turns,
    }
    return {name for name in VERDICT_COLUMNS if is_ours.get(name, True)}


def lists_objects(cell: Any, *keys: str) -> bool:
    """Whether ``cell`` lists objects with ``keys``, as a verdict's does and a user's may not."""
    return is_list_of(cell, dict) and all(key in item for item in cell for key in keys)


def _follows(cells: Cells, name: str, before: str) -> bool:
    """A verdict's columns come after the user's own."""
    names = list(cells)
    return name in cells and before in cells and names.index(name) > names.index(before)
