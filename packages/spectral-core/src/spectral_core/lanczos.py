"""Seeded, deflated Lanczos for the lowest eigenvalue of a symmetric operator.

The basis is neither stored nor reorthogonalised. It loses orthogonality only towards Ritz
vectors that have converged, and the iteration stops when the lowest has. So memory
stays at three vectors. To build the Ritz vector, the same recurrence runs a second time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh_tridiagonal

from spectral_core.errors import ConvergenceError

Array = NDArray[np.float64]
Operator = Callable[[Array], Array]

# A residual under this share of the operator's norm is rounding noise.
NOISE = 1e-13
# A start that nearly misses a lone eigenvalue below a tight cluster has a small residual too,
# for the first few steps.
FEWEST_STEPS = 16


@dataclass(frozen=True)
class Ritz:
    """An approximate eigenvalue, and a function that computes its unit eigenvector."""

    value: float
    vector: Callable[[], Array]


def lowest(
    operator: Operator,
    null: Array,
    *,
    tolerance: float,
    steps: int,
    seed: int,
    floor: float = -np.inf,
) -> Ritz:
    """Lowest eigenvalue on the complement of ``null``, which is a unit vector or all zeros.

    Stops when the residual is under ``tolerance`` times the value, or as soon as the value is
    known to be under ``floor``. Raises ``ConvergenceError`` after ``steps``.
    """
    alphas, betas, norm = [], [], 0.0
    for step, (_, alpha, beta) in enumerate(islice(_recurrence(operator, null, seed), steps), 1):
        alphas.append(alpha)
        betas.append(beta)
        norm = max(norm, abs(alpha) + beta)
        if beta > NOISE * norm and step % (1 + step // 64):
            continue
        # LAPACK's bisection squares its input, so it gets numbers near 1.
        scale = norm or 1.0
        tridiagonal = np.array(alphas) / scale, np.array(betas[:-1]) / scale
        (value,), weights = eigh_tridiagonal(*tridiagonal, select="i", select_range=(0, 0))
        allowed = tolerance * abs(value) if step >= FEWEST_STEPS else 0
        if beta * abs(weights[-1, 0]) <= scale * max(allowed, NOISE) or value * scale < floor:
            break
    else:
        raise ConvergenceError(f"Lanczos did not converge in {steps} steps on {len(null)} nodes")

    def vector() -> Array:
        result = np.zeros_like(null)
        for weight, (q, _, _) in zip(
            weights[:, 0], _recurrence(operator, null, seed), strict=False
        ):
            result += weight * q
        return result / np.linalg.norm(result)

    return Ritz(float(value * scale), vector)


def _recurrence(operator: Operator, null: Array, seed: int) -> Iterator[tuple[Array, float, float]]:
    """Each basis vector, with the tridiagonal matrix's entries on and after its diagonal."""
    q = np.random.default_rng(seed).standard_normal(len(null))
    q -= _dot(null, q) * null
    q /= _dot(q, q) ** 0.5
    previous, beta = q, 0.0
    while True:
        r = operator(q) - beta * previous
        alpha = _dot(q, r)
        r -= alpha * q
        r -= _dot(null, r) * null
        beta = _dot(r, r) ** 0.5
        yield q, alpha, beta
        r /= beta
        previous, q = q, r


def _dot(x: Array, y: Array) -> float:
    # Not BLAS, whose threads would fight torch's and whose sum depends on their number.
    return float(np.einsum("i,i", x, y))
