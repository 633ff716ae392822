"""Square tiles, each as many vectors as a vector has lanes, and their products."""

from collections.abc import Callable

from numba import types

from spectral_core.kernels.cpu.compiling import step
from spectral_core.kernels.cpu.instructions import INT32, Site, Value, instruction
from spectral_core.kernels.cpu.memory import (
    WIDE,
    Pointer,
    advance,
    as_numbers,
    splat,
    transpose,
    width,
)

# Rows of a product that are summed together: eight registers keep two multiply-add units busy.
ROWS_AT_ONCE = 2 * WIDE


@step
def tile(tiles: Pointer, index: int) -> Pointer:
    return advance(tiles, index * width(as_numbers(tiles)))


@step
def tile_row(matrix: Pointer, i: int) -> Pointer:
    """The i + 1 tiles that row ``i`` of a lower triangle of tiles has."""
    return tile(matrix, i * (i + 1) // 2)


@step
def clear(tiles: Pointer, count: int) -> None:
    for i in range(count * width(as_numbers(tiles))):
        tiles[i] = splat(tiles, 0)


@step
def copy_transposed(target: Pointer, source: Pointer, count: int, factor: float) -> None:
    """Each of ``count`` tiles, transposed and times ``factor``."""
    lanes = width(as_numbers(source))
    for i in range(count):
        for r in range(i * lanes, (i + 1) * lanes):
            target[r] = source[r] * factor
        transpose(tile(target, i))


def _product(transposed: bool) -> Callable[[Pointer, Pointer, Pointer], None]:
    @instruction(lambda target, left, right: types.none)
    def add_rows(site: Site, target: Value, left: Value, right: Value) -> None:
        builder, vector = site.builder, site.arguments[0].dtype
        down, across = (1, vector.lanes) if transposed else (vector.lanes, 1)
        sums = [site.llvm(vector)(None)] * ROWS_AT_ONCE
        for k in range(vector.lanes):
            row = builder.load(builder.gep(right, [INT32(k)]))
            for r in range(ROWS_AT_ONCE):
                number = builder.load(builder.gep(left, [INT32(r * down + k * across)]))
                factor = site.convert(number, vector.dtype, vector)
                sums[r] = site.call("fmuladd.{}", row.type, row, factor, sums[r])
        for r, total in enumerate(sums):
            entry = builder.gep(target, [INT32(r)])
            builder.store(builder.fadd(builder.load(entry), total), entry)

    @step
    def add(target: Pointer, left: Pointer, right: Pointer) -> None:
        numbers = as_numbers(left)
        lanes = width(numbers)
        for r in range(0, lanes, ROWS_AT_ONCE):
            add_rows(advance(target, r), advance(numbers, r if transposed else r * lanes), right)

    return add


# target += left @ right, and target += left^T @ right. Nearly all of a large matrix's time is here.
add_product, add_transposed_product = _product(False), _product(True)
