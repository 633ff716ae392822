"""Fitting a detector of any kind, and finding out whether it is any good."""

import logging
from collections.abc import Sequence

from spectral_trust.detectors.cautions import leaks
from spectral_trust.detectors.detector import Detector, HeldOut, head_class
from spectral_trust.errors import InputError
from spectral_trust.families.family import Family
from spectral_trust.features.labelled import labelled
from spectral_trust.features.manifest import DETECTOR
from spectral_trust.features.store import Features, FeatureSource, open_features
from spectral_trust.heads.head import Fitting
from spectral_trust.jobs.resuming import Progress
from spectral_trust.statistics.intervals import Uncertainty
from spectral_trust.statistics.thresholds import check_false_alarms, flag_rates


def fit_detector(
    features: FeatureSource,
    *,
    family: str | Family | None = None,
    families: Sequence[str | Family] = (),
    max_false_alarms: float | None = None,
    force: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> Detector:
    """Fit a detector on the labelled rows of stored features, which decide its kind.

    Args:
        features: A folder that ``extract_features`` wrote, a list of folders, or ``Features``.
        family: ``attention``, ``hybrid``, or one family alone. Only those families are read.
            By default ``attention`` for whole answers, and ``hybrid`` for words.
        families: Further families to combine with it, such as your own.
        max_false_alarms: The threshold flags at most this share of held-out faithful rows. By
            default that is 0.05 for whole answers; for words, the threshold has the best F1.
        force: Return the detector even if it cannot be told from chance.
        seed: Decides the folds, and any first weights.
        progress: Called with the steps done and the steps in all, where fitting is slow.

    Returns:
        The detector. Its ``held_out`` says how it did on groups that it was not fitted on.

    Raises:
        InputError: If the 95% interval of its held-out AUROC reaches 0.5, unless ``force``.
    """
    rows = labelled(open_features(features))
    chosen = [family or "attention", *families] if family or families else []
    fitting, start = plan_fitting(rows, chosen, max_false_alarms, seed, progress)
    for leak in leaks(rows, rows):
        logging.getLogger(__name__).warning("warning: %s", leak)
    fit, labels = head_class(rows.kind).fit(rows, fitting), rows.labels
    scores = fit.log_odds if fit.unscaled is None else fit.unscaled
    found = Uncertainty(labels, scores, rows.groups, seed, fit.shuffled, cross_validated=True)
    low, high = found.interval
    if low <= 0.5 and not force:
        raise InputError(
            f"the detector cannot be told from chance: its held-out AUROC is {found.auroc:.3f} "
            f"(95% interval {low:.3f} to {high:.3f}); add labelled rows, or force it to be kept"
        )
    calibration = fit.calibration(labels, fitting.max_false_alarms)
    rates = flag_rates(calibration.flagged(calibration.probability(fit.log_odds)), labels)
    held_out = HeldOut(found.auroc, found.interval, *rates, int((labels == 0).sum()))
    revision = start.revision if start else None
    detector = Detector(
        rows.model, fit.head, fit.family, len(labels), calibration, held_out, revision
    )
    return detector.with_families([choice for choice in chosen if not isinstance(choice, str)])


fit_word_detector = fit_detector


def plan_fitting(
    rows: Features,
    families: Sequence[str | Family],
    max_false_alarms: float | None,
    seed: int,
    progress: Progress | None,
) -> tuple[Fitting, Detector | None]:
    """The options with the defaults of this kind of ``rows``, and any detector that read them."""
    check_false_alarms(max_false_alarms)
    start = Detector.load(rows.folder / DETECTOR) if rows.detector else None
    names = [family if isinstance(family, str) else family.name for family in families]
    rate = max_false_alarms or head_class(rows.kind).usual_false_alarms
    return Fitting(names, rate, seed, start.head if start else None, progress), start
