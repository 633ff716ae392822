# mypy: disable-error-code="untyped-decorator"
"""Every eigenvalue of a tridiagonal matrix T, one a thread, by bisection.

As many eigenvalues lie below x as T - x I has negative pivots.
"""

import triton
import triton.language as tl


@triton.jit
def bisect(
    diagonals: tl.tensor,
    offs: tl.tensor,
    sizes: tl.tensor,
    values: tl.tensor,
    room: int,
    BLOCK: tl.constexpr,
    RANKS: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    n = tl.load(sizes + program)
    diagonal, off = diagonals + program * room, offs + program * room
    index = tl.arange(0, BLOCK)
    centres = tl.load(diagonal + tl.where(index < n, index, 0))
    reach = tl.abs(tl.load(off + index, mask=index < n, other=0.0))
    reach += tl.abs(tl.load(off + index + 1, mask=index + 1 < n, other=0.0))
    low, high = tl.min(centres - reach, 0), tl.max(centres + reach, 0)  # Gershgorin's bounds
    centre, radius = (low + high) * 0.5, (high - low) * 0.5

    rank = tl.program_id(1) * RANKS + tl.arange(0, RANKS)
    # Probes are exact binary fractions of the radius, so rounding cannot reorder the results.
    probe = tl.zeros([RANKS], values.dtype.element_ty)
    move = probe + 0.5
    for _ in range(STEPS):
        shift = probe * radius
        pivot, below = tl.full([RANKS], 1, values.dtype.element_ty), tl.zeros([RANKS], tl.int32)
        for k in range(n):
            coupling = tl.load(off + k)
            pivot = (tl.load(diagonal + k) - centre) - shift - coupling * coupling / pivot
            pivot = tl.where(tl.abs(pivot) < 1e-25, -1e-25, pivot)
            below += (pivot < 0).to(tl.int32)
        probe += tl.where(below > rank, -move, move)
        move *= 0.5
    tl.store(values + program * room + rank, centre + probe * radius, mask=rank < n)
