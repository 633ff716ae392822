"""Each metric as a function of ascending eigenvalues or spectral masses, along the last axis.

NumPy rather than torch: spectra are small, and here the cost of a call matters most. A share of
nothing, as in a graph without edges, is 0.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# The smallest normal float32: added to a divisor, it changes nothing but 0 / 0.
_TINY = 1.2e-38


def ratio(part: Array, whole: Array) -> Array:
    """``part / whole``, and 0 where both are 0."""
    result: Array = part / (whole + _TINY)
    return result


def entropy(weights: Array) -> Array:
    """Entropy in nats of non-negative weights, once they are scaled to sum to 1.

    >>> entropy(np.array([2.0, 0.0, 2.0])).round(4)
    np.float64(0.6931)
    """
    shares = ratio(weights, weights.sum(-1, keepdims=True))
    result: Array = np.abs(np.vecdot(shares, np.log(shares + _TINY)))
    return result


def share_from(weights: Array, index: int) -> Array:
    """The share of the weights' sum that lies at ``index`` and above."""
    return ratio(weights[..., index:].sum(-1), weights.sum(-1))


def eig_spectral_entropy(eigenvalues: Array) -> Array:
    """Entropy of the eigenvalues over its greatest value, log n."""
    return entropy(eigenvalues) / math.log(eigenvalues.shape[-1])


def eig_hfer(eigenvalues: Array) -> Array:
    """Share of the eigenvalue sum in the upper half of the spectrum."""
    return share_from(eigenvalues, eigenvalues.shape[-1] // 2)


def hfer(masses: Array, cutoff_ratio: float) -> Array:
    """Share of a signal's mass in the highest ``cutoff_ratio`` of the graph's frequencies."""
    return share_from(masses, int((1 - cutoff_ratio) * masses.shape[-1]))


def head_values(eigenvalues: Array) -> Array:
    """The per-head metrics in the order of ``PER_HEAD_METRIC_NAMES``, ``(..., n) -> (..., 5)``."""
    values = np.empty((*eigenvalues.shape[:-1], 5), eigenvalues.dtype)
    values[..., 0] = second = eigenvalues[..., 1]
    values[..., 4] = largest = eigenvalues[..., -1]
    values[..., 1] = ratio(second, largest)
    values[..., 2] = eig_spectral_entropy(eigenvalues)
    values[..., 3] = eig_hfer(eigenvalues)
    return values


def spectrum_metrics(eigenvalues: Array) -> dict[str, Array]:
    """The attention-family layer metrics that are functions of the spectrum."""
    return {
        "fiedler_value": eigenvalues[..., 1],
        "eig_energy": eigenvalues.mean(-1),
        "eig_spectral_entropy": eig_spectral_entropy(eigenvalues),
        "eig_hfer": eig_hfer(eigenvalues),
    }


def signal_metrics(eigenvalues: Array, masses: Array, cutoff_ratio: float) -> dict[str, Array]:
    """The scalar hybrid metrics. tr(X^T L X) is the masses weighted by their eigenvalues."""
    energy = np.vecdot(eigenvalues, masses)
    return {
        "energy": energy,
        "smoothness_index": ratio(energy, masses.sum(-1)),
        "spectral_entropy": entropy(masses),
        "hfer": hfer(masses, cutoff_ratio),
    }
