"""Adapting a detector's probabilities and threshold to a few labelled rows, without refitting."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from spectral_trust.detectors.detector import Detector, DetectorSource, open_detector
from spectral_trust.detectors.scorer import Scorer
from spectral_trust.errors import InputError, RowError
from spectral_trust.jobs.resuming import Progress, plan_chunks
from spectral_trust.models.loading import ModelSource
from spectral_trust.statistics.folds import FOLDS
from spectral_trust.statistics.intervals import Uncertainty
from spectral_trust.statistics.measures import Array
from spectral_trust.statistics.thresholds import check_false_alarms, fit_calibration, flag_rates
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.records import TableLike, table_name
from spectral_trust.tables.rows import read_rows

_FEWEST_ROWS, _ADVISED_ROWS, _FEWEST_OF_A_CLASS = 20, 50, 3
# A probability of exactly 0 or 1 has no log-odds.
_LEAST_CHANCE = 1e-15
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Calibrated:
    """A detector after ``calibrate``, and how it does on the rows that were used for that."""

    detector: Detector
    rows: int
    hallucinated: int
    skipped: list[tuple[int, str]]  # the line and the cause of each labelled row without a score
    auroc: float  # calibrating does not change it
    auroc_interval: tuple[float, float]
    mean_before: float  # the mean probability that the detector gave these rows
    caught: float  # the share of hallucinated rows that are flagged now
    false_alarms: float  # the share of faithful rows


def calibrate(
    answers: TableLike,
    detector: DetectorSource = None,
    config: ModelSource | None = None,
    *,
    max_false_alarms: float | None = None,
    columns: Columns | None = None,
    batch_size: int | None = None,
    max_length: int | None = None,
    progress: Progress | None = None,
) -> Calibrated:
    """Fit a slope and a shift to a detector's log-odds, and choose its threshold anew.

    Args:
        answers: About 50 labelled rows or more, drawn at random from those that will be scored,
            and not fitted on: a table's file, a list of dicts or a DataFrame.
        detector: A detector or its file; by default the shipped one. It is not changed.
        config: Which model to load, and how, as for ``Scorer.load``.
        max_false_alarms: The share of faithful rows to flag at most. By default it is the
            detector's own; one that has none flags from a probability of 0.5.
        columns: The names of the table's columns, where they are not the usual ones.
        batch_size: The most rows in one forward pass.
        max_length: Skip rows of more tokens.
        progress: Called with the rows done and the rows in all.

    Returns:
        The new detector, to ``save``, and its figures on these rows.

    Raises:
        InputError: If the rows called hallucinated score lower than the others.
    """
    check_false_alarms(max_false_alarms)
    fitted, name = open_detector(detector), table_name(answers)
    rows = [row for row in read_rows(answers, columns) if row.label is not None]
    _require_enough(name, np.array([row.label for row in rows if not row.error], int))
    scorer = Scorer.load(fitted, config, batch_size=batch_size, max_length=max_length)
    scores: dict[int, float] = {}
    skipped: list[tuple[int, str]] = []
    for chunk in plan_chunks(rows):
        if progress:
            progress(len(scores) + len(skipped), len(rows))
        results = scorer.columns([rows[at] for at in chunk], citations=False)
        for at, result in zip(chunk, results, strict=True):
            if isinstance(result, RowError):
                skipped.append((rows[at].number, str(result)))
            else:
                scores[at] = result["probability"]
    labels, before = np.array([rows[at].label for at in scores], int), np.array([*scores.values()])
    _require_enough(name, labels, f"; row {skipped[0][0]}: {skipped[0][1]}" if skipped else "")

    groups = np.array([rows[at].group for at in scores])
    # A sample from a few groups cannot show how groups differ, so its rows are resampled.
    units = groups if len(set(groups)) >= FOLDS else np.arange(len(labels))
    found = Uncertainty(labels, before, units, seed=0)
    if found.auroc < 0.5:
        raise InputError(
            f"the labels of {name} seem swapped: the rows with 1 score lower than those with 0 "
            f"(AUROC {found.auroc:.2f}). 1 must mean hallucinated; if it does, this detector does "
            "not work on these rows"
        )
    if found.interval[0] <= 0.5:
        _log.warning("warning: on these rows the detector cannot be told from chance")
    if len(labels) < _ADVISED_ROWS:
        _log.warning("warning: with fewer than %d rows the calibration is rough", _ADVISED_ROWS)
    odds = logit(before.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE))
    change = fit_calibration(odds, labels, max_false_alarms or fitted.calibration.max_false_alarms)
    caught, false_alarms = flag_rates(change.flagged(change.probability(odds)), labels)
    return Calibrated(
        detector=replace(fitted, calibration=fitted.calibration.then(change), held_out=None),
        rows=len(labels),
        hallucinated=int(labels.sum()),
        skipped=sorted(skipped),
        auroc=found.auroc,
        auroc_interval=found.interval,
        mean_before=float(before.mean()),
        caught=caught,
        false_alarms=false_alarms,
    )


def _require_enough(table: str, labels: Array, cause: str = "") -> None:
    faithful, hallucinated = np.bincount(labels, minlength=2)
    if len(labels) < _FEWEST_ROWS or min(faithful, hallucinated) < _FEWEST_OF_A_CLASS:
        raise InputError(
            f"{table} has {hallucinated} hallucinated and {faithful} faithful rows to use; "
            f"calibrating needs {_FEWEST_ROWS} labelled rows, {_FEWEST_OF_A_CLASS} of each{cause}"
        )
