"""The table of int64 words through which threads share out a call's matrices.

It has a header, then a row for each stack of matrices of one size, largest first.
"""

import math

from spectral_core.kernels.cpu.compiling import step
from spectral_core.kernels.cpu.memory import Pointer, advance, claim, pointer_to

# The header: the next matrix to claim, how many were left unsolved, and how many stacks follow.
NEXT, UNSOLVED, STACKS, HEADER = range(4)
# A stack: how many matrices come before it, their size, their strides, and three addresses.
FIRST, SIZE, BETWEEN, STRIDE, SOURCE, VALUES_OUT, VECTORS_OUT, ROW = range(8)


@step
def find(header: Pointer, index: int, like: float) -> tuple[Pointer, int, int, Pointer, Pointer]:
    """Matrix ``index``: where it is, its row stride and size, and where its results go."""
    low, high = 0, header[STACKS]
    while high - low > 1:
        middle = (low + high) >> 1
        if header[HEADER + middle * ROW + FIRST] > index:
            high = middle
        else:
            low = middle
    stack = advance(header, HEADER + low * ROW)
    k, n = index - stack[FIRST], stack[SIZE]
    source = advance(pointer_to(stack[SOURCE], like), k * stack[BETWEEN])
    values = advance(pointer_to(stack[VALUES_OUT], like), k * n)
    return (
        source,
        stack[STRIDE],
        n,
        values,
        advance(pointer_to(stack[VECTORS_OUT], like), k * n * n),
    )


@step
def give_up(header: Pointer, values: Pointer) -> None:
    values[0] = math.nan
    claim(advance(header, UNSOLVED), 1)
