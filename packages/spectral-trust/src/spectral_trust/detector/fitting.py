"""Fitting a detector, and finding out whether it is any good."""

import logging
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from spectral_trust.detector.cautions import leaks
from spectral_trust.detector.components import Components
from spectral_trust.detector.labelled import labelled
from spectral_trust.detector.model import Detector, HeldOut
from spectral_trust.detector.probes import Probe
from spectral_trust.detector.ridge import Ridge, Trial
from spectral_trust.detector.stacking import members, unseen_log_odds, weigh
from spectral_trust.errors import InputError
from spectral_trust.families.family import Family
from spectral_trust.features.folder import FamiliesOnDisk
from spectral_trust.features.store import Features, FeatureSource, open_features
from spectral_trust.statistics.folds import grouped_folds
from spectral_trust.statistics.intervals import Uncertainty, with_shuffles
from spectral_trust.statistics.measures import Array, auroc
from spectral_trust.statistics.thresholds import (
    Calibration,
    check_false_alarms,
    flag_rates,
    threshold_at,
)


def fit_detector(
    features: FeatureSource,
    *,
    family: str | Family = "attention",
    families: Sequence[str | Family] = (),
    max_false_alarms: float = 0.05,
    force: bool = False,
    seed: int = 0,
) -> Detector:
    """Fit a detector on the labelled rows of stored features.

    Args:
        features: A folder that ``extract_features`` wrote, a list of folders, or ``Features``.
        family: ``attention``, ``hybrid``, or one family alone. Only those families are read.
        families: Further families to combine with it, such as your own.
        max_false_alarms: The threshold flags at most this share of held-out faithful rows.
        force: Return the detector even if it cannot be told from chance.
        seed: Decides the folds.

    Returns:
        The detector. Its ``held_out`` says how it did on groups that it was not fitted on.

    Raises:
        InputError: If the 95% interval of its held-out AUROC reaches 0.5, unless ``force``.
    """
    check_false_alarms(max_false_alarms)
    rows, chosen = labelled(open_features(features)), [family, *families]
    stacks = [choice if isinstance(choice, str) else choice.name for choice in chosen]
    names = list(dict.fromkeys(name for stack in stacks for name in members(rows, stack)))
    if not names:
        known = ", ".join(rows.families)
        raise InputError(f"{rows.folder} has no default family; name one of {known} with --family")
    for leak in leaks(rows, rows):
        logging.getLogger(__name__).warning("warning: %s", leak)
    folds = grouped_folds(rows.labels, rows.groups, seed)
    label_sets = with_shuffles(rows.labels, folds, seed)
    fits = [_fit_family(rows, name, label_sets, folds) for name in names]
    probes, scores, trials = zip(*fits, strict=True)

    log_odds = np.empty(label_sets.shape)
    for held, round_ in zip(folds, zip(*trials, strict=True), strict=True):
        weights = weigh([trial.fitted for trial in round_], label_sets[~held])
        log_odds[held] = unseen_log_odds(round_, weights)
    shuffled, probabilities = auroc(label_sets, log_odds)[1:], expit(log_odds[:, 0])
    found = Uncertainty(rows.labels, probabilities, rows.groups, seed, shuffled)
    if found.interval[0] <= 0.5 and not force:
        raise InputError(
            f"the detector cannot be told from chance: its held-out AUROC is {found.auroc:.3f} "
            f"(95% interval {found.interval[0]:.3f} to {found.interval[1]:.3f}); "
            "add labelled rows, or keep it anyway with --force"
        )
    threshold = threshold_at(probabilities, rows.labels, max_false_alarms)
    caught, false_alarms = flag_rates(probabilities >= threshold, rows.labels)

    [[*weights, intercept]] = weigh(scores, label_sets[:, :1])
    kept = {n: p.times(w) for n, p, w in zip(names, probes, weights, strict=True) if w > 0}
    detector = Detector(
        model=rows.model,
        family="+".join(stacks),
        probes=kept,
        intercept=float(intercept),
        rows=len(rows.labels),
        calibration=Calibration(threshold=threshold, max_false_alarms=max_false_alarms),
        held_out=HeldOut(
            found.auroc, found.interval, caught, false_alarms, int((rows.labels == 0).sum())
        ),
        definitions={name: rows.definitions[name] for name in kept},
    )
    return detector.with_families([choice for choice in chosen if not isinstance(choice, str)])


def _fit_family(
    rows: Features, name: str, label_sets: Array, folds: Sequence[Array]
) -> tuple[Probe, Array, list[Trial]]:
    """The probe of the true labels, its held-out scores ``(rows, 1)``, and each fold's trial."""
    is_own_copy = isinstance(rows.families, FamiliesOnDisk)
    components = Components.of(rows.families[name], overwrite=is_own_copy)
    ridge = Ridge(components, label_sets, folds)
    weights, held_out = ridge.fit()
    trials = [ridge.trial(fold) for fold in range(len(folds))]
    return components.probe(weights[:, 0]), held_out[:, :1], trials
