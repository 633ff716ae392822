"""Square tiles, each as many vectors as a vector has lanes, and their products."""

from collections.abc import Callable

from spectral_core.kernels.cpu.compiling import step
from spectral_core.kernels.cpu.memory import Pointer, advance, as_numbers, splat, transpose, width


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
    @step
    def add(target: Pointer, left: Pointer, right: Pointer) -> None:
        numbers = as_numbers(left)
        lanes = width(numbers)
        down, across = (1, lanes) if transposed else (lanes, 1)
        # Four rows at a time share each load of ``right``, and fill half of AVX2's registers.
        for r in range(0, lanes, 4):
            a = b = c = d = splat(target, 0)
            for k in range(lanes):
                row, column = right[k], advance(numbers, r * down + k * across)
                a, b = a + row * column[0], b + row * column[down]
                c, d = c + row * column[2 * down], d + row * column[3 * down]
            target[r], target[r + 1] = target[r] + a, target[r + 1] + b
            target[r + 2], target[r + 3] = target[r + 2] + c, target[r + 3] + d

    return add


# target += left @ right, and target += left^T @ right. Nearly all of a large matrix's time is here.
add_product, add_transposed_product = _product(False), _product(True)
