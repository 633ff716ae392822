"""Fitting a detector of words to labelled responses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from spectral_trust.checking.responses import LabelledResponse
from spectral_trust.checking.training import fit_head
from spectral_trust.checking.word_detector import WordDetector
from spectral_trust.checking.word_folder import load_labelled
from spectral_trust.errors import InputError
from spectral_trust.features.manifest import Folders
from spectral_trust.jobs.resuming import Progress
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.statistics.intervals import Uncertainty
from spectral_trust.statistics.measures import Array
from spectral_trust.statistics.thresholds import (
    best_f1_threshold,
    check_false_alarms,
    fit_calibration,
)


def fit_word_detector(
    features: Folders,
    *,
    family: str = "hybrid",
    max_false_alarms: float | None = None,
    force: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> WordDetector:
    """Fit a detector of unsupported words.

    Args:
        features: One or more folders that ``extract_word_features`` wrote with one reader.
        family: ``hybrid``, or ``attention`` for nothing but the reader's attention.
        max_false_alarms: The share of faithful rows to flag at most. By default the threshold is
            the one with the best F1 on held-out rows.
        force: Return it even if it cannot be told from chance.
        seed: Decides the folds and the networks' first weights.
        progress: Called with the networks done and the networks in all.

    Returns:
        The detector, to ``save``. Its ``held_out_auroc`` is the estimate and its 95% interval.
    """
    check_false_alarms(max_false_alarms)
    model, rows = load_labelled(features)
    detector, odds = fit_rows(model, rows, family, max_false_alarms, seed, progress)
    labels, groups = np.array([row.label for row in rows]), np.array([row.group for row in rows])
    found = Uncertainty(labels, odds, groups, seed, cross_validated=True)
    low, high = found.interval
    if low <= 0.5 and not force:
        raise InputError(
            f"the held-out AUROC is {found.auroc:.3f} (95% interval {low:.3f} to {high:.3f}), "
            "which cannot be told from chance; label more rows, or pass --force"
        )
    return replace(detector, held_out_auroc=(found.auroc, low, high))


def fit_rows(
    model: ModelIdentity,
    rows: Sequence[LabelledResponse],
    family: str = "hybrid",
    max_false_alarms: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> tuple[WordDetector, Array]:
    """A detector, and the networks' held-out log-odds of the rows whose share is 1."""
    head, odds, own_odds = fit_head(rows, family, seed, progress)
    labels = np.array([row.label for row in rows if row.share == 1])
    calibration = fit_calibration(odds, labels, max_false_alarms)
    if max_false_alarms is None:
        threshold = best_f1_threshold(calibration.probability(odds), labels)
        calibration = replace(calibration, threshold=threshold)
    return WordDetector(model, family, head, len(labels), calibration), own_odds
