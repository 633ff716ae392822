"""Which families a detector combines, and how much weight each one's probe gets."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from spectral_trust.errors import InputError
from spectral_trust.families.catalogue import FAMILIES_WITH_TOOLS
from spectral_trust.features.store import Features
from spectral_trust.probes.ridge import Trial
from spectral_trust.statistics.measures import Array

# Length is in neither: it would let a detector pass by the look of a data set alone.
STACKS = {
    "attention": [family.name for family in FAMILIES_WITH_TOOLS if family.kind == "attention"],
    "hybrid": [family.name for family in FAMILIES_WITH_TOOLS if family.name != "length"],
}
# Keeps the weights finite where a family separates the classes.
_PENALTY = 1.0
_MOST_STEPS, _MOST_HALVINGS, _TOLERANCE = 50, 20, 1e-6


def members(features: Features, stack: str) -> list[str]:
    """The families of ``features`` in a stack, which is named as in ``fit --family``."""
    if stack in STACKS:
        return [name for name in STACKS[stack] if name in features.families]
    if stack not in features.families:
        known = ", ".join([*STACKS, *features.families])
        raise InputError(f"{features.folder} has no family {stack!r}; expected {known}")
    return [stack]


def weigh(scores: Sequence[Array], label_sets: Array) -> Array:
    """Logistic regression whose weights cannot be negative: a probe helps, or is dropped.

    Probes agree closely, so free weights would cancel one another and fit noise.

    Args:
        scores: Each probe's held-out scores, ``(rows, label sets)``.
        label_sets: The labels, in the same shape. Each set is a regression of its own.

    Returns:
        The probes' weights and then the intercept, ``(label sets, probes + 1)``.
    """
    labels = label_sets.T
    design = np.stack([*(probe.T for probe in scores), np.ones(labels.shape)], 1, dtype=np.float64)
    spread = design.std(2)
    scale = np.where(spread > 0, spread, np.inf)
    scale[:, -1] = 1
    design /= scale[..., None]
    weights = np.zeros(scale.shape)
    weights[:, -1] = logit((labels.sum(1) + 1) / (labels.shape[1] + 2))
    moving = np.arange(len(weights))
    for _ in range(_MOST_STEPS):
        before = weights[moving]
        weights[moving] = _newton_step(design[moving], labels[moving], before)
        if not len(moving := moving[np.abs(weights[moving] - before).max(1) > _TOLERANCE]):
            break
    return np.asarray(weights / scale)


def unseen_log_odds(trials: Sequence[Trial], weights: Array) -> Array:
    """The stack's log-odds of the rows that ``trials`` kept out, ``(rows, label sets)``."""
    scores = np.stack([trial.unseen for trial in trials], -1)
    return np.asarray((scores * weights[:, :-1]).sum(-1) + weights[:, -1])


def _newton_step(design: Array, labels: Array, weights: Array) -> Array:
    """One projected Newton step (Bertsekas 1982) for each label set, halved until it is a gain."""
    count = weights.shape[1]
    penalty = np.append(np.full(count - 1, _PENALTY), 1e-9)
    lowest = np.append(np.zeros(count - 1), -np.inf)

    def log_odds(at: Array) -> Array:
        return np.asarray(np.einsum("kf,kfi->ki", at, design))

    def loss(at: Array) -> Array:
        odds = log_odds(at)
        return np.asarray((np.logaddexp(0, odds) - labels * odds).sum(1) + at**2 @ penalty / 2)

    chances = expit(log_odds(weights))
    gradient = np.einsum("kfi,ki->kf", design, chances - labels) + penalty * weights
    hessian = (design * (chances * (1 - chances))[:, None]) @ design.mT + np.diag(penalty)
    free = (weights > lowest + _TOLERANCE) | (gradient < 0)
    hessian *= free[:, :, None] & free[:, None] | np.eye(count, dtype=bool)
    step, before = np.linalg.solve(hessian, gradient[..., None])[..., 0], loss(weights)
    for _ in range(_MOST_HALVINGS):
        worse = loss(moved := np.maximum(weights - step, lowest)) > before + 1e-9
        if not worse.any():
            break
        step[worse] /= 2
    return np.asarray(moved)
