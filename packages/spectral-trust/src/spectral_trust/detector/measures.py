"""How good probabilities are: ranking, its uncertainty, and calibration."""

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import roc_curve

from spectral_trust.detector.probes import Array

_BINS = 10
_RESAMPLES = 1000
_FALSE_POSITIVE_RATE = 0.05


def auroc(labels: Array, scores: Array) -> Array:
    """The chance that a hallucinated row outscores a faithful one, along the first axis.

    >>> float(auroc(np.array([0, 0, 1, 1]), np.array([0.1, 0.5, 0.5, 0.9])))
    0.875
    """
    positives, negatives = labels.sum(), (1 - labels).sum()
    rank_sum = labels @ rankdata(scores, axis=0)
    return np.asarray((rank_sum - positives * (positives + 1) / 2) / (positives * negatives))


def resampled_auroc(labels: Array, scores: Array, groups: Array, seed: int) -> Array:
    """AUROC in each bootstrap sample of whole groups that holds both classes.

    The samples depend on ``groups`` and ``seed`` alone, so two methods' results pair up.
    """
    names, codes = np.unique(groups, return_inverse=True)
    levels, level = np.unique(scores, return_inverse=True)
    random, results = np.random.default_rng(seed), []
    for _ in range(_RESAMPLES):
        times = np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))
        counts = np.bincount(2 * level + labels, times[codes], 2 * len(levels))
        negative, positive = counts[::2], counts[1::2]
        if pairs := negative.sum() * positive.sum():
            results.append(positive @ (negative.cumsum() - negative / 2) / pairs)
    return np.array(results)


def interval(resampled: Array) -> tuple[float, float]:
    """The central 95% of bootstrap results."""
    low, high = np.quantile(resampled, [0.025, 0.975])
    return float(low), float(high)


def roc(labels: Array, scores: Array) -> tuple[Array, Array]:
    """False and true positive rates at every threshold."""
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
