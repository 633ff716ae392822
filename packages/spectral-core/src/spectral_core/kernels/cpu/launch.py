"""Hands tensors to the compiled drivers, where they lie: nothing is stacked or copied."""

from array import array
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from spectral_core.kernels.cpu import drivers
from spectral_core.kernels.cpu.jobs import UNSOLVED
from spectral_core.kernels.cpu.layout import LARGE_MATRIX, MATRICES
from spectral_core.kernels.cpu.memory import VECTOR_BYTES, WIDE
from spectral_core.kernels.cpu.threads import run_together
from spectral_core.kernels.polishing import polish
from spectral_core.kernels.problem import Problem

# Waking a thread pays from about this much work, where a matrix of n rows is n^2 (n + 200).
WORK_FOR_A_THREAD = 16_000_000
ALIGNMENT = WIDE * VECTOR_BYTES
LIKE = {4: np.float32(0), 8: 0.0}


def solve(
    name: str, batches: Sequence[Tensor], problem: Problem
) -> tuple[list[Tensor], list[Tensor], bool]:
    """Eigenvalues, eigenvectors if that driver finds them, and whether all were solved."""
    driver: Callable[..., None] = getattr(drivers, name)
    values, vectors, stacks, copies = [], [], [], []
    for batch in batches:
        shape = batch.shape
        n = shape[-1]
        values.append(out := batch.new_empty(*shape[:-1]))
        if name == "with_vectors":
            vectors.append(batch.new_empty(*shape))
        between, stride = n * n, n
        if not batch.is_contiguous():
            batch = (batch if batch.stride(-1) == 1 else batch.contiguous()).reshape(-1, n, n)
            copies.append(batch)  # It may be one, and must outlive the use of its address.
            between, stride, _ = batch.stride()
        addresses = batch.data_ptr(), out.data_ptr(), vectors[-1].data_ptr() if vectors else 0
        stacks.append((n, out.numel() // n, between, stride, *addresses))
    stacks.sort(key=lambda stack: -stack[0])

    table, jobs, work = array("q", (0, 0, len(stacks))), 0, 0
    for n, count, *place in stacks:
        table.fromlist([jobs, n, *place])
        jobs, work = jobs + count, work + count * n * n * (n + 200)
    item = batches[0].element_size()
    together = VECTOR_BYTES // item if name == "side_by_side" else 1
    threads = min(torch.get_num_threads(), -(-jobs // together), 1 + work // WORK_FOR_A_THREAD)
    size = _scratch_bytes(stacks[0][0], item, together)
    scratch = batches[0].new_empty((threads * size + ALIGNMENT) // item)
    start, address = -(-scratch.data_ptr() // ALIGNMENT) * ALIGNMENT, table.buffer_info()[0]
    run_together(
        lambda turn: driver(address, jobs, int(problem), start + turn * size, LIKE[item]), threads
    )
    if batches[0].dtype is torch.float64:
        vectors = list(map(polish, vectors))
    return values, vectors, not table[UNSOLVED]


def _scratch_bytes(n: int, item: int, together: int) -> int:
    rows = (n | 15) + 5
    slots = max(MATRICES + 2 * WIDE, LARGE_MATRIX) * rows * VECTOR_BYTES
    # Matrices that go side by side are held twice: as loaded, and interleaved.
    triangles = rows * (rows + 16) // 2 * item * (1 if together == 1 else 2 * together)
    return -(-(slots + triangles) // ALIGNMENT) * ALIGNMENT
