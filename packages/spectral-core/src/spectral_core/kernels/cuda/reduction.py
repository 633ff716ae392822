# mypy: disable-error-code="untyped-decorator, no-untyped-def, no-untyped-call"
"""Step two: reduce a symmetric matrix to tridiagonal form. One program does one matrix.

From the last row up, the reflection I - u u^T clears row k, and u is left in its place. That
changes the rest by -(u w^T + w u^T), with p = A u and w = p - (p . u) u / 2.
"""

import triton
import triton.language as tl

from spectral_core.kernels import problem as shared
from spectral_core.kernels.cuda.forming import form
from spectral_core.kernels.cuda.sturm import prepare_tridiagonal
from spectral_core.kernels.cuda.workspace import (
    DIAGONAL,
    FACTS,
    FLOOR,
    MATRIX,
    OFF_DIAGONAL,
    SCALE,
    SHIFT,
    SIZE,
    V,
    W,
)

FIEDLER_EPSILONS = tl.constexpr(shared.FIEDLER_EPSILONS)


# Triton would compile again for each size and alignment that it could make use of.
@triton.jit(do_not_specialize=["source", "between", "stride", "n", "table", "listed", "problem"])
def reduce(
    source,
    between: tl.int64,
    stride,
    n,
    table,
    listed,
    problem,
    workspace,
    spacing,
    pitch,
    BLOCK: tl.constexpr,
    SIDE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STAGES: tl.constexpr,
):
    """Form and reduce each matrix, in tiles of ``ROWS`` by ``COLUMNS``.

    The matrices have ``n`` rows and lie ``between`` apart. If they are ``listed``, ``table``
    instead gives each one's distance from ``source``, its stride and its size.
    """
    program = tl.program_id(0).to(tl.int64)
    start = program * between
    if listed != 0:
        start = tl.load(table + 3 * program)
        stride = tl.load(table + 3 * program + 1).to(tl.int32)
        n = tl.load(table + 3 * program + 2).to(tl.int32)
    work = workspace + program * spacing
    peak, shift = form(source + start, stride, n, problem, work, pitch, SIDE, COLUMNS)
    if ROWS == BLOCK:
        # Once half of the rows are done, a tile of a quarter the size holds the rest.
        for stage in tl.static_range(STAGES):
            _in_registers(work, n, BLOCK, BLOCK >> stage, stage == STAGES - 1)
    else:
        _in_memory(work, n, pitch, BLOCK, ROWS, COLUMNS)

    epsilon: tl.constexpr = 2.0**-52 if peak.dtype == tl.float64 else 2.0**-23
    unit = prepare_tridiagonal(n, work, pitch, epsilon, BLOCK)
    facts = work + FACTS * pitch
    tl.store(facts + SIZE, n.to(peak.dtype))
    tl.store(facts + SCALE, peak * unit)
    tl.store(facts + SHIFT, shift)
    # No eigenvalue of a Laplacian is over twice its largest entry.
    tl.store(facts + FLOOR, 2 * peak * (FIEDLER_EPSILONS * epsilon))


@triton.jit
def _reflection(row, index, k):
    """The u that clears row k, and the entry that remains beside the diagonal."""
    x = tl.where(index < k, row, 0.0)
    squares, last = tl.sum(x * x, 0), tl.sum(tl.where(index == k - 1, x, 0.0), 0)
    beta = tl.where(last < 0, 1.0, -1.0) * tl.sqrt(squares)
    # The GPU's square root is approximate, so this does not take beta^2 for ``squares``, and the
    # scale gets a step of Newton's method.
    half_length = tl.maximum((squares + beta * beta) * 0.5 - last * beta, 1e-34)
    scale = 1 / tl.sqrt(half_length)
    scale *= 1.5 - 0.5 * half_length * scale * scale
    # Such a row is already zero, and squares lost to underflow would spoil the length of u.
    negligible: tl.constexpr = 1e-33 if row.dtype == tl.float64 else 1e-21
    scale = tl.where(squares < negligible, 0.0, scale)
    return tl.where(index == k - 1, x - beta, x) * scale, beta


