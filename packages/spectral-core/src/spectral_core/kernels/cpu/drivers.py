"""The compiled entry points: each thread claims matrices until none is left, and runs the steps.

All take the same arguments. ``table`` is the address of int64 words: the next job to claim, how
many were left unsolved, then the jobs, largest first. ``like`` is a number of the matrices' dtype.
An unsolved matrix gets NaN for its first eigenvalue.
"""

import math

from spectral_core.kernels.cpu.bisection import bisect
from spectral_core.kernels.cpu.compiling import kernel, step
from spectral_core.kernels.cpu.eigenvectors import reflect_back, twisted_vectors
from spectral_core.kernels.cpu.householder import tridiagonalize
from spectral_core.kernels.cpu.layout import (
    DIAGONAL,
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
    pointer_to,
    splat,
    swap_denormal_mode,
    to_single,
    transpose,
    width,
)
from spectral_core.kernels.cpu.vectors import epsilon
from spectral_core.kernels.problem import FIEDLER_EPSILONS

NEXT, UNSOLVED, HEADER = 0, 1, 2
SOURCE, VALUES_OUT, VECTORS_OUT, STRIDE, SIZE, JOB = range(6)

# Eigenvalues closer than this share of the largest would get vectors that are not orthogonal.
SMALLEST_GAP = 3e-10


@kernel()
def one_by_one(table: int, jobs: int, problem: int, memory: int, like: float) -> None:
    """For large or few matrices: one at a time, so that it stays in the core's cache."""
    header, scratch = pointer_to(table, table), pointer_to(memory, like)
    mode = swap_denormal_mode(FLUSH_DENORMALS)
    while True:
        index = claim(header, 1)
        if index >= jobs:
            break
        job = advance(header, HEADER + index * JOB)
        n = job[SIZE]
        matrix, values = (
            as_numbers(slot(scratch, MATRICES, n)),
            as_numbers(slot(scratch, VALUES, n)),
        )
        source = pointer_to(job[SOURCE], like)
        scale, shift = load(source, job[STRIDE], n, problem, matrix, n, scratch)
        tridiagonalize(matrix, n, scratch)
        diagonal, off = slot(scratch, DIAGONAL, n), slot(scratch, OFF_DIAGONAL, n)
        bisect(diagonal, off, n, splat(values, n), values)
        deliver(header, job, problem, values, 1, scale, shift)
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
        first = advance(header, HEADER + index * JOB)
        n, count = first[SIZE], lanes if index + lanes < jobs else jobs - index
        sizes, scales = slot(scratch, SIZES, n), as_doubles(slot(scratch, SCALES, n))
        room = row_start((n + lanes - 1) // lanes * lanes, lanes)
        matrices = slot(scratch, MATRICES, n)
        loaded = as_numbers(advance(matrices, room))
        for lane in range(lanes):
            job = advance(first, (lane if lane < count else 0) * JOB)
            source, matrix = pointer_to(job[SOURCE], like), advance(loaded, lane * (room + lanes))
            scale, shift = load(source, job[STRIDE], job[SIZE], problem, matrix, n, scratch)
            scales[lane], scales[lanes + lane] = scale, shift
            as_numbers(sizes)[lane] = job[SIZE]
        interleave(loaded, room + lanes, n, matrices)
        tridiagonalize(matrices, n, scratch)
        values = slot(scratch, VALUES, n)
        bisect(slot(scratch, DIAGONAL, n), slot(scratch, OFF_DIAGONAL, n), n, sizes[0], values)
        for lane in range(count):
            job = advance(first, lane * JOB)
            own = advance(as_numbers(values), lane)
            deliver(header, job, problem, own, lanes, scales[lane], scales[lanes + lane])
    swap_denormal_mode(mode)


@kernel()
def with_vectors(table: int, jobs: int, problem: int, memory: int, like: float) -> None:
    """Eigenvalues and eigenvectors of float32 matrices, one at a time."""
    header, scratch = pointer_to(table, table), pointer_to(memory, like)
    mode = swap_denormal_mode(FLUSH_DENORMALS)
    while True:
        index = claim(header, 1)
        if index >= jobs:
            break
        job = advance(header, HEADER + index * JOB)
        n = job[SIZE]
        # Before the matrix come two wide arrays of float64, and the tridiagonal's own copy.
        down = as_wide(as_doubles(slot(scratch, MATRICES, n)))
        up = as_wide(as_doubles(slot(scratch, MATRICES + WIDE, n)))
        d, e = as_doubles(slot(scratch, SIZES, n)), as_doubles(slot(scratch, SCALES, n))
        matrix = as_numbers(slot(scratch, MATRICES + 2 * WIDE, n))
        source = pointer_to(job[SOURCE], like)
        scale, shift = load(source, job[STRIDE], n, problem, matrix, n, scratch)
        tridiagonalize(matrix, n, scratch)

        diagonal, off = slot(scratch, DIAGONAL, n), slot(scratch, OFF_DIAGONAL, n)
        diagonal64, off64 = as_vectors(as_doubles(diagonal)), as_vectors(as_doubles(off))
        e[n] = 0
        for i in range(n):
            d[i], e[i] = as_numbers(advance(diagonal, i))[0], as_numbers(advance(off, i))[0]
            diagonal64[i], off64[i] = splat(d, d[i]), splat(e, e[i])
        values = as_doubles(slot(scratch, VALUES, n))
        bisect(diagonal64, off64, n, splat(values, n), values)

        out, vectors = pointer_to(job[VALUES_OUT], like), pointer_to(job[VECTORS_OUT], like)
        solved, gap = scale > 0, SMALLEST_GAP * (abs(values[0]) + abs(values[n - 1]))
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
            panel = as_array_of(up, to_single(norms))
            panel[n] = to_single(norms)
            for i in range(n):
                panel[i] = to_single(down[i] * inverse)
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
def deliver(
    header: Pointer,
    job: Pointer,
    problem: int,
    values: Pointer,
    stride: int,
    scale: float,
    shift: float,
) -> None:
    n, out = job[SIZE], pointer_to(job[VALUES_OUT], values[0])
    for i in range(n):
        out[i] = values[i * stride] * scale + shift
    solved = scale > 0
    if problem != MATRIX:
        out[0] = 0
        solved &= n > 1 and out[1] > FIEDLER_EPSILONS * epsilon(splat(out, 0)) * out[n - 1]
    if not solved:
        give_up(header, out)


@step
def give_up(header: Pointer, out: Pointer) -> None:
    out[0] = math.nan
    claim(advance(header, UNSOLVED), 1)
