"""The compiled entry points: each thread claims matrices until none is left, and runs the steps.

All take the same arguments. ``table`` and ``memory`` are the addresses of the table of jobs and
of this thread's scratch memory, and ``like`` is a number of the matrices' dtype.
"""

from spectral_core.kernels.cpu.banding import reduce_to_band
from spectral_core.kernels.cpu.bisection import bisect
from spectral_core.kernels.cpu.chasing import band_to_tridiagonal
from spectral_core.kernels.cpu.compiling import kernel, step
from spectral_core.kernels.cpu.eigenvectors import reflect_back, twisted_vectors
from spectral_core.kernels.cpu.householder import tridiagonalize
from spectral_core.kernels.cpu.jobs import find, give_up
from spectral_core.kernels.cpu.layout import (
    DIAGONAL,
    LARGE_MATRIX,
    MATRICES,
    OFF_DIAGONAL,
    ROWS,
    SCALES,
    SIZES,
    VALUES,
    row_start,
    slot,
)
from spectral_core.kernels.cpu.loading import MATRIX, load
from spectral_core.kernels.cpu.memory import (
    FLUSH_DENORMALS,
    WIDE,
    Pointer,
    advance,
    as_array_of,
    as_doubles,
    as_numbers,
    as_vectors,
    as_wide,
    claim,
    narrow,
    pointer_to,
    splat,
    swap_denormal_mode,
    transpose,
    width,
)
from spectral_core.kernels.cpu.vectors import epsilon
from spectral_core.kernels.problem import DOUBLE_GAP, FIEDLER_EPSILONS, SINGLE_GAP


@kernel()
def one_by_one(table: int, jobs: int, problem: int, memory: int, like: float) -> None:
    """For large or few matrices: one at a time, so that it stays in the core's cache."""
    header, scratch = pointer_to(table, table), pointer_to(memory, like)
    mode = swap_denormal_mode(FLUSH_DENORMALS)
    while True:
        index = claim(header, 1)
        if index >= jobs:
            break
        source, stride, n, out, _ = find(header, index, like)
        matrix = as_numbers(slot(scratch, MATRICES, n))
        scale, shift = load(source, stride, n, problem, matrix, n, scratch)
        tridiagonalize(matrix, n, scratch)
        finish(header, out, n, problem, scale, shift, scratch)
    swap_denormal_mode(mode)


@kernel()
def through_a_band(table: int, jobs: int, problem: int, memory: int, like: float) -> None:
    """For matrices that outgrow the cache. They must have at least 64 rows."""
    header, scratch = pointer_to(table, table), pointer_to(memory, like)
    mode = swap_denormal_mode(FLUSH_DENORMALS)
    while True:
        index = claim(header, 1)
        if index >= jobs:
            break
        source, stride, n, out, _ = find(header, index, like)
        matrix = slot(scratch, LARGE_MATRIX, n)
        scale, shift = load(source, stride, n, problem, as_numbers(matrix), n, scratch)
        reduce_to_band(matrix, n, scratch)
        band_to_tridiagonal(matrix, n, scratch)
        finish(header, out, n, problem, scale, shift, scratch)
    swap_denormal_mode(mode)


