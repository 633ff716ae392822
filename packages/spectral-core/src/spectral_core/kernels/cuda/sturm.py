# mypy: disable-error-code="untyped-decorator, no-untyped-def, no-untyped-call"
"""Step three: every eigenvalue of a tridiagonal matrix T, one a thread, by bisection.

The leading minors of T - x I change sign once for each eigenvalue below x.
"""

import triton
import triton.language as tl

from spectral_core.kernels import problem as shared
from spectral_core.kernels.cuda.forming import PLAIN
from spectral_core.kernels.cuda.workspace import (
    DIAGONAL,
    FACTS,
    FLOOR,
    OFF_DIAGONAL,
    SCALE,
    SHIFT,
    SIZE,
)

RADIUS, STRIDE = tl.constexpr(shared.RADIUS), tl.constexpr(shared.STRIDE)


@triton.jit
def prepare_tridiagonal(n, work, pitch, epsilon: tl.constexpr, BLOCK: tl.constexpr):
    """Bring T's spectrum inside [-RADIUS, RADIUS], and return what T was divided by."""
    index = tl.arange(0, BLOCK)
    diagonal = tl.load(work + DIAGONAL * pitch + index, mask=index < n, other=0.0)
    off = tl.load(work + OFF_DIAGONAL * pitch + index, mask=index < n, other=0.0)
    tl.debug_barrier()
    bound = tl.max(tl.abs(diagonal), 0) + 2 * tl.max(tl.abs(off), 0)  # Gershgorin's
    unit = tl.maximum(bound, 1.0) * (1 / RADIUS)
    # Rows of padding lie above every probe, and so change no count.
    diagonal = tl.where(index < n, diagonal / unit, 1.25 * RADIUS)
    # Never exactly zero, or a probe that hits an eigenvalue would zero all later minors.
    off, least = off / unit, RADIUS * epsilon / 4
    off = tl.where(tl.abs(off) < least, least, off)
    tl.store(work + DIAGONAL * pitch + index, diagonal, mask=index < pitch)
    tl.store(work + OFF_DIAGONAL * pitch + index, off, mask=index < pitch)
    return unit


@triton.jit(do_not_specialize=["values", "room", "problem", "unsolved"])
def bisect(values, room, problem, unsolved, workspace, spacing, pitch, RANKS: tl.constexpr):
    """Write ``RANKS`` eigenvalues a program, in the precision of ``values``, ``room`` a matrix.

    A matrix that is handed back gets a NaN among its values, and sets the flag ``unsolved``.
    """
    dtype: tl.constexpr = values.dtype.element_ty
    steps: tl.constexpr = 53 if dtype == tl.float64 else 24
    program = tl.program_id(0).to(tl.int64)
    work = workspace + program * spacing
    diagonal, off, facts = (
        work + DIAGONAL * pitch,
        work + OFF_DIAGONAL * pitch,
        work + FACTS * pitch,
    )
    n = tl.load(facts + SIZE).to(tl.int32)
    rank = tl.program_id(1) * RANKS + tl.arange(0, RANKS)

    # Probes are exact binary fractions of the radius, so rounding cannot reorder the results.
    probe = tl.zeros([RANKS], dtype)
    move = probe + RADIUS / 2
    for _ in range(steps):
        minor, previous = tl.full([RANKS], 1, dtype), tl.zeros([RANKS], dtype)
        below = tl.zeros([RANKS], tl.int32)
        for start in range(0, n, STRIDE):
            for k in tl.static_range(STRIDE):
                shifted = tl.load(diagonal + start + k).to(dtype) - probe
                coupling = tl.load(off + start + k).to(dtype)
                minor, previous = shifted * minor - coupling * coupling * previous, minor
                below += ((minor < 0) != (previous < 0)).to(tl.int32)
            scale = _rescaling(tl.maximum(tl.abs(minor), tl.abs(previous)))
            minor, previous = minor * scale, previous * scale
        probe += tl.where(below > rank, -move, move)
        move *= 0.5

    found = probe * tl.load(facts + SCALE) + tl.load(facts + SHIFT)
    if problem != PLAIN:
        found = tl.where((rank == 1) & (found <= tl.load(facts + FLOOR)), float("nan"), found)
        found = tl.where(rank == 0, 0 * tl.abs(found), found)
    found = tl.where(rank < n, found, 0.0)
    tl.store(values + program * room + rank, found, mask=rank < room)
    tl.store(unsolved + 0 * rank, 1, mask=found != found)


@triton.jit
def _rescaling(x):
    """The power of two that brings a positive number into [2, 4), read off its exponent."""
    if x.dtype == tl.float64:
        bits = ~x.to(tl.int64, bitcast=True) & 0x7FF0000000000000
    else:
        bits = ~x.to(tl.int32, bitcast=True) & 0x7F800000
    return bits.to(x.dtype, bitcast=True)
