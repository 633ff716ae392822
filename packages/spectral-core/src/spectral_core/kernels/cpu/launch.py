"""Hands tensors to the compiled drivers, where they lie: nothing is stacked or copied."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from spectral_core.kernels.cpu import drivers
from spectral_core.kernels.cpu.layout import MATRICES
from spectral_core.kernels.cpu.memory import VECTOR_BYTES, WIDE
from spectral_core.kernels.cpu.threads import run_together
from spectral_core.kernels.problem import Problem

# Waking a thread pays from about this many n^2 (n + 200), the cost of a matrix of n rows.
WORK_FOR_A_THREAD = 4_000_000


def solve(
    name: str, batches: Sequence[Tensor], problem: Problem
) -> tuple[list[Tensor], list[Tensor], bool]:
    """Eigenvalues, eigenvectors if that driver finds them, and whether all were solved."""
    driver: Callable[..., None] = getattr(drivers, name)
    dtype = batches[0].dtype
    item = dtype.itemsize
    values, vectors, stacks, rows = [], [], [], []
    for batch in batches:
        shape = batch.shape
        n = shape[-1]
        stack = (batch if batch.stride(-1) == 1 else batch.contiguous()).reshape(-1, n, n)
        stacks.append(stack)  # Keeps a copy alive while its address is in use.
        values.append(batch.new_empty(shape[:-1]))
        if driver is drivers.with_vectors:
            vectors.append(batch.new_empty(shape))
        between, stride, _ = stack.stride()
        outputs = values[-1].data_ptr(), (vectors or values)[-1].data_ptr()
        job = (stack.data_ptr(), *outputs, stride, n)
        rows.append((n, math.prod(shape[:-2]), *job, between * item, n * item, n * n * item, 0, 0))
    rows.sort(key=lambda row: -row[0])

    table, jobs = _job_table(rows)
    work = sum(count * n * n * (n + 200) for n, count, *_ in rows)
    together = VECTOR_BYTES // item if driver is drivers.side_by_side else 1
    threads = min(torch.get_num_threads(), -(-jobs // together), 1 + work // WORK_FOR_A_THREAD)
    size = _scratch_bytes(rows[0][0], item, together)
    scratch = np.empty(threads * size + ALIGNMENT, np.uint8)
    start = -(-scratch.ctypes.data // ALIGNMENT) * ALIGNMENT
    address, like = table.ctypes.data, np.float32(0) if item == 4 else 0.0
    run_together(
        lambda turn: driver(address, jobs, int(problem), start + turn * size, like), threads
    )
    return values, vectors, not table[drivers.UNSOLVED]


def _job_table(rows: Sequence[tuple[int, ...]]) -> tuple[np.ndarray, int]:
    """One job a matrix, from rows of: size, count, the first job, the step to the next."""
    stacks = np.array(rows, np.int64)
    counts = stacks[:, 1]
    each = stacks.repeat(counts, axis=0)
    within = np.arange(len(each)) - (counts.cumsum() - counts).repeat(counts)
    table = np.zeros(drivers.HEADER + len(each) * drivers.JOB, np.int64)
    first, steps = each[:, 2 : 2 + drivers.JOB], each[:, 2 + drivers.JOB :]
    table[drivers.HEADER :] = (first + steps * within[:, None]).ravel()
    return table, len(each)


ALIGNMENT = WIDE * VECTOR_BYTES


def _scratch_bytes(n: int, item: int, together: int) -> int:
    rows = (n | 15) + 5
    slots = (MATRICES + 2 * WIDE) * rows * VECTOR_BYTES
    # Matrices that go side by side are held twice: as loaded, and interleaved.
    triangles = rows * (rows + 16) // 2 * item * (1 if together == 1 else 2 * together)
    return -(-(slots + triangles) // ALIGNMENT) * ALIGNMENT