@kernel()
def side_by_side(table: int, jobs: int, problem: int, memory: int, like: float) -> None:
    """For many small matrices: one in each lane, so that no lane idles on a short row."""
    header, scratch = pointer_to(table, table), pointer_to(memory, like)
    lanes = width(scratch)
    mode = swap_denormal_mode(FLUSH_DENORMALS)
    while True:
        index = claim(header, lanes)
        if index >= jobs:
            break
        n, count = find(header, index, like)[2], lanes if index + lanes < jobs else jobs - index
        sizes, scales = slot(scratch, SIZES, n), as_doubles(slot(scratch, SCALES, n))
        room = row_start((n + lanes - 1) // lanes * lanes, lanes)
        matrices = slot(scratch, MATRICES, n)
        loaded = as_numbers(advance(matrices, room))
        for lane in range(lanes):
            source, stride, size, _, _ = find(header, index + lane % count, like)
            matrix = advance(loaded, lane * (room + lanes))
            scale, shift = load(source, stride, size, problem, matrix, n, scratch)
            scales[lane], scales[lanes + lane] = scale, shift
            as_numbers(sizes)[lane] = size
        interleave(loaded, room + lanes, n, matrices)
        tridiagonalize(matrices, n, scratch)
        values = slot(scratch, VALUES, n)
        bisect(slot(scratch, DIAGONAL, n), slot(scratch, OFF_DIAGONAL, n), n, sizes[0], values)
        for lane in range(count):
            _, _, size, out, _ = find(header, index + lane, like)
            own = advance(as_numbers(values), lane)
            deliver(header, out, size, problem, own, lanes, scales[lane], scales[lanes + lane])
    swap_denormal_mode(mode)


@kernel()
def with_vectors(table: int, jobs: int, problem: int, memory: int, like: float) -> None:
    """Eigenvalues and eigenvectors, one matrix at a time."""
    header, scratch = pointer_to(table, table), pointer_to(memory, like)
    mode = swap_denormal_mode(FLUSH_DENORMALS)
    while True:
        index = claim(header, 1)
        if index >= jobs:
            break
        source, stride, n, out, vectors = find(header, index, like)
        # Before the matrix come two wide arrays of float64, and the tridiagonal's own copy.
        down = as_wide(as_doubles(slot(scratch, MATRICES, n)))
        up = as_wide(as_doubles(slot(scratch, MATRICES + WIDE, n)))
        d, e = as_doubles(slot(scratch, SIZES, n)), as_doubles(slot(scratch, SCALES, n))
        matrix = as_numbers(slot(scratch, MATRICES + 2 * WIDE, n))
        scale, shift = load(source, stride, n, problem, matrix, n, scratch)
        tridiagonalize(matrix, n, scratch)

        diagonal, off = slot(scratch, DIAGONAL, n), slot(scratch, OFF_DIAGONAL, n)
        diagonal64, off64 = as_vectors(as_doubles(diagonal)), as_vectors(as_doubles(off))
        e[n] = 0
        for i in range(n):
            d[i], e[i] = as_numbers(advance(diagonal, i))[0], as_numbers(advance(off, i))[0]
            diagonal64[i], off64[i] = splat(d, d[i]), splat(e, e[i])
        values = as_doubles(slot(scratch, VALUES, n))
        bisect(diagonal64, off64, n, splat(values, n), values)

        share = DOUBLE_GAP if width(matrix) == width(values) else SINGLE_GAP
        solved, gap = scale > 0, share * (abs(values[0]) + abs(values[n - 1]))
        for i in range(n):
            out[i] = values[i] * scale + shift
            solved &= i == 0 or values[i] - values[i - 1] > gap
        if not solved:
            give_up(header, out)
            continue
        each = WIDE * width(values)
        for left in range(0, n, each):
            norms = twisted_vectors(d, e, n, as_wide(values)[left // each], down, up)
            inverse = 1 / norms
            panel = as_array_of(up, narrow(norms, matrix))
            panel[n] = narrow(norms, matrix)
            for i in range(n):
                panel[i] = narrow(down[i] * inverse, matrix)
            reflect_back(matrix, n, panel)
            for i in range(n):
                row, target = as_numbers(advance(panel, i)), advance(vectors, i * n + left)
                for j in range(each if left + each < n else n - left):
                    target[j] = row[j]
    swap_denormal_mode(mode)


@step
def interleave(loaded: Pointer, spacing: int, n: int, matrices: Pointer) -> None:
    """Put matrices that lie ``spacing`` apart side by side."""
    lanes = width(loaded)
    for i in range((n + ROWS - 1) // ROWS * ROWS):
        source, length = advance(loaded, row_start(i, lanes)), (i // ROWS + 1) * ROWS
        target = advance(matrices, row_start(i, ROWS))
        for left in range(0, length, lanes):
            # The last tile runs over into the next row, which is written afterwards.
            for lane in range(lanes):
                target[left + lane] = as_vectors(advance(source, lane * spacing + left))[0]
            transpose(advance(target, left))


@step
def finish(
    header: Pointer,
    out: Pointer,
    n: int,
    problem: int,
    scale: float,
    shift: float,
    scratch: Pointer,
) -> None:
    """Find and deliver the eigenvalues of the one tridiagonal matrix in ``scratch``."""
    values = as_numbers(slot(scratch, VALUES, n))
    bisect(slot(scratch, DIAGONAL, n), slot(scratch, OFF_DIAGONAL, n), n, splat(values, n), values)
    deliver(header, out, n, problem, values, 1, scale, shift)


@step
def deliver(
    header: Pointer,
    out: Pointer,
    n: int,
    problem: int,
    values: Pointer,
    stride: int,
    scale: float,
    shift: float,
) -> None:
    for i in range(n):
        out[i] = values[i * stride] * scale + shift
    solved = scale > 0
    if problem != MATRIX:
        out[0] = 0
        solved &= n > 1 and out[1] > FIEDLER_EPSILONS * epsilon(splat(out, 0)) * out[n - 1]
    if not solved:
        give_up(header, out)
