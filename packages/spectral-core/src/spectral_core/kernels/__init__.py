"""The eigensolvers proper, and the one function that picks among them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from typing import Literal

import torch

from spectral_core.kernels.cuda.trial import has_failed

Kernel = Literal["torch", "side_by_side", "one_by_one", "through_a_band", "with_vectors", "triton"]

# Tuned with tools/benchmark on two Zen 5 cores (AVX-512, 1 MB of L2 each).
SIDE_BY_SIDE_ROWS = 128
# Larger matrices need more of their kind before filling the lanes pays.
SIDE_BY_SIDE_ROWS_PER_MATRIX = 4
# Past this size a matrix outgrows L2.
ONE_BY_ONE_ROWS = 512
CPU_ROWS_WITH_VECTORS = 2048
# Rounding in float32's long sums reaches 6e-6 at this size and 1.1e-5 at 8,192, on equal weights.
CPU_ROWS = 6144
# Below this many entries in all, LAPACK is the faster, and nobody should wait for a compiler.
CPU_ENTRIES = 256
# One GPU program walks a whole matrix, so a few large ones would leave the device idle. For each
# block size, this is the fewest matrices at which Triton beats torch on an H100.
GPU_FEWEST = {256: 1, 512: 2, 1024: 5, 2048: 14}
GPU_ROWS_WITH_VECTORS = 512
# torch solves this many entries in about a tenth of a second. Compiling a kernel takes seconds,
# and loading it from the cache a third of one.
ONE_OFF_ENTRIES = 4_000_000

# Matrices between two of these sizes can share a call.
SIZE_LIMITS = sorted({0, SIDE_BY_SIDE_ROWS, ONE_BY_ONE_ROWS, CPU_ROWS_WITH_VECTORS, CPU_ROWS})

_one_off = ContextVar("one_off", default=False)


@contextmanager
def one_off() -> Iterator[None]:
    """For a program that solves little and ends: small jobs go to torch, and compile nothing.

    >>> with one_off():
    ...     kernel_name("cpu", 32, 144), kernel_name("cpu", 512, 144)
    ('torch', 'one_by_one')
    """
    token = _one_off.set(True)
    try:
        yield
    finally:
        _one_off.reset(token)


def kernel_name(
    device: torch.device | str, size: int, count: int, *, vectors: bool = False
) -> Kernel:
    """The kernel that a batch gets.

    Args:
        device: Where the matrices are.
        size: The rows of each.
        count: How many there are.
        vectors: Whether eigenvectors are wanted too.

    Returns:
        The kernel's name. It is ``torch`` on a GPU where Triton's kernels have been found to fail.

    >>> kernel_name("cpu", 32, 144)
    'side_by_side'
    """
    if _one_off.get() and count * size * size < ONE_OFF_ENTRIES:
        return "torch"
    if (device := torch.device(device)).type == "cuda":
        fits = size > 0 and count >= GPU_FEWEST.get(max(256, block_size(size)), torch.inf)
        fits &= not vectors or size <= GPU_ROWS_WITH_VECTORS
        return "triton" if fits and _has_triton() and not has_failed(device) else "torch"
    if size > CPU_ROWS or count * size * size < CPU_ENTRIES:
        return "torch"
    if vectors:
        return "with_vectors" if size <= CPU_ROWS_WITH_VECTORS else "torch"
    if size > ONE_BY_ONE_ROWS:
        return "through_a_band"
    many_small = size <= SIDE_BY_SIDE_ROWS and size <= SIDE_BY_SIDE_ROWS_PER_MATRIX * count
    return "side_by_side" if many_small else "one_by_one"


def block_size(rows: int) -> int:
    """The power of two for which a GPU kernel is compiled, to solve matrices of ``rows`` rows."""
    return max(16, 1 << (rows - 1).bit_length())


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None
