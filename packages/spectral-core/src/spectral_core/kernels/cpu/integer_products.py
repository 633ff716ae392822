"""Rounding rows to 16-bit integers, and multiplying matrices of them with AVX2.

One instruction multiplies sixteen such numbers and adds them in pairs. So two neighbours in a
row are handled as one 32-bit word.
"""

import math

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from spectral_core.kernels.cpu.compiling import kernel, step
from spectral_core.kernels.cpu.instructions import INT32, Site, Value, VectorType, instruction
from spectral_core.kernels.cpu.memory import (
    Pointer,
    advance,
    load_unaligned,
    pointer_to,
    splat,
    store_unaligned,
)
from spectral_core.kernels.cpu.vectors import Vector

Floats = NDArray[np.float32]

# Each row is scaled to this length. No entry then exceeds 16 bits, and by the Cauchy-Schwarz
# inequality no sum of products exceeds 32.
LENGTH = 32_700
# A tile of the result fills twelve of AVX2's sixteen registers.
TILE_ROWS, TILE_COLUMNS = 6, 16
# The inputs of one block stay in L2 while all weights pass by.
BLOCK_BYTES = 256 * 1024


@kernel(reorder_sums=True)
def round_rows(rows: Floats, rounded: NDArray[np.int16], scales: Floats) -> None:
    """Fill ``rounded`` and ``scales``, whose product is ``rows`` to rounding."""
    for i in range(len(rows)):
        squares = 0.0
        for j in range(rows.shape[1]):
            squares += np.float64(rows[i, j]) ** 2
        scales[i] = math.sqrt(squares) / LENGTH
        gain = np.float32(1 / scales[i] if scales[i] > 1e-37 else 0)
        for j in range(rows.shape[1]):
            rounded[i, j] = np.int32(np.rint(rows[i, j] * gain))


@kernel()
def multiply(
    inputs: NDArray[np.int32],
    input_scales: Floats,
    panels: NDArray[np.int32],
    scales: Floats,
    bias: Floats,
    out: Floats,
    first: int,
    stop: int,
) -> None:
    """Write the columns of ``out`` that belong to ``panels[first:stop]``.

    ``inputs`` is ``(rows, words)``, and ``panels`` is ``(count, words, TILE_COLUMNS)``.
    """
    (rows, words), columns, like = inputs.shape, out.shape[1], np.float32(0)
    block = max(BLOCK_BYTES // (4 * words * TILE_ROWS), 1) * TILE_ROWS
    for top in range(0, rows, block):
        for panel in range(first, stop):
            weights = pointer_to(panels[panel].ctypes.data, np.int32(0))
            left = panel * TILE_COLUMNS
            scale = load_unaligned(advance(pointer_to(scales.ctypes.data, like), left))
            shift = load_unaligned(advance(pointer_to(bias.ctypes.data, like), left))
            target = advance(pointer_to(out.ctypes.data, like), left)
            for row in range(top, min(top + block, rows), TILE_ROWS):
                sums = _tile(pointer_to(inputs[row].ctypes.data, np.int32(0)), words, weights)
                for k in range(min(TILE_ROWS, rows - row)):
                    result = _as_floats(sums[k]) * input_scales[row + k] * scale + shift
                    store_unaligned(advance(target, (row + k) * columns), result)


@step
def _tile(inputs: Pointer, words: int, weights: Pointer) -> tuple[Vector, ...]:
    """Six rows times one panel. All six are read, so the last row needs five more after it."""
    a = b = c = d = e = f = splat(inputs, 0)
    for k in range(words):
        w = load_unaligned(advance(weights, k * TILE_COLUMNS))
        a = _add_products(a, w, inputs[k])
        b = _add_products(b, w, inputs[k + words])
        c = _add_products(c, w, inputs[k + 2 * words])
        d = _add_products(d, w, inputs[k + 3 * words])
        e = _add_products(e, w, inputs[k + 4 * words])
        f = _add_products(f, w, inputs[k + 5 * words])
    return a, b, c, d, e, f


@instruction(lambda sums, words, word: sums)
def _add_products(site: Site, sums: Value, words: Value, word: Value) -> Value:
    """In each lane, ``sums`` plus the dot product of the two halves of ``words`` and ``word``."""
    builder, halves = site.builder, ir.VectorType(ir.IntType(16), 16)
    repeated = builder.bitcast(site.convert(word, types.int32, VectorType(types.int32, 8)), halves)
    products = [
        site.call(
            "x86.avx2.pmadd.wd",
            ir.VectorType(INT32, 8),
            builder.bitcast(site.shuffle(words, words, list(range(start, start + 8))), halves),
            repeated,
        )
        for start in (0, 8)
    ]
    return builder.add(sums, site.shuffle(products[0], products[1], list(range(16))))


@instruction(lambda integers: VectorType(types.float32, integers.lanes))
def _as_floats(site: Site, integers: Value) -> Value:
    return site.builder.sitofp(integers, site.llvm(site.result))
