"""How good probabilities are: their ranking and their calibration.

Scoring loads this module too, so scikit-learn and SciPy, which take a second to
import, wait until they are needed.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_BINS = 10
_FALSE_POSITIVE_RATE = 0.05


def expit(log_odds: Array) -> Array:
    """The probability that has these ``log_odds``.

    >>> expit(np.array([-np.inf, 0.0, 1000.0]))
    array([0. , 0.5, 1. ])
    """
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-log_odds)))


def auroc(labels: Array, scores: Array) -> Array:
    """The chance that a hallucinated row outscores a faithful one, along the first axis.

    ``scores`` is ``(rows,)`` or ``(rows, columns)``. ``labels`` is ``(rows,)``, or has the shape of
    ``scores`` to give each column its own.

    >>> float(auroc(np.array([0, 0, 1, 1]), np.array([0.1, 0.5, 0.5, 0.9])))
    0.875
    """
    from scipy.stats import rankdata

    positives, negatives = labels.sum(0), (1 - labels).sum(0)
    rank_sum = (labels.T * rankdata(scores, axis=0).T).sum(-1)
    return np.asarray((rank_sum - positives * (positives + 1) / 2) / (positives * negatives))


def roc(labels: Array, scores: Array) -> tuple[Array, Array]:
    """False and true positive rates at every threshold."""
    from sklearn.metrics import roc_curve

    false_rates, true_rates, _ = roc_curve(labels, scores, drop_intermediate=False)
    return false_rates, true_rates


def recall_at_few_false_positives(labels: Array, scores: Array) -> float:
    """The most hallucinations that a threshold catches while it flags at most 5% of the rest."""
    false_rates, true_rates = roc(labels, scores)
    return float(true_rates[false_rates <= _FALSE_POSITIVE_RATE].max())


def reliability(labels: Array, probabilities: Array) -> tuple[Array, Array, Array]:
    """Mean probability, share hallucinated and rows, in each occupied tenth of 0 to 1."""
    bins = np.minimum((probabilities * _BINS).astype(int), _BINS - 1)
    counts, predicted, observed = (np.bincount(bins, w) for w in (None, probabilities, labels))
    used = counts > 0
    return predicted[used] / counts[used], observed[used] / counts[used], counts[used]


def calibration_error(labels: Array, probabilities: Array) -> float:
    """Expected calibration error: the gap between said and seen, averaged over rows by bin.

    >>> calibration_error(np.array([0, 1, 1, 1]), np.array([0.25, 0.25, 1.0, 1.0]))
    0.125
    """
    predicted, observed, counts = reliability(labels, probabilities)
    return float(np.average(np.abs(predicted - observed), weights=counts))
