"""A linear probe on one family: standardised features, principal components, ridge regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

Array = NDArray[Any]

_COMPONENTS = 512
# A row unlike any seen in fitting counts as this many deviations out, and no more.
_CLIP = 4.0
# Times the mean variance of all features together: from nearly least squares to nearly the
# difference of the class means. The inner folds choose.
_PENALTIES = (1e-5, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)
# Past this many rows and features, only the leading components are solved for.
_LARGEST_EXACT = 2048


@dataclass(frozen=True)
class Probe:
    """The score of features x is ``weights . clip((x - centre) / scale)``."""

    centre: Array
    scale: Array
    weights: Array

    def standardised(self, values: Array) -> Array:
        """``values`` in deviations from the centre, clipped."""
        result: Array = np.clip((values - self.centre) / self.scale, -_CLIP, _CLIP)
        return result

    def terms(self, values: Array) -> Array:
        """What each feature adds to the score."""
        result: Array = self.standardised(values) * self.weights
        return result

    def score(self, values: Array) -> Array:
        """One number for each row, greater for a likelier hallucination."""
        result: Array = self.standardised(values) @ self.weights
        return result

    def times(self, factor: float) -> "Probe":
        """The probe whose score is ``factor`` times this one's."""
        return replace(self, weights=self.weights * factor)


@dataclass(frozen=True)
class FittedProbe:
    """A probe, and the score that each training row got while its group was held out."""

    probe: Probe
    held_out: Array


def fit_probe(values: Array, labels: Array, folds: Sequence[Array]) -> FittedProbe:
    """Fit on all rows, with the penalty whose held-out scores follow the labels best."""
    centre, spread = values.mean(0, np.float64), values.std(0, np.float64)
    # A feature that varies only by rounding would otherwise be blown up into noise.
    scale = np.where(spread > 1e-6 * np.maximum(np.abs(centre), 1e-3), spread, np.inf)
    blank = Probe(centre, scale, np.zeros_like(centre))
    standard = blank.standardised(values)
    standard -= standard.mean(0)
    axes = _principal_axes(standard)
    if not axes.shape[1]:
        return FittedProbe(blank, np.zeros(len(labels)))
    scores = standard @ axes
    gram, variance = scores.T @ scores, np.vdot(standard, standard) / len(labels)
    penalties = np.array(_PENALTIES) * variance

    held_out = np.zeros((len(penalties), len(labels)))
    for held in folds:
        kept, out = scores[~held], scores[held]
        middle, count = kept.mean(0), len(kept)
        covariance = (gram - out.T @ out) / count - np.outer(middle, middle)
        target = (labels[~held] - labels[~held].mean()) @ kept / count
        held_out[:, held] = _ridge(covariance, target, penalties) @ (out - middle).T
    centred = labels - labels.mean()
    best = int(np.argmax(held_out @ centred / (held_out.std(1) + 1e-30)))
    [weights] = _ridge(gram / len(labels), centred @ scores / len(labels), penalties[[best]])
    return FittedProbe(replace(blank, weights=axes @ weights), held_out[best])


def _ridge(covariance: Array, target: Array, penalties: Array) -> Array:
    identity = np.eye(len(target))
    factors = (
        scipy.linalg.cho_factor(covariance + penalty * identity, True, True, check_finite=False)
        for penalty in penalties
    )
    return np.stack([scipy.linalg.cho_solve(f, target, check_finite=False) for f in factors])


def _principal_axes(standard: Array) -> Array:
    """The leading directions in which centred rows vary, ``(features, components)``."""
    rows, features = standard.shape
    if features <= _COMPONENTS:  # all would be kept, and ridge regression ignores a rotation
        return np.eye(features)[:, standard.any(0)]
    if min(rows, features) > _LARGEST_EXACT:
        from sklearn.utils.extmath import randomized_svd

        leading: Array = randomized_svd(standard, _COMPONENTS, n_iter=3, random_state=0)[2].T
        return leading[:, : _COMPONENTS if standard.any() else 0]
    wide = rows < features
    variances, vectors = np.linalg.eigh(standard @ standard.T if wide else standard.T @ standard)
    real = np.flatnonzero(variances > 1e-10 * variances[-1])[-_COMPONENTS:]
    vectors = vectors[:, real]
    axes: Array = standard.T @ (vectors / np.sqrt(variances[real])) if wide else vectors
    return axes
