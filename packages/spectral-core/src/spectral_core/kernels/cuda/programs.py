"""Starts the Triton kernels, on the caller's tensors where they lie."""

import math
import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from spectral_core.kernels import block_size
from spectral_core.kernels.cuda.tuning import plan
from spectral_core.kernels.cuda.workspace import MATRIX
from spectral_core.kernels.polishing import polish
from spectral_core.kernels.problem import Problem

WORKSPACE_BYTES = 2**31


class _Flag(threading.local):
    """Set by a kernel that hands a matrix back. It is in host memory, to save a copy."""

    def __init__(self) -> None:
        with torch.inference_mode(False):
            pinned = torch.cuda.is_available()
            self.tensor = torch.zeros(1, dtype=torch.int64, device="cpu", pin_memory=pinned)
        self.array = self.tensor.numpy()


_unsolved = _Flag()


def solve(
    batches: Sequence[Tensor], problem: Problem, vectors: bool
) -> tuple[list[Tensor], list[Tensor], bool]:
    """Eigenvalues, eigenvectors if ``vectors``, and whether all were solved. No batch is empty."""
    first = batches[0]
    if first.is_cuda and first.get_device() != torch.cuda.current_device():
        with torch.cuda.device_of(first):  # Triton launches there, wherever the tensors are.
            return solve(batches, problem, vectors)
    shapes = [batch.shape for batch in batches]
    counts, room = [math.prod(shape[:-2]) for shape in shapes], max(s[-1] for s in shapes)
    stacks = [batch if batch.is_contiguous() else _as_stack(batch) for batch in batches]
    values = first.new_empty((sum(counts), room), dtype=torch.float64 if vectors else None)
    bases = first.new_empty((sum(counts), room, room)) if vectors else None
    _unsolved.array[0] = 0
    _start(stacks, counts, problem, values, bases)

    # The views are made while the GPU works.
    found = []
    if bases is not None:
        values, found = values.to(first.dtype), _split(bases, shapes, counts)
        found = list(map(polish, found)) if first.dtype is torch.float64 else found
    spectra = _split(values, shapes, counts)
    if first.is_cuda:
        torch.accelerator.current_stream(first.get_device()).synchronize()
    if not (solved := not _unsolved.array[0]):
        values[:, 0].masked_fill_(values.isnan().any(1), torch.nan)
    return spectra, found, solved


def _as_stack(batch: Tensor) -> Tensor:
    """``(count, n, n)`` with unbroken rows; a view if there is one."""
    stack = batch.reshape(-1, *batch.shape[-2:])
    # Within a matrix, the kernels count in 32 bits.
    near = stack.stride(2) == 1 and (stack.stride(1) + 1) * stack.shape[1] < 2**30
    return stack if near else stack.contiguous()


def _geometry(stack: Tensor) -> tuple[int, int, int]:
    """The distance between its matrices and between their rows, and their size."""
    n = stack.shape[-1]
    return (n * n, n, n) if stack.is_contiguous() else (stack.stride(0), stack.stride(1), n)


def _split(whole: Tensor, shapes: list[torch.Size], counts: list[int]) -> list[Tensor]:
    """Each batch's view of padded eigenvalues or eigenvectors."""
    if len(set(shapes)) == 1:
        return list(whole.view(len(shapes), *shapes[0][:-2], *whole.shape[1:]).unbind())
    parts = []
    for part, shape in zip(whole.split_with_sizes(counts), shapes, strict=True):
        n = shape[-1]
        parts.append(
            part[:, :n].view(shape[:-1]) if whole.ndim == 2 else part[:, :n, :n].view(shape)
        )
    return parts


def _table(stacks: list[Tensor], counts: list[int]) -> Tensor:
    """For each matrix, how far it lies from the first, its stride and its size."""
    origin, item = stacks[0].data_ptr(), stacks[0].element_size()
    rows, before = [], 0
    for stack, count in zip(stacks, counts, strict=True):
        between, stride, n = _geometry(stack)
        rows.append(((stack.data_ptr() - origin) // item - before * between, stride, n, between))
        before += count
    table = np.array(rows).repeat(counts, 0)
    table[:, 0] += np.arange(before) * table[:, 3]
    return torch.from_numpy(table[:, :3].copy()).to(stacks[0].device, non_blocking=True)


def _start(
    stacks: list[Tensor], counts: list[int], problem: Problem, values: Tensor, bases: Tensor | None
) -> None:
    """Run the kernels, on as many matrices at a time as the workspace holds."""
    first, (total, room), unsolved = stacks[0], values.shape, _unsolved.tensor
    reduce, bisect, twist, reflect_back = plan(block_size(room), item := first.element_size())
    bands = -(-room // reduce.constants["COLUMNS"])
    pitch = bands * reduce.constants["COLUMNS"]
    spacing = (MATRIX.value + pitch + bands) * pitch
    each = spacing * item + (0 if bases is None else 2 * pitch * pitch * 8)
    turns = min(total, -(-total * each // WORKSPACE_BYTES))
    at_once = -(-total // turns)

    listed = len(stacks) > 1 or turns > 1
    table = _table(stacks, counts) if listed else unsolved  # Unread, but of the same type.
    layout = first.new_empty((at_once, spacing)), spacing, pitch
    for start in range(0, total, at_once):
        if start:
            table, values = table[at_once:], values[at_once:]
        count = min(at_once, total - start)
        reduce((count, 1), first, *_geometry(first), table, int(listed), int(problem), *layout)
        grid = count, -(-room // bisect.constants["RANKS"])
        bisect(grid, values, room, int(problem), unsolved, *layout)
        if bases is not None:
            ratios = values.new_empty((count, 2, pitch, pitch))
            twist(grid, values, ratios, room, unsolved, *layout)
            grid = count, -(-room // reflect_back.constants["RANKS"])
            reflect_back(grid, ratios, bases[start:], room, *layout)
