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
        y, top, bottom = sums[part], part * n // PARTS, (part + 1) * n // PARTS
        # Four rows at a time share the loads of x and y. A row past the end counts for nothing.
        for i in range(top, bottom, 4):
            k, m, p = min(i + 1, bottom - 1), min(i + 2, bottom - 1), min(i + 3, bottom - 1)
            a, b, c, d = matrix[i], matrix[k], matrix[m], matrix[p]
            xa, xb, xc, xd = x[i], x[k] * (k > i), x[m] * (m > k), x[p] * (p > m)
            da = db = dc = dd = 0.0
            for j in range(n):
                da, db, dc, dd = (
                    da + a[j] * x[j],
                    db + b[j] * x[j],
                    dc + c[j] * x[j],
                    dd + d[j] * x[j],
                )
                y[j] += a[j] * xa + b[j] * xb + c[j] * xc + d[j] * xd
            y[i] += da
            y[k] += db * (k > i)
            y[m] += dc * (m > k)
            y[p] += dd * (p > m)
