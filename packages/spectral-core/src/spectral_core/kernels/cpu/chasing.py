"""For large matrices, the second half of step two: from a band to a tridiagonal matrix.

Clearing a row of the band makes a bulge one tile further up. A reflection clears the bulge's last
row and moves it up again, until it leaves the matrix; later rows' sweeps clear the rest of it.
"""

from spectral_core.kernels.cpu.compiling import step
from spectral_core.kernels.cpu.householder import reflection
from spectral_core.kernels.cpu.layout import BAND, DIAGONAL, OFF_DIAGONAL, SPARE_TILES, slot
from spectral_core.kernels.cpu.memory import (
    Pointer,
    advance,
    as_numbers,
    entry_indices,
    load_unaligned,
    row_sums,
    splat,
    store_unaligned,
    width,
)
from spectral_core.kernels.cpu.tiles import clear, tile, tile_row
from spectral_core.kernels.cpu.vectors import Vector, total, where_less


@step
def _entry(band: Pointer, i: int, j: int) -> Pointer:
    """Where entry (i, j) lies.

    A row has two tiles' width left of its diagonal, for the bulge, and one to the right that is
    written but never used. A tile's height of zero rows comes before row 0.
    """
    lanes = width(band)
    return advance(band, (i + lanes + 1) * 3 * lanes + j)


@step
def band_to_tridiagonal(matrix: Pointer, n: int, scratch: Pointer) -> None:
    """From the tiles that `reduce_to_band` left, fill the slots DIAGONAL and OFF_DIAGONAL."""
    band, spare = as_numbers(slot(scratch, BAND, n)), slot(scratch, SPARE_TILES, n)
    lanes = width(band)
    clear(slot(scratch, BAND, n), (3 * lanes + 1) * (n + lanes + 2) // (lanes * lanes) + 1)
    for i in range(n):
        own = i // lanes
        for j in range(own - 1 if own else 0, own + 1):
            store_unaligned(_entry(band, i, j * lanes), tile(tile_row(matrix, own), j)[i % lanes])

    for k in range(n - 1, 1, -1):
        top, row = k - lanes, _entry(band, k, k - lanes)
        u, cleared = _clearing(load_unaligned(row), spare)
        store_unaligned(row, cleared)
        while True:
            _reflect_both_sides(_entry(band, top, top), u, spare)
            if top <= 0:
                break
            u = _move_bulge(_entry(band, top, top - lanes), u, spare)
            top -= lanes

    diagonal, off = slot(scratch, DIAGONAL, n), slot(scratch, OFF_DIAGONAL, n)
    for i in range(n):
        entry = _entry(band, i, i)
        diagonal[i], off[i] = splat(band, entry[0]), splat(band, advance(entry, -1)[0])


@step
def _clearing(row: Vector, spare: Pointer) -> tuple[Vector, Vector]:
    """The u for which I - u u^T clears all of ``row`` but its last entry, and the cleared row."""
    numbers = as_numbers(spare)
    spare[0], end, lane = row, width(numbers) - 1, entry_indices(numbers, row)
    beta, scale = reflection(splat(spare, total(row * row)), splat(spare, numbers[end]))
    cleared = where_less(lane, end, 0, beta)
    return (row - cleared) * scale, cleared


@step
def _move_bulge(corner: Pointer, v: Vector, spare: Pointer) -> Vector:
    """Reflect a square left of the diagonal: its rows by v, then its columns by a new u."""
    lanes, vectors = width(corner), tile(spare, 1)
    stride, v_at, y_at = 3 * lanes, as_numbers(vectors), as_numbers(advance(vectors, 1))
    vectors[0], last = v, advance(corner, (lanes - 1) * stride)
    even = odd = splat(spare, 0)
    for r in range(0, lanes, 2):
        even += load_unaligned(advance(corner, r * stride)) * v_at[r]
        odd += load_unaligned(advance(corner, (r + 1) * stride)) * v_at[r + 1]
    z = even + odd
    u, cleared = _clearing(load_unaligned(last) - z * v_at[lanes - 1], spare)
    for r in range(lanes):
        spare[r] = load_unaligned(advance(corner, r * stride)) * u
    vectors[1] = row_sums(spare) - v * total(z * u)
    for r in range(lanes - 1):
        row = advance(corner, r * stride)
        store_unaligned(row, load_unaligned(row) - z * v_at[r] - u * y_at[r])
    store_unaligned(last, cleared)
    return u


@step
def _reflect_both_sides(corner: Pointer, u: Vector, spare: Pointer) -> None:
    """Reflect a square on the diagonal by u. Only its lower triangle counts."""
    lanes, vectors = width(corner), tile(spare, 1)
    stride, u_at, w_at = 3 * lanes, as_numbers(vectors), as_numbers(advance(vectors, 1))
    vectors[0], lane, p = u, entry_indices(corner, u), splat(spare, 0)
    for r in range(lanes):
        entries = load_unaligned(advance(corner, r * stride))
        p += where_less(lane, r, entries, 0) * u_at[r]
        spare[r] = where_less(lane, r + 1, entries, 0) * u
    p += row_sums(spare)
    vectors[1] = w = p - u * total(p * u) * 0.5
    for r in range(lanes):
        row = advance(corner, r * stride)
        store_unaligned(row, load_unaligned(row) - w * u_at[r] - u * w_at[r])
