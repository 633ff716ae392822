"""Step four, for `eigh`: eigenvectors of the tridiagonal matrix, carried back to the full one.

Each vector is found on its own, one in each lane, from a twisted factorisation in float64. Its
error is float64's epsilon over the gap to the next eigenvalue, so where no gap is tiny, the
vectors are orthogonal to float32's precision without ever being compared. For float64's,
they need one more step.
"""

from spectral_core.kernels.cpu.compiling import step
from spectral_core.kernels.cpu.layout import row_start
from spectral_core.kernels.cpu.memory import Pointer, advance, width
from spectral_core.kernels.cpu.vectors import Vector, absolute, filled, sqrt, where_less

TINY_PIVOT = 1e-60


@step
def twisted_vectors(
    diagonal: Pointer, off: Pointer, n: int, values: Vector, down: Pointer, up: Pointer
) -> Vector:
    """Leave in ``down[i]`` entry i of the eigenvector of each value, and return their norms."""
    zero = filled(values, 0)
    # Eliminate from both ends, keeping the ratio of each entry to its neighbour.
    from_top = from_bottom = zero
    for i in range(n):
        pivot = diagonal[i] - values + off[i] * from_top
        down[i] = from_top = -off[i + 1] / where_less(
            absolute(pivot), TINY_PIVOT, TINY_PIVOT, pivot
        )
    # The two meet best where the residual is smallest: there the vector is large.
    twist, best = zero, zero + 1e300
    for i in range(n - 1, -1, -1):
        pivot = diagonal[i] - values + off[i + 1] * from_bottom
        residual = absolute(pivot + off[i] * down[i - 1]) if i else absolute(pivot)
        twist, best = (
            where_less(residual, best, i, twist),
            where_less(residual, best, residual, best),
        )
        up[i] = from_bottom = -off[i] / where_less(absolute(pivot), TINY_PIVOT, TINY_PIVOT, pivot)

    entry = squares = zero
    for i in range(n - 1, -1, -1):
        down[i] = entry = where_less(i, twist, down[i] * entry, zero + 1)
    for i in range(n):
        down[i] = entry = where_less(twist, i, up[i] * entry, down[i])
        squares += entry * entry
    return sqrt(squares)


@step
def reflect_back(reflections: Pointer, n: int, panel: Pointer) -> None:
    """Apply the reduction's reflections, last first, to the columns of ``panel``."""
    dot = zero = filled(panel[0], 0)
    u = reflections
    for k in range(n):
        # Row k holds a reflection of k entries; its change and the next one's product share a pass.
        following = advance(reflections, row_start(k + 1 if k + 1 < n else k, width(reflections)))
        even = odd = zero
        for i in range(0, k + 1, 2):
            panel[i] = x = panel[i] - u[i] * dot
            panel[i + 1] = y = panel[i + 1] - u[i + 1] * dot
            even, odd = even + following[i] * x, odd + following[i + 1] * y
        u, dot = following, even + odd
