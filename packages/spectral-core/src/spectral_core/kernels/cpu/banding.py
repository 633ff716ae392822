"""For large matrices, the first half of step two: reduce to a band one tile wide.

`householder.tridiagonalize` reads the whole matrix for each row that it clears, and so waits on
memory once the matrix outgrows the cache. Here one pass clears a whole row of tiles, and the work
is products of tiles. This is the first stage of Bischof, Lang and Sun's successive band reduction.
"""

from spectral_core.kernels.cpu.compiling import step
from spectral_core.kernels.cpu.householder import reflection
from spectral_core.kernels.cpu.layout import PANELS, SPARE_TILES, slot
from spectral_core.kernels.cpu.memory import (
    Pointer,
    advance,
    as_numbers,
    entry_indices,
    splat,
    width,
)
from spectral_core.kernels.cpu.tiles import (
    add_product,
    add_transposed_product,
    clear,
    copy_transposed,
    tile,
    tile_row,
)
from spectral_core.kernels.cpu.vectors import Vector, where_less


@step
def reduce_to_band(matrix: Pointer, n: int, scratch: Pointer) -> None:
    """Leave the band in the tiles on the diagonal and just below. ``matrix`` is as `load` left it.

    From the last row of tiles up, I - X U^T clears a row. That changes the rest by
    -(U W^T + W U^T), with Y = A X and W = Y - U X^T Y / 2. Each change waits for the pass that
    forms the next Y, so the matrix is read once for each row of tiles.
    """
    lanes = width(as_numbers(matrix))
    count, spare = (n + lanes - 1) // lanes, slot(scratch, SPARE_TILES, n)
    u, x, y = slot(scratch, PANELS, n), slot(scratch, PANELS + 1, n), slot(scratch, PANELS + 2, n)
    # The waiting U and W, and their tiles transposed and negated.
    v, w = slot(scratch, PANELS + 3, n), slot(scratch, PANELS + 4, n)
    v_across, w_across = slot(scratch, PANELS + 5, n), slot(scratch, PANELS + 6, n)
    for i in range(count):
        _gather_tiles(tile_row(matrix, i), i + 1, u)

    for k in range(count - 1, -1, -1):
        waiting, last = k < count - 1, tile_row(matrix, k)
        for j in range(k + 1 if waiting else 0):
            add_product(tile(last, j), tile(v, k), tile(w_across, j))
            add_product(tile(last, j), tile(w, k), tile(v_across, j))
        if k == 0:
            break
        copy_transposed(u, last, k, 1.0)
        _factor_panel(u, k, tile(last, k - 1), x, spare)

        clear(y, k)
        for i in range(k):
            for j in range(i + 1):
                a = tile(tile_row(matrix, i), j)
                if waiting:
                    add_product(a, tile(v, i), tile(w_across, j))
                    add_product(a, tile(w, i), tile(v_across, j))
                add_product(tile(y, i), a, tile(x, j))
                if j < i:  # A tile below the diagonal also stands for its mirror image.
                    add_transposed_product(tile(y, j), a, tile(x, i))

        clear(spare, 1)
        for i in range(k):
            add_transposed_product(spare, tile(x, i), tile(y, i))
        copy_transposed(tile(spare, 1), spare, 1, -0.5)
        for i in range(k):
            add_product(tile(y, i), tile(u, i), tile(spare, 1))
        u, v, y, w = v, u, w, y
        copy_transposed(v_across, v, k, -1.0)
        copy_transposed(w_across, w, k, -1.0)


@step
def _gather_tiles(rows: Pointer, count: int, spare: Pointer) -> None:
    """Rearrange rows of ``count`` vectors so that each tile lies in one piece."""
    lanes = width(as_numbers(rows))
    for i in range(lanes * count):
        spare[i] = rows[i]
    for j in range(count):
        for r in range(lanes):
            rows[j * lanes + r] = spare[r * count + j]


@step
def _factor_panel(panel: Pointer, count: int, kept: Pointer, x: Pointer, spare: Pointer) -> None:
    """Clear the rows that ``panel`` holds, one in each lane, up to a triangle in their last tile.

    The triangle goes to ``kept``, the reflections U replace ``panel``, and ``x`` gets the X for
    which I - X U^T is their product.
    """
    numbers, zero = as_numbers(panel), splat(panel, 0)
    lanes, lane = width(numbers), entry_indices(numbers, zero)
    triangle, mixing, dots = spare, tile(spare, 1), tile(spare, 2)
    for r in range(lanes - 1, -1, -1):
        pivot, own = (count - 1) * lanes + r, advance(numbers, r)
        dots[0] = _dots_with_lane(panel, own, pivot + 1)
        last = splat(panel, own[pivot * lanes])
        beta, scale = reflection(splat(panel, as_numbers(dots)[r]), last)
        # Now the dots with u. Lanes before r hold rows to clear, and later ones reflections.
        dots[0] = (dots[0] - beta * panel[pivot]) * scale
        change = _by_lane(lane, r, zero - scale * dots[0], scale, zero)
        others = _by_lane(lane, r, zero + 1, zero, zero + 1)
        panel[pivot] -= _by_lane(lane, r, zero, beta, zero)
        for i in range(pivot + 1):
            panel[i] = panel[i] * others + change * own[i * lanes]
        triangle[r] = _by_lane(lane, r, panel[pivot], beta, zero)
        panel[pivot] = where_less(lane, r, zero, panel[pivot])

        column = 1 - others
        for earlier in range(r + 1, lanes):
            column -= mixing[earlier] * as_numbers(dots)[earlier]
        mixing[r] = column
    copy_transposed(kept, triangle, 1, 1.0)
    copy_transposed(mixing, mixing, 1, 1.0)
    clear(x, count)
    for i in range(count):
        add_product(tile(x, i), tile(panel, i), mixing)


@step
def _by_lane(lane: Vector, r: int, before: Vector, at: Vector, after: Vector) -> Vector:
    return where_less(lane, r, before, where_less(r, lane, after, at))


@step
def _dots_with_lane(panel: Pointer, own: Pointer, length: int) -> Vector:
    """Each lane's dot product with the lane at ``own``. Kahan's sum, or equal terms would drift."""
    lanes = width(own)
    result = lost = splat(panel, 0)
    for start in range(0, length, lanes):
        part = lost
        for i in range(start, start + lanes if start + lanes < length else length):
            part += panel[i] * own[i * lanes]
        before, result = result, result + part
        lost = part - (result - before)
    return result
