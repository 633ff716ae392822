"""What a kernel is asked to solve, and the limits that the CPU and GPU kernels share."""

from enum import IntEnum


class Problem(IntEnum):
    """The matrix itself, or a Laplacian of the graph whose weights it holds."""

    MATRIX = 0
    COMBINATORIAL = 1
    NORMALIZED = 2
    NORMALIZED_WITHOUT_LOOPS = 3


# A kernel hands a matrix back unsolved if it is outside any of the next four limits.

# Its largest entry, and each degree. In this range denormals do not matter and no sum overflows.
SMALLEST, LARGEST = 1e-30, 1e30

# Mirrored entries may differ by this share of the largest entry. It is the square root of
# float32's epsilon: far above rounding, far below a matrix that was never meant to be symmetric.
SYMMETRY_TOLERANCE = 3.5e-4

# A Fiedler value under this many epsilons of the largest eigenvalue has fewer than two good
# digits, and cannot be told from that of a graph in pieces.
FIEDLER_EPSILONS = 200

# Eigenvalues closer than this share of the largest would get vectors that are not orthogonal
# to float32's precision, or near enough for `polish` to reach float64's.
SINGLE_GAP, DOUBLE_GAP = 3e-10, 3e-8

# Bisection maps the spectrum onto [-RADIUS, RADIUS]. There, one step of Sturm's recurrence scales
# it by 2^-11 to 2^15.5, so STRIDE steps stay inside float32 and need no division.
RADIUS = 2.0**14
STRIDE = 8
