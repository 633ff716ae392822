"""A dense matrix times a vector, for Lanczos."""

import numpy as np
import torch
from numpy.typing import NDArray

from spectral_core.kernels.cpu.compiling import kernel
from spectral_core.kernels.cpu.threads import run_together

Array = NDArray[np.float64]

# Fixed, so that the sums do not depend on the number of threads.
PARTS = 16


def multiply_symmetrized(matrix: NDArray[np.floating], x: Array) -> Array:
    """(A + A^T) x / 2 in float64, from one pass over A.

    The product waits on memory, so neither a float64 nor a symmetric copy of A would pay.
    """
    sums = np.zeros((PARTS, len(x)))
    threads = min(torch.get_num_threads(), PARTS)
    run_together(lambda turn: _add_parts(matrix, x, sums, turn, threads), threads)
    result: Array = sums.sum(0) / 2
    return result


@kernel(reorder_sums=True)
def _add_parts(matrix: NDArray[np.floating], x: Array, sums: Array, first: int, every: int) -> None:
    n = len(x)
    for part in range(first, PARTS, every):
        for i in range(part * n // PARTS, (part + 1) * n // PARTS):
            dot, x_i = 0.0, x[i]
            for j in range(n):
                dot += matrix[i, j] * x[j]
                sums[part, j] += matrix[i, j] * x_i
            sums[part, i] += dot