@triton.jit
def _in_registers(work, n, PITCH: tl.constexpr, TILE: tl.constexpr, LAST: tl.constexpr):
    """Clear the lower half of a leading square, or all of it if ``LAST``, in the registers."""
    index = tl.arange(0, TILE)
    matrix, stop, n = work + MATRIX * PITCH, 0 if LAST else TILE // 2, tl.minimum(n, TILE)
    entries = matrix + index[:, None] * PITCH + index[None, :]
    a = tl.load(entries)
    diagonal, off = tl.zeros([TILE], a.dtype), tl.zeros([TILE], a.dtype)
    tl.debug_barrier()
    for step in range(n - stop):
        k = n - 1 - step
        row = tl.sum(a * (index[:, None] == k).to(a.dtype), 0)
        u, beta = _reflection(row, index, k)
        diagonal, off = tl.where(index == k, row, diagonal), tl.where(index == k, beta, off)
        tl.store(matrix + k * PITCH + index, u)
        p = tl.sum(a * u[:, None], 0)
        w = p - 0.5 * tl.sum(p * u, 0) * u
        a = a - u[:, None] * w[None, :] - w[:, None] * u[None, :]
    tl.store(entries, a, mask=index[:, None] < stop)
    tl.store(work + DIAGONAL * PITCH + index, diagonal)
    tl.store(work + OFF_DIAGONAL * PITCH + index, off)
    tl.debug_barrier()


@triton.jit
def _in_memory(work, n, pitch, BLOCK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """For a large matrix. Each change, (v, w), waits for the pass that forms the next product."""
    index = tl.arange(0, BLOCK)
    matrix, held = work + MATRIX * pitch, index < pitch
    v_at, w_at, partial = work + V * pitch, work + W * pitch, matrix + pitch * pitch
    v = tl.zeros([BLOCK], work.dtype.element_ty)
    w, diagonal, off = v, v, v
    for step in range(n):
        k = n - 1 - step
        tl.store(v_at + index, v, mask=held)
        tl.store(w_at + index, w, mask=held)
        tl.debug_barrier()
        u_at = matrix + k * pitch
        row = tl.load(u_at + index, mask=held, other=0.0)
        row = row - tl.load(v_at + k) * w - tl.load(w_at + k) * v
        u, beta = _reflection(row, index, k)
        diagonal, off = tl.where(index == k, row, diagonal), tl.where(index == k, beta, off)
        tl.debug_barrier()
        tl.store(u_at + index, u, mask=held)
        tl.debug_barrier()
        _update_and_multiply(matrix, k, pitch, u_at, v_at, w_at, partial, ROWS, COLUMNS)
        tl.debug_barrier()
        p = tl.zeros_like(u)
        for band in tl.static_range(BLOCK // COLUMNS):
            written = (index >= band * COLUMNS) & (index < k)
            p += tl.load(partial + band * pitch + index, mask=written, other=0.0)
        v, w = u, p - 0.5 * tl.sum(p * u, 0) * u
    tl.store(work + DIAGONAL * pitch + index, diagonal, mask=held)
    tl.store(work + OFF_DIAGONAL * pitch + index, off, mask=held)
    tl.debug_barrier()


@triton.jit
def _update_and_multiply(
    matrix, k, pitch, u_at, v_at, w_at, partial, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """A -= v w^T + w v^T on the first k rows, and each band of columns' part of A u.

    Only the tiles on and below the diagonal are kept. One below also stands for its mirror image.
    """
    for band in range(tl.cdiv(k, COLUMNS)):
        across = band * COLUMNS + tl.arange(0, COLUMNS)
        columns = across[None, :]
        u, v, w = tl.load(u_at + columns), tl.load(v_at + columns), tl.load(w_at + columns)
        products = tl.zeros([ROWS, COLUMNS], u.dtype)
        for tile in range(band * (COLUMNS // ROWS), tl.cdiv(k, ROWS)):
            rows = tile * ROWS + tl.arange(0, ROWS)[:, None]
            entries = matrix + rows * pitch + columns
            a = tl.load(entries, mask=rows < k, other=0.0)
            a = a - tl.load(v_at + rows) * w - tl.load(w_at + rows) * v
            products += a * tl.load(u_at + rows)
            tl.store(entries, a, mask=rows < k)
            below = rows >= (band + 1) * COLUMNS
            tl.store(partial + band * pitch + rows, tl.sum(a * u, 1)[:, None], mask=below)
        tl.store(partial + band * pitch + across, tl.sum(products, 0))
