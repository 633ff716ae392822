"""Stacking the families' probes into one calibrated detector."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from spectral_trust.detector.folds import grouped_folds, labelled
from spectral_trust.detector.model import Detector
from spectral_trust.detector.probes import Array, FittedProbe, fit_probe
from spectral_trust.errors import InputError
from spectral_trust.families.catalogue import FAMILIES
from spectral_trust.features.store import Features, load_features

# Length is in neither: it would let a detector pass by the look of a data set alone.
STACKS = {
    "attention": [name for name, family in FAMILIES.items() if family.kind == "attention"],
    "hybrid": [name for name in FAMILIES if name != "length"],
}
# Keeps the stack's weights finite where a family separates the classes.
_STACK_PENALTY = 1.0


def fit_detector(
    features: Features | str | Path, *, family: str = "attention", seed: int = 0
) -> Detector:
    """Fit a detector on a folder's labelled rows.

    ``family`` is ``attention``, ``hybrid``, or the name of a single family of features.
    """
    if family not in STACKS and family not in FAMILIES:
        raise InputError(f"family is {family!r}; expected {', '.join([*STACKS, *FAMILIES])}")
    rows = labelled(features if isinstance(features, Features) else load_features(features))
    return stack(rows, fit_probes(rows, STACKS.get(family, [family]), seed), family)


def fit_probes(rows: Features, names: Collection[str], seed: int) -> dict[str, FittedProbe]:
    """A probe for each of ``names``, all on the same inner folds."""
    folds = grouped_folds(rows.labels, rows.groups, seed)
    return {name: fit_probe(rows.families[name], rows.labels, folds) for name in names}


def stack(rows: Features, probes: Mapping[str, FittedProbe], family: str) -> Detector:
    """Weigh and calibrate the probes of ``family`` by their held-out scores."""
    members = {name: probes[name] for name in STACKS.get(family, [family])}
    scores = np.stack([member.held_out for member in members.values()], 1)
    weights, intercept = _logistic(scores, rows.labels)
    weighted = zip(members.items(), weights, strict=True)
    return Detector(
        model=rows.model,
        family=family,
        probes={name: member.probe.times(w) for (name, member), w in weighted if w > 0},
        intercept=intercept,
        rows=len(rows.labels),
    )


def _logistic(scores: Array, labels: Array) -> tuple[Array, float]:
    """Logistic regression whose weights cannot be negative: a probe helps, or is dropped.

    Probes agree closely, so free weights would cancel one another and fit noise.
    """
    spread = scores.std(0)
    scale = np.where(spread > 0, spread, np.inf)
    design = np.column_stack([scores / scale, np.ones(len(labels))])
    penalty = np.append(np.full(len(scale), _STACK_PENALTY), 0)

    def loss(weights: Array) -> tuple[float, Array]:
        odds = design @ weights
        value = np.logaddexp(0, odds).sum() - labels @ odds + penalty @ weights**2 / 2
        return value, (expit(odds) - labels) @ design + penalty * weights

    start = np.append(np.zeros(len(scale)), logit((labels.sum() + 1) / (len(labels) + 2)))
    bounds = [*[(0, None)] * len(scale), (None, None)]
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return found[:-1] / scale, float(found[-1])
