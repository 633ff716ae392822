"""Scoring a whole table: each row as it was written, with its verdict."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from spectral_trust.detectors.detector import DetectorSource, open_detector
from spectral_trust.detectors.scorer import Scorer
from spectral_trust.jobs.resuming import (
    Cells,
    Progress,
    Summary,
    check_output,
    plan_chunks,
    resumed,
    summarise,
    write_lines,
)
from spectral_trust.models.loading import ModelSource
from spectral_trust.tables.cells import column_key
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.records import TableLike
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
    progress: Progress | None = None,
) -> Summary:
    """Write each row of a table with its ``probability`` and ``flagged``, as JSON lines.

    Args:
        answers: A table's file, a list of dicts or a DataFrame.
        detector: A detector or its file; ``None`` for the shipped one, which marks words.
        out: The file to write. Running again finishes a run that was killed.
        config: Which model to load, and how, as for ``Scorer.load``.
        columns: The names of the table's columns, where they are not the usual ones.
        batch_size: The most rows in one forward pass.
        max_length: Skip rows of more tokens.
        progress: Called with the rows done and the rows in all.

    Returns:
        How many rows were written, and which were skipped. Those have an ``error`` in ``out``.
    """
    check_output(Path(out), answers, detector)
    fitted, rows = open_detector(detector), read_rows(answers, columns, labels=False)
    scorer = Scorer.load(fitted, config, batch_size=batch_size, max_length=max_length)
    with scored_table(scorer, rows, Path(out), progress) as added:
        write_lines(Path(out), scored_rows(rows, added), "scores")
    return summarise(Path(out), rows, added)


@contextmanager
def scored_table(
    scorer: Scorer, rows: Sequence[Row], out: Path, progress: Progress | None
) -> Iterator[list[Cells]]:
    """Yield the cells that each row gains. A run resumes until the block has written ``out``."""

    def finish(waiting: list[Row]) -> Iterator[dict[int, Cells]]:
        for positions in plan_chunks(waiting):
            results = scorer.columns([waiting[position] for position in positions])
            yield dict(zip(positions, map(result_cells, results), strict=True))

    settings = [scorer.detector.fingerprint, scorer.model.dtype, scorer.max_length]
    with resumed(out, rows, finish, settings, progress) as added:
        yield added


def result_cells(result: Cells | Exception) -> Cells:
    """The cells that a row gains from its result in ``Scorer.columns``."""
    if isinstance(result, Exception):
        return {"probability": None, "flagged": None, "error": str(result)}
    return result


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
    if not isinstance(probability, float) or not (has_marks or "argument_scores" in cells):
        return set()
    # Only a flagged row has marks, so a flag that disagrees with them was corrected by someone.
    is_unchanged = flagged is bool(marks) if has_marks else isinstance(flagged, bool)
    return VERDICT_COLUMNS - (set() if is_unchanged else {"flagged"})
