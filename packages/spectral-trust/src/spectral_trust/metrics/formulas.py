"""Each metric as a function of ascending eigenvalues l or spectral masses m, ``(..., n)``.

The mass m_i is the squared size of the hidden states X along the Laplacian's i-th eigenvector.
A share of nothing, as in a graph without edges, is 0. The functions use NumPy, whose calls cost
less than torch's on arrays this small.

Sources: the metrics are those that spectral-trust 0.3.0 defines. They build on Fiedler (1973),
"Algebraic connectivity of graphs", and Shuman et al. (2013), "The emerging field of signal
processing on graphs".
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
    """H(w) = -sum p ln p with p = w / sum w, in nats, ``(..., n) -> (...)``.

    Of spectral masses, this is spectral-trust 0.3.0's ``spectral_entropy``.

    >>> print(entropy(np.array([2.0, 0.0, 2.0])).round(4))
    0.6931
    """
    shares = ratio(weights, weights.sum(-1, keepdims=True))
    result: Array = np.abs(np.vecdot(shares, np.log(shares + _TINY)))
    return result


def share_from(weights: Array, index: int) -> Array:
    """The share of the weights' sum that lies at ``index`` and above, ``(..., n) -> (...)``."""
    return ratio(weights[..., index:].sum(-1), weights.sum(-1))


def fiedler_value(eigenvalues: Array) -> Array:
    """l_1, the second-smallest eigenvalue, ``(..., n) -> (...)`` (Fiedler 1973).

    It is 0 exactly when the graph is in pieces.

    >>> print(fiedler_value(np.array([0.0, 0.5, 2.0])))
    0.5
    """
    return eigenvalues[..., 1]


def spectral_radius(eigenvalues: Array) -> Array:
    """l_(n-1), the largest eigenvalue, ``(..., n) -> (...)`` (spectral-trust 0.3.0).

    >>> print(spectral_radius(np.array([0.0, 0.5, 2.0])))
    2.0
    """
    return eigenvalues[..., -1]


def connectivity_ratio(eigenvalues: Array) -> Array:
    """l_1 / l_(n-1), ``(..., n) -> (...)`` (spectral-trust 0.3.0).

    >>> print(connectivity_ratio(np.array([0.0, 0.5, 2.0])))
    0.25
    """
    return ratio(fiedler_value(eigenvalues), spectral_radius(eigenvalues))


def eig_energy(eigenvalues: Array) -> Array:
    """sum l / n, the mean eigenvalue, ``(..., n) -> (...)`` (spectral-trust 0.3.0).

    >>> print(eig_energy(np.array([0.0, 1.0, 2.0])))
    1.0
    """
    mean: Array = eigenvalues.mean(-1)
    return mean


def eig_spectral_entropy(eigenvalues: Array) -> Array:
    """H(l) / ln n, from 0 to 1, ``(..., n) -> (...)`` (spectral-trust 0.3.0).

    Of a head, it is called ``spectral_entropy_norm``.

    >>> print(eig_spectral_entropy(np.array([0.0, 0.0, 1.0, 1.0])))
    0.5
    """
    return entropy(eigenvalues) / math.log(eigenvalues.shape[-1])


def eig_hfer(eigenvalues: Array) -> Array:
    """The share of sum l from index n // 2 up, ``(..., n) -> (...)`` (spectral-trust 0.3.0).

    Of a head, it is called ``hfer``.

    >>> print(eig_hfer(np.array([0.0, 1.0, 1.0, 2.0])))
    0.75
    """
    return share_from(eigenvalues, eigenvalues.shape[-1] // 2)


def energy(eigenvalues: Array, masses: Array) -> Array:
    """The Dirichlet energy tr(X^T L X) = sum l_i m_i, ``(..., n) -> (...)`` (Shuman et al. 2013).

    >>> print(energy(np.array([0.0, 2.0]), np.array([3.0, 1.0])))
    2.0
    """
    result: Array = np.vecdot(eigenvalues, masses)
    return result


def smoothness_index(eigenvalues: Array, masses: Array) -> Array:
    """tr(X^T L X) / tr(X^T X), ``(..., n) -> (...)`` (spectral-trust 0.3.0). Lower is smoother.

    >>> print(smoothness_index(np.array([0.0, 2.0]), np.array([3.0, 1.0])))
    0.5
    """
    return ratio(energy(eigenvalues, masses), masses.sum(-1))


def hfer(masses: Array, cutoff_ratio: float) -> Array:
    """The high-frequency energy ratio, ``(..., n) -> (...)`` (spectral-trust 0.3.0).

    It is the share of sum m from index int((1 - ``cutoff_ratio``) n) up.

    >>> print(hfer(np.array([3.0, 1.0]), 0.5))
    0.25
    """
    return share_from(masses, int((1 - cutoff_ratio) * masses.shape[-1]))


def head_values(eigenvalues: Array) -> Array:
    """The per-head metrics in the order of ``PER_HEAD_METRIC_NAMES``, ``(..., n) -> (..., 5)``."""
    values = np.empty((*eigenvalues.shape[:-1], 5), eigenvalues.dtype)
    metrics = fiedler_value, connectivity_ratio, eig_spectral_entropy, eig_hfer, spectral_radius
    for column, metric in enumerate(metrics):
        values[..., column] = metric(eigenvalues)
    return values


def spectrum_metrics(eigenvalues: Array) -> dict[str, Array]:
    """Four attention-family layer metrics by name, each ``(..., n) -> (...)``."""
    metrics = fiedler_value, eig_energy, eig_spectral_entropy, eig_hfer
    return {metric.__name__: metric(eigenvalues) for metric in metrics}


def signal_metrics(eigenvalues: Array, masses: Array, cutoff_ratio: float) -> dict[str, Array]:
    """The four hybrid layer metrics by name, each ``(..., n) -> (...)``."""
    return {
        "energy": energy(eigenvalues, masses),
        "smoothness_index": smoothness_index(eigenvalues, masses),
        "spectral_entropy": entropy(masses),
        "hfer": hfer(masses, cutoff_ratio),
    }
