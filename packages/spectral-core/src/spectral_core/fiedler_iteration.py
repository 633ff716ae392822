"""The Fiedler value and vector of one large graph, by Lanczos."""

import numpy as np
from torch import Tensor

from spectral_core.errors import ConvergenceError
from spectral_core.lanczos import Array, Ritz, lowest
from spectral_core.laplacians import TINY
from spectral_core.large_graphs import LargeGraph, dense_steps, symmetric_product

# Residuals, as a share of the value. A value's error goes with the square of its residual.
VALUE_TOLERANCE, VECTOR_TOLERANCE = 1e-5, 1e-9
# Keeps the Laplacian that is factored positive definite, as a share of its norm.
SHIFT = 1e-11
INVERSE_STEPS = 1000


def fiedler_pair(
    graph: LargeGraph, *, normalized: bool, seed: int, vector: bool
) -> tuple[float, Array | None]:
    """The value and, if ``vector``, the unit eigenvector of the ``sym`` or the plain Laplacian."""
    degrees = graph.degrees
    mass = np.where(degrees > 0, degrees, 1) if normalized else np.ones_like(degrees)
    root = np.sqrt(mass)
    null = root / np.linalg.norm(root)
    norm = 2 * (degrees / mass).max()

    def solve(tolerance: float) -> Ritz:
        def product(x: Array) -> Array:
            y = x / root
            return (degrees * y - graph.multiply(y)) / root

        try:
            return lowest(product, null, tolerance=tolerance, steps=graph.steps, seed=seed)
        except ConvergenceError:
            if graph.factor is None:
                raise
        # The inverse spreads out the smallest eigenvalues, which the Laplacian crowds together.
        inverse = graph.factor(SHIFT * norm * mass)
        ritz = lowest(
            lambda x: -root * inverse(root * x),
            null,
            tolerance=tolerance,
            steps=INVERSE_STEPS,
            seed=seed,
        )
        return Ritz(-1 / ritz.value - SHIFT * norm, ritz.vector)

    if not graph.reached.all():
        split = root * graph.reached
        split -= (null @ split) * null
        return 0.0, split / np.linalg.norm(split)
    if not vector and (value := solve(VALUE_TOLERANCE).value) > TINY * norm:
        return value, None
    found = solve(VECTOR_TOLERANCE).vector()
    return graph.roughness(found / root), found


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
