"""A matrix's working memory on the GPU: rows of ``pitch`` numbers, a multiple of 16."""

import triton.language as tl

# The tridiagonal form. ``off[k]`` joins rows k - 1 and k.
DIAGONAL, OFF_DIAGONAL = tl.constexpr(0), tl.constexpr(1)
# Single numbers, which one kernel leaves for the next.
FACTS = tl.constexpr(2)
# Vectors that a program computes along one axis of a tile and needs along the other.
FACTORS, V, W = tl.constexpr(3), tl.constexpr(4), tl.constexpr(5)
# From here on the matrix, whose rows end up holding the reflections. Partial sums follow it.
MATRIX = tl.constexpr(6)

# In the row FACTS: the matrix's size; the scale and the shift that turn the tridiagonal form's
# eigenvalues into those wanted; and the least Fiedler value that can be trusted.
SIZE, SCALE, SHIFT, FLOOR = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2), tl.constexpr(3)
