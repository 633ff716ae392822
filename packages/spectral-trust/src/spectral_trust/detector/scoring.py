"""Scoring a whole table with a detector of any kind."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from spectral_trust.detector.opening import open_detector
from spectral_trust.errors import InputError, SpectralTrustError
from spectral_trust.jobs.resuming import (
    Cells,
    Progress,
    Summary,
    check_output,
    plan_chunks,
    write_resumably,
)
from spectral_trust.protocols import AnyDetector, BoundDetector
from spectral_trust.published.config import GSPConfig
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.records import TableLike
from spectral_trust.tables.rows import Row, read_rows


def score_answers(
    answers: TableLike,
    detector: AnyDetector | str | Path | None,
    out: str | Path,
    config: GSPConfig | None = None,
    *,
    columns: Columns | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Write each row of a table with its ``probability`` and ``flagged``, as JSON lines.

    Args:
        answers: A table's file, a list of dicts or a DataFrame.
        detector: A detector or its file; ``None`` for the shipped one, which marks words.
        out: The file to write. Running again finishes a run that was killed.
        config: The model's settings, ``batch_size`` and ``max_length``. By default the model is
            loaded from where, and in the precision in which, the detector was fitted.
        columns: The names of the table's columns, where they are not the usual ones.
        progress: Called with the rows done and the rows in all.

    Returns:
        How many rows were written, and which were skipped. Those have an ``error`` in ``out``.
    """
    check_output(Path(out), answers, detector)
    fitted, rows = open_detector(detector), read_rows(answers, columns, labels=False)
    bound = bind(fitted, config)

    def scored(waiting: list[Row]) -> Iterator[dict[int, Cells]]:
        for positions in plan_chunks(waiting):
            results = row_results(bound, [waiting[position] for position in positions])
            yield dict(zip(positions, map(_cells, results), strict=True))

    settings = [fitted.fingerprint, config and (config.torch_dtype, config.max_length)]
    return write_resumably(Path(out), "scores", rows, scored, settings, progress)


def _cells(result: Cells | SpectralTrustError) -> Cells:
    if isinstance(result, SpectralTrustError):
        return {"probability": None, "flagged": None, "error": str(result)}
    return result


def bind(detector: AnyDetector, config: GSPConfig | None) -> BoundDetector:
    """``detector`` with its model loaded, as ``config`` says or else as when it was fitted."""
    from spectral_trust.models.loading import as_settings

    if config is None:
        return detector.bind(detector.model_settings())
    if not isinstance(config, GSPConfig):
        raise InputError(f"config must be a GSPConfig or None, not {type(config).__name__}")
    return detector.bind(
        as_settings(config), batch_size=config.batch_size, max_length=config.max_length
    )


def row_results(bound: BoundDetector, rows: Sequence[Row]) -> list[Cells | SpectralTrustError]:
    """Each row's new columns, or why it has none, which may be that it could not be read."""
    done = iter(bound.columns([row for row in rows if not row.error]))
    return [InputError(row.error) if row.error else next(done) for row in rows]
