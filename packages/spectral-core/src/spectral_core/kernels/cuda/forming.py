# mypy: disable-error-code="untyped-decorator, no-untyped-def, no-untyped-call"
"""Step one: check, symmetrise and scale a matrix, forming its Laplacian on the way if asked."""

import triton
import triton.language as tl

from spectral_core.kernels import problem as shared
from spectral_core.kernels.cuda.workspace import DIAGONAL, FACTORS, MATRIX

PLAIN = tl.constexpr(int(shared.Problem.MATRIX))
COMBINATORIAL = tl.constexpr(int(shared.Problem.COMBINATORIAL))
NORMALIZED = tl.constexpr(int(shared.Problem.NORMALIZED))
SMALLEST, LARGEST = tl.constexpr(shared.SMALLEST), tl.constexpr(shared.LARGEST)
SYMMETRY_TOLERANCE = tl.constexpr(shared.SYMMETRY_TOLERANCE)


@triton.jit
def _tiles(source, stride, n, rows, columns):
    """A tile of the matrix and of its transpose, without the diagonal and padded with zeros."""
    inside = (rows < n) & (columns < n) & (rows != columns)
    straight = tl.load(source + rows * stride + columns, mask=inside, other=0.0)
    return straight, tl.load(source + columns * stride + rows, mask=inside, other=0.0)


@triton.jit
def _survey(source, stride, n, problem, work, pitch, SIDE: tl.constexpr):
    """Store the diagonal, and the factors such that entry (i, j) is weight * factor i * factor j.

    Returns the largest entry, the mean of the diagonal, and whether the input is sound.
    """
    plain, zero = problem == PLAIN, tl.zeros([SIDE], work.dtype.element_ty)
    peak, skew, trace, faults = zero, zero, zero, tl.zeros([SIDE], tl.int32)
    for left in range(0, pitch, SIDE):
        index = left + tl.arange(0, SIDE)
        own = tl.load(source + index * (stride + 1), mask=index < n, other=0.0)
        # The diagonal stays out of the sums: subtracting it later would cancel a weak edge.
        low, high, sums = own, own, zero
        for top in range(0, tl.where(left < n, n, 0), SIDE):
            a, mirror = _tiles(source, stride, n, top + tl.arange(0, SIDE)[:, None], index[None, :])
            sums += tl.sum(a + mirror, 0)
            low = tl.minimum(low, tl.min(a, 0))
            if plain:
                high, skew = tl.maximum(high, tl.max(a, 0)), tl.maximum(skew, tl.max(a - mirror, 0))
        others = sums * 0.5
        degrees = tl.where(problem == NORMALIZED, others + own, others)
        degrees = tl.where((index < n) & (problem > COMBINATORIAL), degrees, 1.0)
        diagonal = tl.where(plain, own, others / degrees)
        tl.store(work + DIAGONAL * pitch + index, diagonal)
        tl.store(work + FACTORS * pitch + index, 1 / tl.sqrt(degrees))

        peak = tl.maximum(peak, tl.where(plain, tl.maximum(high, -low), diagonal))
        trace += diagonal
        fits = (tl.abs(own) + tl.abs(others) < LARGEST) & (degrees > SMALLEST)
        faults += tl.where(fits, 0, 1) + tl.where(tl.where(plain, 0.0, low) < 0, 1, 0)
    largest = tl.max(peak, 0)
    faults += tl.where(skew <= SYMMETRY_TOLERANCE * largest, 0, 1)
    sound = (tl.sum(faults, 0) == 0) & (largest > SMALLEST) & (largest < LARGEST)
    return largest, tl.sum(trace, 0) / n, sound


@triton.jit
def form(source, stride, n, problem, work, pitch, SIDE: tl.constexpr, COLUMNS: tl.constexpr):
    """Write to ``work`` the matrix to reduce, with a centred diagonal and entries of at most 1.

    Only the blocks of ``COLUMNS`` on and below the diagonal are written, in tiles of ``SIDE``.
    Returns the scale and the shift that turn its eigenvalues back into those wanted. The scale is
    NaN for a matrix that is not finite, not symmetric, not a graph's weights or of extreme size.
    """
    peak, shift, sound = _survey(source, stride, n, problem, work, pitch, SIDE)
    tl.debug_barrier()
    factors, gain = work + FACTORS * pitch, tl.where(problem == PLAIN, 0.5, -0.5) / peak
    for left in range(0, pitch, SIDE):
        columns = left + tl.arange(0, SIDE)[None, :]
        # A Laplacian's diagonal is nearly constant, and small updates to a large number get lost.
        diagonal = (tl.load(work + DIAGONAL * pitch + columns) - shift) / peak
        diagonal, across = tl.where(columns < n, diagonal, 0.0), tl.load(factors + columns)
        for top in range(left // COLUMNS * COLUMNS, pitch, SIDE):
            rows = top + tl.arange(0, SIDE)[:, None]
            a, mirror = _tiles(source, stride, n, rows, columns)
            a = (a + mirror) * tl.load(factors + rows) * across * gain
            tl.store(
                work + (MATRIX + rows) * pitch + columns, tl.where(rows == columns, diagonal, a)
            )
    tl.debug_barrier()
    return tl.where(sound, peak, float("nan")), shift
