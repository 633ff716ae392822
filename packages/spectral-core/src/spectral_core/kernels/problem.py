"""What a kernel is asked to solve, and when it must hand a matrix back unsolved."""

from enum import IntEnum


class Problem(IntEnum):
    """The matrix itself, or a Laplacian of the graph whose weights it holds."""

    MATRIX = 0
    COMBINATORIAL = 1
    NORMALIZED = 2
    NORMALIZED_WITHOUT_LOOPS = 3


# Mirrored entries may differ by this share of the largest entry. It is the square root of
# float32's epsilon: far above rounding, far below a matrix that was never meant to be symmetric.
SYMMETRY_TOLERANCE = 3.5e-4

# A Fiedler value under this many epsilons of the largest eigenvalue has fewer than two good
# digits, and cannot be told from that of a graph in pieces.
FIEDLER_EPSILONS = 200
