# mypy: disable-error-code="untyped-decorator"
"""Reduction to tridiagonal form, one matrix a program. ``off[k]`` joins rows k - 1 and k.

From the last row up, the reflection I - u u^T clears row k. That changes the rest by
-(u w^T + w u^T), with p = A u and w = p - (p . u) u / 2. Matrices have a largest entry of 1,
lie ``room`` rows apart, and hold zeros past their own size.
"""

import triton
import triton.language as tl


@triton.jit
def _reflection(row: tl.tensor, index: tl.tensor, k: int, diagonal: tl.tensor, off: tl.tensor):  # type: ignore[no-untyped-def]
    """Store what remains of row k, and return the u that clears the rest of it."""
    x = tl.where(index < k, row, 0.0)
    squares = tl.sum(x * x, 0)
    last = tl.sum(tl.where(index == k - 1, x, 0.0), 0)
    beta = tl.where(last < 0, 1.0, -1.0) * tl.sqrt(squares)
    tl.store(diagonal + index, row, mask=index == k)
    tl.store(off + k, beta)
    u = tl.where(index == k - 1, x - beta, x)
    # The GPU's square root is approximate: measure u itself, and polish by a step of Newton's.
    half_length = tl.maximum(tl.sum(u * u, 0) * 0.5, 1e-34)
    scale = 1 / tl.sqrt(half_length)
    scale *= 1.5 - 0.5 * half_length * scale * scale
    # Such a row is already zero, and squares lost to underflow would spoil the length of u.
    negligible: tl.constexpr = 1e-33 if row.dtype == tl.float64 else 1e-21
    return tl.where(squares < negligible, 0.0, u * scale)


@triton.jit
def in_registers(
    matrices: tl.tensor,
    sizes: tl.tensor,
    diagonals: tl.tensor,
    offs: tl.tensor,
    room: int,
    BLOCK: tl.constexpr,
) -> None:
    """For small matrices, which never leave the registers."""
    program = tl.program_id(0).to(tl.int64)
    n = tl.load(sizes + program)
    diagonal, off = diagonals + program * room, offs + program * room
    index = tl.arange(0, BLOCK)
    rows, columns = index[:, None], index[None, :]
    start = matrices + program * room * room
    a = tl.load(start + rows * room + columns, mask=(rows < n) & (columns < n), other=0.0)
    for step in range(n):
        k = n - 1 - step
        u = _reflection(tl.sum(tl.where(rows == k, a, 0.0), 0), index, k, diagonal, off)
        p = tl.sum(a * u[:, None], 0)
        w = p - 0.5 * tl.sum(p * u, 0) * u
        a = a - u[:, None] * w[None, :] - w[:, None] * u[None, :]


@triton.jit
def in_memory(
    matrices: tl.tensor,
    sizes: tl.tensor,
    diagonals: tl.tensor,
    offs: tl.tensor,
    scratch: tl.tensor,
    room: int,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """For larger ones, in place: each change waits for the pass that forms the next product."""
    program = tl.program_id(0).to(tl.int64)
    n = tl.load(sizes + program)
    diagonal, off = diagonals + program * room, offs + program * room
    start, shared = matrices + program * room * room, scratch + program * 3 * BLOCK
    index = tl.arange(0, BLOCK)
    v = tl.zeros([BLOCK], matrices.dtype.element_ty)  # the waiting u and w
    w = tl.zeros([BLOCK], matrices.dtype.element_ty)
    for step in range(n):
        k = n - 1 - step
        v_k, w_k = tl.sum(tl.where(index == k, v, 0.0), 0), tl.sum(tl.where(index == k, w, 0.0), 0)
        row = tl.load(start + k * room + index, mask=index <= k, other=0.0) - v_k * w - w_k * v
        u = _reflection(row, index, k, diagonal, off)
        # A tile needs these by row, which takes a trip through memory.
        tl.store(shared + index, u)
        tl.store(shared + BLOCK + index, v)
        tl.store(shared + 2 * BLOCK + index, w)
        tl.debug_barrier()
        products = tl.zeros([ROWS, BLOCK], matrices.dtype.element_ty)
        # Rounded up, so that the compiler sees whole vectors: columns past k are done with.
        live = index[None, :] < tl.minimum((k + 15) // 16 * 16, room)
        for top in range(0, k, ROWS):
            rows = top + tl.arange(0, ROWS)[:, None]
            tile, inside = start + rows * room + index[None, :], (rows < k) & live
            a = tl.load(tile, mask=inside, other=0.0)
            a -= tl.load(shared + BLOCK + rows) * w[None, :]
            a -= tl.load(shared + 2 * BLOCK + rows) * v[None, :]
            tl.store(tile, a, mask=inside)
            products += a * tl.load(shared + rows)
        tl.debug_barrier()
        p = tl.where(index < k, tl.sum(products, 0), 0.0)
        v, w = u, p - 0.5 * tl.sum(p * u, 0) * u
