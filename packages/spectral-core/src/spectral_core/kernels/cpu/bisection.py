"""Step three: every eigenvalue of a tridiagonal matrix, by bisection on Sturm's sequence.

Bisection has no branches, so all lanes stay in step, and it cannot fail to converge.
"""

from spectral_core.kernels.cpu.compiling import step
from spectral_core.kernels.cpu.memory import (
    WIDE,
    Pointer,
    as_wide,
    entry_indices,
    splat,
    widen,
    width,
)
from spectral_core.kernels.cpu.vectors import (
    Vector,
    absolute,
    epsilon,
    filled,
    last_eight_sign_changes,
    maximum,
    minimum,
    push_sign,
    rescaling,
    where_less,
)
from spectral_core.kernels.problem import RADIUS, STRIDE


@step
def bisect(diagonal: Pointer, off: Pointer, n: int, sizes: Vector, values: Pointer) -> None:
    """Write the eigenvalues to the entries ``values``, ascending. The inputs are overwritten.

    A lane whose matrix has only ``sizes`` rows gets its eigenvalues first, then padding.
    """
    off[n] = splat(values, 0)
    low = high = diagonal[0]
    for i in range(n):  # Gershgorin's bounds
        reach = absolute(off[i]) + absolute(off[i + 1])
        low, high = minimum(low, diagonal[i] - reach), maximum(high, diagonal[i] + reach)
    centre, unit = (low + high) * 0.5, (high - low) * (0.5 / RADIUS)
    gain = 1 / maximum(unit, 1e-30)
    resolution = RADIUS * epsilon(unit) / 4
    rows = (n + STRIDE - 1) // STRIDE * STRIDE
    for i in range(rows):
        diagonal[i] = where_less(i, sizes, (diagonal[i] - centre) * gain, 1.25 * RADIUS)
        # Never exactly zero, or a probe that hits an eigenvalue would zero the whole sequence.
        coupling = maximum(where_less(i, sizes, absolute(off[i]) * gain, 0), resolution)
        off[i] = coupling * coupling

    zero = filled(widen(unit), 0)
    each = WIDE * width(values)
    for chunk in range((n + each - 1) // each):
        rank = entry_indices(values, zero) + chunk * each
        probe, move = zero, RADIUS / 2
        while move > resolution:
            below, current, previous, signs = zero, zero + 1, zero, zero
            for start in range(0, rows, STRIDE):
                for k in range(STRIDE):
                    shifted, square = widen(diagonal[start + k]) - probe, widen(off[start + k])
                    current, previous = shifted * current - square * previous, current
                    signs = push_sign(signs, current)
                below += last_eight_sign_changes(signs)
                scale = rescaling(maximum(absolute(current), absolute(previous)))
                current, previous = current * scale, previous * scale
            probe += where_less(rank, below, -move, move)
            move /= 2
        as_wide(values)[chunk] = widen(centre) + probe * widen(unit)
