"""The Fiedler value and vector of one large graph, by Lanczos."""

import contextlib

import numpy as np
from torch import Tensor

from spectral_core.errors import ConvergenceError
from spectral_core.grounded import scaled_inverse
from spectral_core.lanczos import Array, lowest
from spectral_core.laplacians import TINY
from spectral_core.large_graphs import LargeGraph, dense_steps, symmetric_product

# Residuals, as a share of the value. A value's error goes with the square of its residual.
VALUE_TOLERANCE, VECTOR_TOLERANCE = 1e-5, 1e-9
INVERSE_STEPS = 1000


def fiedler_pair(
    graph: LargeGraph, *, normalized: bool, seed: int, vector: bool
) -> tuple[float, Array | None]:
    """The value and, if ``vector``, the unit eigenvector of the ``sym`` or the plain Laplacian."""
    degrees = graph.degrees
    mass = np.where(degrees > 0, degrees, 1) if normalized else np.ones_like(degrees)
    root = np.sqrt(mass)
    null = root / np.linalg.norm(root)
    if not graph.reached.all():
        split = root * graph.reached
        split -= (null @ split) * null
        return 0.0, split / np.linalg.norm(split)

    tolerance = VECTOR_TOLERANCE if vector else VALUE_TOLERANCE
    norm = 2 * float((degrees / mass).max())

    def product(x: Array) -> Array:
        y = x / root
        return (degrees * y - graph.multiply(y)) / root / norm

    with contextlib.suppress(ConvergenceError):
        ritz = lowest(product, null, tolerance=tolerance, steps=graph.steps, seed=seed, floor=TINY)
        if ritz.value > TINY:
            return ritz.value * norm, ritz.vector() if vector else None
    # The inverse spreads out the smallest eigenvalues, which the Laplacian crowds together.
    inverse, scale = scaled_inverse(
        graph.weights(), mass, steps=graph.steps, can_factor=graph.can_factor
    )
    ritz = lowest(lambda x: -inverse(x), null, tolerance=tolerance, steps=INVERSE_STEPS, seed=seed)
    return -scale / ritz.value, ritz.vector() if vector else None


def second_lowest(matrix: Tensor, seed: int) -> float:
    """For a matrix whose lowest eigenvector is not known: find that, then deflate it."""
    product, steps = symmetric_product(matrix), dense_steps(len(matrix))
    first = lowest(
        product, np.zeros(len(matrix)), tolerance=VECTOR_TOLERANCE, steps=steps, seed=seed
    )
    # A new start: the first has nothing left along a repeated lowest eigenvalue.
    return lowest(
        product, first.vector(), tolerance=VALUE_TOLERANCE, steps=steps, seed=seed + 1
    ).value
