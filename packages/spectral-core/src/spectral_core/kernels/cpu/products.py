"""A dense matrix times a vector, for Lanczos. It waits on memory, so it reads all it must once."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from spectral_core.kernels.cpu.compiling import kernel
from spectral_core.kernels.cpu.threads import run_together

Array = NDArray[np.float64]
Matrix = NDArray[np.floating]

# Fixed, so that the sums do not depend on the number of threads.
PARTS = 16
# Rows whose mirror images are compared together: a cache line of each column.
STRIP = 16


def symmetrized_product(matrix: Matrix) -> Callable[[Array], Array]:
    """x -> (A + A^T) x / 2 in float64, from one pass over A, or its lower half if that is all."""
    symmetric = _is_symmetric(matrix)
    order = np.arange(PARTS)

    def multiply(x: Array) -> Array:
        sums = np.zeros((PARTS, len(x)))
        threads = min(torch.get_num_threads(), PARTS)
        shares = [order[order % threads == turn] for turn in range(threads)]
        run_together(lambda turn: _add_parts(matrix, symmetric, x, sums, shares[turn]), threads)
        order[:] = order[::-1]  # The next pass starts with what is still in the cache.
        result: Array = sums.sum(0) / (1 if symmetric else 2)
        return result

    return multiply


@kernel()
def _is_symmetric(matrix: Matrix) -> bool:
    n = len(matrix)
    for top in range(0, n, STRIP):
        bottom, same = min(top + STRIP, n), True
        for j in range(bottom):
            for i in range(top, bottom):
                same &= matrix[i, j] == matrix[j, i]
        if not same:
            return False
    return True


@kernel(reorder_sums=True)
def _add_parts(
    matrix: Matrix, symmetric: bool, x: Array, sums: Array, parts: NDArray[np.int64]
) -> None:
    n = len(x)
    for part in parts:
        y, top, bottom = sums[part], part * n // PARTS, (part + 1) * n // PARTS
        # Four rows at a time share the loads of x and y. A row past the end counts for nothing.
        for i in range(top, bottom, 4):
            k, m, p = min(i + 1, bottom - 1), min(i + 2, bottom - 1), min(i + 3, bottom - 1)
            a, b, c, d = matrix[i], matrix[k], matrix[m], matrix[p]
            xa, xb, xc, xd = x[i], x[k] * (k > i), x[m] * (m > k), x[p] * (p > m)
            da = db = dc = dd = 0.0
            for j in range(i if symmetric else n):
                da, db, dc, dd = (
                    da + a[j] * x[j],
                    db + b[j] * x[j],
                    dc + c[j] * x[j],
                    dd + d[j] * x[j],
                )
                y[j] += a[j] * xa + b[j] * xb + c[j] * xc + d[j] * xd
            for j in range(i, p + 1 if symmetric else i):  # the block on the diagonal
                y[j] += a[j] * xa + b[j] * xb + c[j] * xc + d[j] * xd
            y[i] += da
            y[k] += db * (k > i)
            y[m] += dc * (m > k)
            y[p] += dd * (p > m)
