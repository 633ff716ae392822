"""Scoring a whole table: each row as it was written, with its verdict."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from spectral_trust.detectors.detector import DetectorSource, open_detector
from spectral_trust.detectors.gate import ScoreSummary, known_labels, summarise_scores
from spectral_trust.detectors.scorer import Scorer
from spectral_trust.heads.verdict import unscored_cells
from spectral_trust.jobs.resuming import (
    Cells,
    Progress,
    check_output,
    plan_chunks,
    resumed,
    write_lines,
)
from spectral_trust.models.loading import ModelSource
from spectral_trust.tables.cells import column_key, is_list_of
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.records import TableLike, table_name
from spectral_trust.tables.rows import VERDICT_COLUMNS, Row, read_rows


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
        progress: Called with the rows done and the rows in all.

    Returns:
        How many rows were flagged and passed, and which were skipped: those have an ``error`` in
        ``out``. If the table has labels, also how well the verdicts agree with them.
    """
    check_output(Path(out), answers, detector)
    columns = replace(columns or Columns(), every_turn=True) if every_turn else columns
    fitted, rows = open_detector(detector), read_rows(answers, columns, labels=False)
    labels = known_labels(table_name(answers), rows, columns or Columns())
    scorer = Scorer.load(
        fitted, config, batch_size=batch_size, max_length=max_length, threshold=threshold
    )
    with scored_table(scorer, rows, Path(out), progress) as added:
        write_lines(Path(out), scored_rows(rows, added), "scores")
    return summarise_scores(Path(out), rows, added, labels, scorer.threshold)


@contextmanager
def scored_table(
    scorer: Scorer, rows: Sequence[Row], out: Path, progress: Progress | None
) -> Iterator[list[Cells]]:
    """Yield the cells that each row gains. A run resumes until the block has written ``out``."""

    def finish(waiting: list[Row]) -> Iterator[dict[int, Cells]]:
        for positions in plan_chunks(waiting):
            results = scorer.columns([waiting[position] for position in positions])
            yield dict(zip(positions, map(result_cells, results), strict=True))

    settings = [
        scorer.detector.fingerprint,
        scorer.model.dtype,
        scorer.max_length,
        scorer.threshold,
    ]
    with resumed(out, rows, finish, settings, progress) as added:
        yield added


def result_cells(result: Cells | Exception) -> Cells:
    """The cells that a row gains from its result in ``Scorer.columns``."""
    return unscored_cells(str(result)) if isinstance(result, Exception) else result


def scored_rows(
    rows: Sequence[Row], added: Sequence[Cells], *, announce: bool = True
) -> Iterator[dict[str, Any]]:
    """Each of ``rows`` as it was written, followed by its ``added`` cells.

    An earlier verdict makes way. A column of the user's own that has the name of a new one is
    kept as ``input_NAME``, which a warning says if ``announce``.
    """
    taken = {name for cells in added for name in cells}
    renamed: dict[str, str] = {}
    for row, cells in zip(rows, added, strict=True):
        keys, earlier = set(map(column_key, row.cells)), _earlier_verdict(row.cells)
        written = {}
        for name, value in row.cells.items():
            if name in earlier:
                continue
            kept = name
            while column_key(kept) in (taken if kept == name else keys):
                kept = renamed[name] = f"input_{kept}"
            written[kept] = value
        yield written | cells
    if renamed and announce:
        names = ", ".join(f'"{name}" as "{kept}"' for name, kept in renamed.items())
        logging.getLogger(__name__).warning("kept your own columns under other names: %s", names)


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
