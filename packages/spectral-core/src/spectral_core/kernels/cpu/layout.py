"""Where things lie in a thread's scratch memory.

A matrix is kept as its lower triangle, with the square blocks along the diagonal whole, so that
every row is a whole number of vectors and no loop needs a mask.
"""

from spectral_core.kernels.cpu.compiling import step
from spectral_core.kernels.cpu.memory import Pointer, advance, as_vectors, width

# Rows that the reduction updates together, to share the loads of its vectors.
ROWS = 4


@step
def block_size(entries: Pointer) -> int:
    return ROWS if width(entries) < ROWS else int(width(entries))


@step
def row_start(i: int, block: int) -> int:
    """How many entries lie before row ``i``."""
    blocks = i // block
    return (blocks + 1) * block * (i - blocks * block // 2)


@step
def slot(scratch: Pointer, index: int, n: int) -> Pointer:
    """The ``index``-th array of at least ``n`` vectors, rounded up to 16, aligned for wide ones."""
    return advance(as_vectors(scratch), index * ((n | 15) + 5))


# The slots, by use. The matrices follow the last one.
TILE, SUMS, FACTORS, LOOPS = 0, 1, 2, 3  # while a matrix is loaded
REFLECTION = 0  # four slots, while it is reduced
DIAGONAL, OFF_DIAGONAL, VALUES, SIZES, SCALES, MATRICES = 4, 5, 6, 7, 8, 9
# A large matrix is reduced with seven slots, one and four, and so starts later.
PANELS, SPARE_TILES, BAND, LARGE_MATRIX = 0, 7, 8, 12
