# mypy: disable-error-code="untyped-decorator, no-untyped-def, no-untyped-call"
"""Step one: check, symmetrise and scale a matrix, forming its Laplacian on the way if asked."""

import triton
import triton.language as tl

from spectral_core.kernels import problem as shared
from spectral_core.kernels.cuda.workspace import FACTORS, MATRIX

PLAIN = tl.constexpr(int(shared.Problem.MATRIX))
COMBINATORIAL = tl.constexpr(int(shared.Problem.COMBINATORIAL))
NORMALIZED = tl.constexpr(int(shared.Problem.NORMALIZED))
SMALLEST, LARGEST = tl.constexpr(shared.SMALLEST), tl.constexpr(shared.LARGEST)
SYMMETRY_TOLERANCE = tl.constexpr(shared.SYMMETRY_TOLERANCE)


@triton.jit
def _strips(source, stride, n, rows, columns):
    """Some rows of the matrix and of its transpose, without the diagonal and padded with zeros."""
    inside = (rows < n) & (columns < n) & (rows != columns)
    straight = tl.load(source + rows * stride + columns, mask=inside, other=0.0)
    return straight, tl.load(source + columns * stride + rows, mask=inside, other=0.0)


@triton.jit
def form(source, stride, n, problem, work, pitch, BLOCK: tl.constexpr, STRIP: tl.constexpr):
    """Write to ``work`` the matrix to reduce, with a centred diagonal and entries of at most 1.

    Returns the scale and the shift that turn its eigenvalues back into those wanted, and whether
    the input was sound: finite, of ordinary size, and symmetric or else a graph's weights.
    """
    index = tl.arange(0, BLOCK)
    columns, real = index[None, :], index < n
    own = tl.load(source + index * (stride + 1), mask=real, other=0.0)

    # The diagonal stays out of the sums: subtracting it later would cancel a weak edge. They are
    # in float64, or equal weights would pile up rounding.
    sums = tl.zeros([BLOCK], tl.float64)
    low, high, skew = own, own, tl.zeros_like(own)
    for top in range(0, n, STRIP):
        a, mirror = _strips(source, stride, n, top + tl.arange(0, STRIP)[:, None], columns)
        sums += tl.sum(a + mirror, 0).to(tl.float64)
        low, high = tl.minimum(low, tl.min(a, 0)), tl.maximum(high, tl.max(a, 0))
        skew = tl.maximum(skew, tl.max(a - mirror, 0))
    others = (sums * 0.5).to(own.dtype)

    plain = problem == PLAIN
    degrees = tl.where(problem == NORMALIZED, others + own, others)
    degrees = tl.where(real & (problem > COMBINATORIAL), degrees, 1.0)
    diagonal = tl.where(plain, own, others / degrees)
    peak = tl.max(tl.where(plain, tl.maximum(high, -low), diagonal), 0)
    fits = tl.where(plain, skew <= SYMMETRY_TOLERANCE * peak, low >= 0)
    fits = fits & (tl.abs(own) + tl.abs(others) < LARGEST) & (degrees > SMALLEST)
    sound = (tl.min(fits.to(tl.int32), 0) > 0) & (peak > SMALLEST) & (peak < LARGEST)

    # A Laplacian's diagonal is nearly constant, and small updates to a large number get lost.
    shift = tl.sum(diagonal, 0) / n
    diagonal = tl.where(real, (diagonal - shift) / peak, 0.0)
    factors = 1 / tl.sqrt(degrees)
    tl.store(work + FACTORS * pitch + index, factors, mask=index < pitch)
    factors *= tl.where(plain, 0.5, -0.5) / peak
    tl.debug_barrier()
    for top in range(0, pitch, STRIP):
        rows = top + tl.arange(0, STRIP)[:, None]
        a, mirror = _strips(source, stride, n, rows, columns)
        a = (a + mirror) * tl.load(work + FACTORS * pitch + rows) * factors[None, :]
        a = tl.where(rows == columns, diagonal[None, :], a)
        tl.store(work + (MATRIX + rows) * pitch + columns, a, mask=columns < pitch)
    tl.debug_barrier()
    return peak, shift, sound
