"""Step two: reduce a symmetric matrix to a tridiagonal one with the same eigenvalues."""

from spectral_core.kernels.cpu.compiling import step
from spectral_core.kernels.cpu.layout import (
    DIAGONAL,
    OFF_DIAGONAL,
    REFLECTION,
    ROWS,
    block_size,
    row_start,
    slot,
)
from spectral_core.kernels.cpu.memory import (
    Pointer,
    advance,
    as_array_of,
    as_vectors,
    entry_indices,
    splat,
    sum_entries,
    width,
)
from spectral_core.kernels.cpu.vectors import Vector, copysign, epsilon, sqrt, where_less


@step
def tridiagonalize(matrix: Pointer, n: int, scratch: Pointer) -> None:
    """Fill the slots DIAGONAL and OFF_DIAGONAL, where ``off[k]`` joins rows k - 1 and k.

    From the last row up, the reflection I - u u^T clears row k, and u is left in its place.
    That changes the rest by -(u w^T + w u^T), with p = A u and w = p - (p . u) u / 2. Each
    change waits for the pass that forms the next p, so the matrix is read once a step.
    """
    diagonal, off = slot(scratch, DIAGONAL, n), slot(scratch, OFF_DIAGONAL, n)
    u, p = slot(scratch, REFLECTION, n), slot(scratch, REFLECTION + 1, n)
    v, w = slot(scratch, REFLECTION + 2, n), slot(scratch, REFLECTION + 3, n)  # the waiting u, w
    v_at, w_at = as_array_of(v, matrix[0]), as_array_of(w, matrix[0])
    each, block, zero = width(matrix), block_size(matrix), splat(matrix, 0)
    for j in range((n + block) // each):
        v[j] = w[j] = zero

    for k in range(n - 1, -1, -1):
        pivot = advance(matrix, row_start(k, block))
        row, length = as_vectors(pivot), (k // block + 1) * block // each
        v_k, w_k = v_at[k], w_at[k]
        index, squares = entry_indices(matrix, zero), zero
        for j in range(length):
            row[j] = x = row[j] - v_k * w[j] - w_k * v[j]
            squares += where_less(index, k, x * x, zero)
            v[j], w[j] = where_less(index, k, v[j], zero), where_less(index, k, w[j], zero)
            index += each
        diagonal[k] = splat(matrix, pivot[k])
        last = splat(matrix, pivot[k - 1]) if k else zero
        squares = splat(matrix, sum_entries(matrix, squares))
        beta, scale = reflection(squares, last)
        off[k] = beta
        index = entry_indices(matrix, zero)
        for j in range(length):
            x = where_less(index, k - 1, row[j], where_less(index, k, last - beta, zero))
            row[j] = u[j] = x * scale
            p[j] = zero
            index += each

        update_and_multiply(matrix, k, u, p, v, w)

        dot = zero
        for j in range(length):
            dot += p[j] * u[j]
        half = splat(matrix, sum_entries(matrix, dot)) * 0.5
        for j in range(length):
            v[j], w[j] = u[j], p[j] - half * u[j]


@step
def reflection(squares: Vector, last: Vector) -> tuple[Vector, Vector]:
    """For a row x with this sum of squares and last entry: beta, and the scale of x - beta e.

    Scaled, that is the u for which I - u u^T turns x into beta e, where e marks the last entry.
    """
    # Next to a largest entry of 1, a row whose squares sum to less is already zero. It is far
    # enough above underflow that a square which is lost cannot spoil the length of u.
    negligible = epsilon(last) * epsilon(last) * epsilon(last)
    beta = 0 - copysign(sqrt(squares), last)
    return beta, where_less(squares, negligible, 0, 1 / sqrt(squares - last * beta))


@step
def update_and_multiply(
    matrix: Pointer, rows: int, u: Pointer, p: Pointer, v: Pointer, w: Pointer
) -> None:
    """A -= v w^T + w v^T, then p += A u, on the first ``rows`` rows. Nearly all time is here."""
    each, block = width(matrix), block_size(matrix)
    u_at, p_at = as_array_of(u, matrix[0]), as_array_of(p, matrix[0])
    v_at, w_at = as_array_of(v, matrix[0]), as_array_of(w, matrix[0])
    for i in range(0, rows, ROWS):
        below = i // block * block // each
        length = below + block // each
        a = as_vectors(advance(matrix, row_start(i, block)))
        b, c, d = advance(a, length), advance(a, 2 * length), advance(a, 3 * length)
        ua, ub, uc, ud = u_at[i], u_at[i + 1], u_at[i + 2], u_at[i + 3]
        va, vb, vc, vd = v_at[i], v_at[i + 1], v_at[i + 2], v_at[i + 3]
        wa, wb, wc, wd = w_at[i], w_at[i + 1], w_at[i + 2], w_at[i + 3]
        pa = pb = pc = pd = zero = splat(matrix, 0)
        for j in range(length):
            vj, wj = v[j], w[j]
            # An entry below the diagonal blocks also stands for its mirror image.
            uj = u[j] if j < below else zero
            a[j] = xa = a[j] - va * wj - wa * vj
            b[j] = xb = b[j] - vb * wj - wb * vj
            c[j] = xc = c[j] - vc * wj - wc * vj
            d[j] = xd = d[j] - vd * wj - wd * vj
            p[j] += xa * ua + xb * ub + xc * uc + xd * ud
            pa, pb, pc, pd = pa + xa * uj, pb + xb * uj, pc + xc * uj, pd + xd * uj
        p_at[i] += sum_entries(matrix, pa)
        p_at[i + 1] += sum_entries(matrix, pb)
        p_at[i + 2] += sum_entries(matrix, pc)
        p_at[i + 3] += sum_entries(matrix, pd)
