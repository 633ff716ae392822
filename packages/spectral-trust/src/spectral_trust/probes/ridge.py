"""Ridge regression of labels on components, with the penalty chosen on held-out folds.

Labels come as ``(rows, label sets)``: the true ones, then shuffles of them. All sets share the
factorisations, so refitting on a shuffle costs little.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from spectral_trust.probes.components import Components
from spectral_trust.probes.threads import one_thread
from spectral_trust.statistics.measures import Array

# Times the variance of all features together: from nearly least squares to nearly the
# difference of the class means.
_PENALTIES = (1e-5, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)


@dataclass(frozen=True)
class Trial:
    """One family's scores in one round of cross-validation, each ``(rows, label sets)``."""

    fitted: Array  # of the rows fitted on, each scored while its inner fold was held out
    unseen: Array  # of the rows kept out of the whole round


class Ridge:
    """Fits ``label_sets`` on any choice of ``folds``, which are masks that divide the rows."""

    def __init__(self, components: Components, label_sets: Array, folds: Sequence[Array]) -> None:
        self._labels, self._folds = label_sets, folds
        self._all, self._scores = components.scores, [components.scores[held] for held in folds]
        self._penalties = np.array(_PENALTIES) * components.variance
        self._is_diagonal = components.are_uncorrelated
        self._solved: dict[frozenset[int], tuple[Array, Array]] = {}

    @one_thread()
    def fit(self) -> tuple[Array, Array]:
        """The weights from all rows, ``(components, label sets)``, and the held-out scores."""
        best, held_out = self._tuned(frozenset())
        weights, _ = self._solve(frozenset())
        return weights[:, best, np.arange(len(best))], held_out

    @one_thread()
    def trial(self, fold: int) -> Trial:
        """A round in which no label of ``fold`` is used, not even to choose the penalty."""
        left_out = frozenset({fold})
        best, held_out = self._tuned(left_out)
        return Trial(held_out, self._predict(fold, left_out)[:, best, np.arange(len(best))])

    def _tuned(self, left_out: frozenset[int]) -> tuple[Array, Array]:
        """For each label set, the penalty whose held-out scores fit it best, and those scores."""
        rows, sets = self._labels.shape
        scores = np.zeros((rows, len(self._penalties), sets), self._scores[0].dtype)
        used = np.zeros(len(scores), bool)
        for fold, held in enumerate(self._folds):
            if fold not in left_out:
                scores[held], used[held] = self._predict(fold, left_out | {fold}), True
        scores, labels = scores[used], self._labels[used]
        agreement = np.einsum("ipk,ik->pk", scores, labels - labels.mean(0))
        best = np.argmax(agreement / (scores.std(0) + 1e-30), 0)
        return best, scores[:, best, np.arange(len(best))]

    def _predict(self, fold: int, left_out: frozenset[int]) -> Array:
        """The scores of a fold's rows, ``(rows, penalties, label sets)``."""
        weights, middle = self._solve(left_out)
        return np.tensordot(self._scores[fold] - middle, weights, 1)

    def _solve(self, left_out: frozenset[int]) -> tuple[Array, Array]:
        """Weights ``(components, penalties, label sets)``, and the mean of the rows fitted on."""
        if left_out not in self._solved:
            out = np.any([held & (fold in left_out) for fold, held in enumerate(self._folds)], 0)
            is_cheaper = self._is_diagonal and 3 * out.sum() < 2 * self._all.shape[1]
            self._solved[left_out] = self._downdated(out) if is_cheaper else self._direct(left_out)
        return self._solved[left_out]

    def _direct(self, left_out: frozenset[int]) -> tuple[Array, Array]:
        """Solve the normal equations of the other folds."""
        kept = [sums for fold, sums in enumerate(self._sums) if fold not in left_out]
        totals: list[Any] = [sum(terms) for terms in zip(*kept, strict=True)]
        count, x, y, xx, xy = totals
        middle = x / count
        covariance = xx / count - np.outer(middle, middle)
        targets = xy / count - np.outer(middle, y / count)
        return np.stack([_penalised(covariance, targets, p) for p in self._penalties], 1), middle

    @cached_property
    def _sums(self) -> list[tuple[Any, ...]]:
        """For each fold: its number of rows, and the sums of x, y, xx and xy over them."""
        return [
            (len(x), x.sum(0), y.sum(0, x.dtype), x.T @ x, x.T @ y.astype(x.dtype))
            for x, y in zip(self._scores, (self._labels[held] for held in self._folds), strict=True)
        ]

    def _downdated(self, out: Array) -> tuple[Array, Array]:
        """The same from the fit on all rows, which is diagonal, less the few rows ``out``.

        Their residuals when left out are (I - H)^-1 times those when fitted, for their block H
        of the hat matrix.
        """
        x, count = self._all[out], int((~out).sum())
        centred, (squares, xy) = self._labels[out] - self._labels.mean(0), self._moments
        weights = []
        for penalty in self._penalties:
            inverse = 1 / (squares + penalty * count)[:, None]
            own, half = inverse * xy, x * np.sqrt(inverse.T)
            if len(x):
                residuals = _penalised(-(half @ half.T) - 1 / len(out), centred - x @ own, 1)
                own -= inverse * (x.T @ residuals)
            weights.append(own)
        return np.stack(weights, 1), -x.sum(0) / count

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        """The sums of each component's squares, and of xy, over all rows."""
        return np.square(self._all).sum(0), self._all.T @ self._labels


def _penalised(covariance: Array, targets: Array, penalty: float) -> Array:
    matrix = covariance.copy().T  # LAPACK's order, so that it works in place
    matrix[np.diag_indices_from(matrix)] += penalty
    factor = cho_factor(matrix, lower=True, overwrite_a=True, check_finite=False)
    return np.asarray(cho_solve(factor, targets, check_finite=False))
