# mypy: disable-error-code="untyped-decorator, no-untyped-def, no-untyped-call"
"""Step four, for `eigh`: the method of ``cpu/eigenvectors.py``, with one eigenvector a thread."""

import triton
import triton.language as tl

from spectral_core.kernels import problem as shared
from spectral_core.kernels.cuda.sturm import RADIUS
from spectral_core.kernels.cuda.workspace import (
    DIAGONAL,
    FACTS,
    MATRIX,
    OFF_DIAGONAL,
    SCALE,
    SHIFT,
    SIZE,
)

SINGLE_GAP, DOUBLE_GAP = tl.constexpr(shared.SINGLE_GAP), tl.constexpr(shared.DOUBLE_GAP)
TINY_PIVOT = tl.constexpr(1e-30)


@triton.jit
def _ratio(coupling, pivot):
    return -coupling / tl.where(tl.abs(pivot) < TINY_PIVOT, TINY_PIVOT, pivot)


@triton.jit(do_not_specialize=["values", "room", "unsolved"])
def twist(values, ratios, room, unsolved, workspace, spacing, pitch, RANKS: tl.constexpr):
    """From float64 eigenvalues, the tridiagonal form's eigenvectors, not yet of unit length.

    ``ratios`` has two float64 squares of ``pitch`` rows a matrix. The first gets the vectors.
    """
    program = tl.program_id(0).to(tl.int64)
    work = workspace + program * spacing
    diagonal, off, facts = (
        work + DIAGONAL * pitch,
        work + OFF_DIAGONAL * pitch,
        work + FACTS * pitch,
    )
    n, scale = tl.load(facts + SIZE).to(tl.int32), tl.load(facts + SCALE)
    rank = tl.program_id(1) * RANKS + tl.arange(0, RANKS)
    real, down = rank < n, ratios + program * 2 * pitch * pitch + rank
    up = down + pitch * pitch

    value = tl.load(values + program * room + rank, mask=real, other=0.0)
    gap = tl.load(values + program * room + rank + 1, mask=rank + 1 < n, other=0.0) - value
    share: tl.constexpr = DOUBLE_GAP if scale.dtype == tl.float64 else SINGLE_GAP
    too_close = (rank + 1 < n) & (gap / scale <= share * RADIUS)
    tl.store(values + program * room + rank, float("nan"), mask=too_close)
    tl.store(unsolved + 0 * rank, 1, mask=too_close)
    value = (value - tl.load(facts + SHIFT)) / scale

    # Eliminate from both ends, keeping the ratio of each entry to its neighbour.
    zero = tl.zeros([RANKS], tl.float64)
    ratio = zero
    for i in range(n - 1):
        pivot = tl.load(diagonal + i) - value + tl.load(off + i) * ratio
        ratio = _ratio(tl.load(off + i + 1), pivot)
        tl.store(down + i * pitch, ratio, mask=real)
    # The two meet best where the residual is smallest: there the vector is large.
    meeting, best, pull = tl.zeros([RANKS], tl.int32), zero + float("inf"), zero
    for step in range(n):
        i = n - 1 - step
        pivot, coupling = tl.load(diagonal + i) - value + pull, tl.load(off + i)
        above = tl.load(down + (i - 1) * pitch, mask=rank < tl.where(i > 0, n, 0), other=0.0)
        residual = tl.abs(pivot + coupling * above)
        meeting, best = tl.where(residual < best, i, meeting), tl.minimum(residual, best)
        ratio = _ratio(coupling, pivot)
        pull = coupling * ratio
        tl.store(up + i * pitch, ratio, mask=real)

    entry = zero
    for step in range(n):
        i = n - 1 - step
        entry = tl.where(i < meeting, tl.load(down + i * pitch, mask=real) * entry, 1.0)
        tl.store(down + i * pitch, entry, mask=real)
    entry = zero + 1
    for i in range(n):
        entry = tl.where(i > meeting, tl.load(up + i * pitch, mask=real) * entry, 1.0)
        tl.store(down + i * pitch, entry, mask=real & (i > meeting))


@triton.jit(do_not_specialize=["vectors", "room"])
def reflect_back(
    ratios, vectors, room, workspace, spacing, pitch, BLOCK: tl.constexpr, RANKS: tl.constexpr
):
    """Scale what `twist` found to unit length, and apply the reflections to it, last first."""
    program = tl.program_id(0).to(tl.int64)
    work = workspace + program * spacing
    n = tl.load(work + FACTS * pitch + SIZE).to(tl.int32)
    rows = tl.arange(0, BLOCK)[:, None]
    ranks = tl.program_id(1) * RANKS + tl.arange(0, RANKS)[None, :]
    inside = (rows < n) & (ranks < n)
    z = tl.load(ratios + program * 2 * pitch * pitch + rows * pitch + ranks, mask=inside, other=0.0)
    z = (z / tl.sqrt(tl.sum(z * z, 0))[None, :]).to(vectors.dtype.element_ty)
    for k in range(1, n):
        u = tl.load(work + (MATRIX + k) * pitch + rows, mask=rows < k, other=0.0)
        z -= u * tl.sum(u * z, 0)[None, :]
    tl.store(vectors + (program * room + rows) * room + ranks, z, mask=inside)
