"""Step one: check, symmetrise and scale a matrix, forming its Laplacian on the way if asked."""

import math

from spectral_core.kernels.cpu.compiling import step
from spectral_core.kernels.cpu.layout import FACTORS, LOOPS, SUMS, TILE, row_start, slot
from spectral_core.kernels.cpu.memory import (
    Pointer,
    advance,
    as_numbers,
    as_vectors,
    entry_indices,
    load_first,
    splat,
    transpose,
    width,
)
from spectral_core.kernels.cpu.vectors import absolute, largest, maximum, total, where_less
from spectral_core.kernels.problem import LARGEST, SMALLEST, SYMMETRY_TOLERANCE, Problem

MATRIX, COMBINATORIAL, NORMALIZED = map(int, list(Problem)[:3])


@step
def load(
    source: Pointer, stride: int, n: int, problem: int, matrix: Pointer, room: int, scratch: Pointer
) -> tuple[float, float]:
    """Write the ``n`` rows at ``source`` to ``matrix``, padded with zeros to ``room`` rows.

    Returns the scale and the shift that turn its eigenvalues back into those wanted. The scale is
    NaN for a matrix that is not finite, not symmetric, not a graph's weights or of extreme size.
    """
    lanes = width(source)
    zero = splat(source, 0)
    lane = entry_indices(source, zero)
    blocks = (room + lanes - 1) // lanes
    tile, sums = slot(scratch, TILE, room), slot(scratch, SUMS, room)
    factors, loops = slot(scratch, FACTORS, room), as_numbers(slot(scratch, LOOPS, room))
    factor = as_numbers(factors)

    # Sum rows and columns without the diagonal: subtracting it later would cancel a weak edge.
    above = below = zero
    recent = tile
    for b in range(blocks):
        sums[b] = recent[b] = factors[b] = zero
    for i in range(n):
        row = zero
        for b in range(blocks):
            x = load_first(advance(source, i * stride + b * lanes), n - b * lanes)
            above, below = maximum(above, x), maximum(below, zero - x)
            x = where_less(absolute(lane - (i - b * lanes)), 1, zero, x)
            recent[b] += x
            row += x
        factor[i] = total(row)
        if i % 32 == 31 or i == n - 1:  # In two stages, or equal weights would pile up rounding.
            for b in range(blocks):
                sums[b], recent[b] = sums[b] + recent[b], zero

    # Entry (i, j) will be factor[i] * factor[j] * weight, and entry (i, i) loops[i].
    peak = float(largest(maximum(above, below))) if problem == MATRIX else 0.0
    shift = 0.0
    sound = problem == MATRIX or largest(below) == 0
    for i in range(n):
        own, others = source[i * stride + i], (factor[i] + as_numbers(sums)[i]) * 0.5
        sound &= abs(own) + abs(others) < LARGEST
        degree = 1.0
        if problem > COMBINATORIAL:
            degree = others + own if problem == NORMALIZED else others
            sound &= degree > SMALLEST
        factor[i] = 1 / math.sqrt(degree)
        loops[i] = own if problem == MATRIX else others / degree
        peak = loops[i] if loops[i] > peak else peak
        shift += loops[i]

    gain = splat(source, (0.5 if problem == MATRIX else -0.5) / peak)
    skew = zero
    for a in range(blocks):
        top = a * lanes
        first = advance(as_vectors(matrix), row_start(top, lanes) // lanes)
        for b in range(a + 1):
            left = b * lanes
            for r in range(lanes):
                count = n - top if left + r < n else 0
                tile[r] = load_first(advance(source, (left + r) * stride + top), count)
            transpose(tile)
            for r in range(lanes):
                count = n - left if top + r < n else 0
                x = load_first(advance(source, (top + r) * stride + left), count)
                skew = maximum(skew, absolute(x - tile[r]))
                first[r * (a + 1) + b] = (x + tile[r]) * factors[b] * factor[top + r] * gain
    # A Laplacian's diagonal is nearly constant, and small updates to a large number get lost.
    shift /= n
    for i in range(n):
        matrix[row_start(i, lanes) + i] = (loops[i] - shift) / peak

    sound &= problem != MATRIX or largest(skew) <= SYMMETRY_TOLERANCE * peak
    return peak if sound and SMALLEST < peak < LARGEST else math.nan, shift
