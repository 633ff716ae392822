"""Picks block sizes and starts the Triton kernels, on the caller's tensors where they lie."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spectral_core.kernels import block_size
from spectral_core.kernels.cuda import reduction, sturm, twisting
from spectral_core.kernels.cuda.workspace import MATRIX
from spectral_core.kernels.polishing import polish
from spectral_core.kernels.problem import Problem

# By bytes a number and block size: a tile's rows and columns, and the warps that share it.
# A tile as large as the block stays in registers. Tuned on an H100.
TILES = {
    4: {16: (16, 16, 1), 32: (32, 32, 1), 64: (64, 64, 2), 128: (128, 128, 8)},
    8: {16: (16, 16, 1), 32: (32, 32, 1), 64: (64, 64, 4), 128: (128, 128, 8)},
}
LARGE_TILES = {4: (64, 64, 8), 8: (64, 64, 8)}
RANKS = 32
WORKSPACE_BYTES = 2**31


@dataclass(frozen=True)
class Launch:
    """A kernel with its compile-time constants."""

    kernel: Any
    warps: int
    constants: dict[str, int]

    def __call__(self, grid: tuple[int, ...], *arguments: Tensor | int) -> None:
        # One stage: a load must not be hoisted over the last step's store to the same place.
        self.kernel[grid](*arguments, **self.constants, num_warps=self.warps, num_stages=1)


@cache
def plan(block: int, item: int) -> tuple[Launch, Launch, Launch, Launch]:
    """The four kernels, for matrices of up to ``block`` rows of numbers of ``item`` bytes."""
    rows, columns, warps = TILES[item].get(block, LARGE_TILES[item])
    strip = max(2, min(16, 512 * warps // block))
    sizes = {"BLOCK": block, "STRIP": strip, "ROWS": rows, "COLUMNS": columns}
    return (
        Launch(reduction.reduce, warps, sizes),
        Launch(sturm.bisect, 1, {"RANKS": RANKS}),
        Launch(twisting.twist, 1, {"RANKS": 32}),
        Launch(twisting.reflect_back, max(1, block // 64), {"BLOCK": block, "RANKS": 8}),
    )


def solve(
    batches: Sequence[Tensor], problem: Problem, vectors: bool
) -> tuple[list[Tensor], list[Tensor], bool]:
    """Eigenvalues, eigenvectors if ``vectors``, and whether all were solved. No batch is empty."""
    stacks = [_as_stack(batch) for batch in batches]
    counts, first = [len(stack) for stack in stacks], stacks[0]
    room = max(stack.shape[1] for stack in stacks)
    values = first.new_empty(sum(counts), room, dtype=torch.float64 if vectors else None)
    bases = first.new_empty(len(values), room, room) if vectors else None
    unsolved = first.new_empty(len(values), dtype=torch.int8)
    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device_of(first) if first.is_cuda else contextlib.nullcontext():
        _start(stacks, problem, values, bases, unsolved)
    # Views are made while the GPU works; copying the flags is the call's only wait.
    values = values.to(first.dtype)
    spectra = _split(values, batches, counts, 1)
    found = [] if bases is None else _split(bases, batches, counts, 2)
    if first.dtype is torch.float64:
        found = list(map(polish, found))
    if not (solved := not unsolved.cpu().numpy().any()):
        values[:, 0].masked_fill_(unsolved.bool(), torch.nan)
    return spectra, found, solved


def _as_stack(batch: Tensor) -> Tensor:
    stack = batch.reshape(-1, *batch.shape[-2:])
    # Within a matrix, the kernels count in 32 bits.
    near = stack.stride(2) == 1 and (stack.stride(1) + 1) * stack.shape[1] < 2**30
    return stack if near else stack.contiguous()


def _split(whole: Tensor, batches: Sequence[Tensor], counts: list[int], axes: int) -> list[Tensor]:
    """Each batch's view of results that have ``axes`` padded axes."""
    parts = []
    for part, batch in zip(whole.split_with_sizes(counts), batches, strict=True):
        if (n := batch.shape[-1]) < whole.shape[-1]:
            part = part[:, :n] if axes == 1 else part[:, :n, :n]
        parts.append(part.view(*batch.shape[:-2], *[n] * axes))
    return parts


def _table(stacks: list[Tensor]) -> Tensor:
    """For each matrix, how far it lies from the first, its stride and its size."""
    origin, item = stacks[0].data_ptr(), stacks[0].element_size()
    rows, before = [], 0
    for stack in stacks:
        (count, n, _), (between, stride, _) = stack.shape, stack.stride()
        start = (stack.data_ptr() - origin) // item - before * between
        rows.append((start, stride, n, between, count))
        before += count
    table = (described := np.array(rows)).repeat(described[:, 4], 0)
    table[:, 0] += np.arange(before) * table[:, 3]
    return torch.from_numpy(table[:, :3].copy()).to(stacks[0].device, non_blocking=True)


@cache
def _no_table(device: torch.device) -> Tensor:
    return torch.zeros(3, dtype=torch.int64, device=device)


def _start(
    stacks: list[Tensor], problem: Problem, values: Tensor, bases: Tensor | None, unsolved: Tensor
) -> None:
    """Run the kernels, on as many matrices at a time as the workspace holds."""
    first, (total, room), listed = stacks[0], values.shape, len(stacks) > 1
    table, item = _table(stacks) if listed else _no_table(first.device), first.element_size()
    reduce, bisect, twist, reflect_back = plan(block_size(room), item)
    bands = -(-room // reduce.constants["COLUMNS"])
    pitch = bands * reduce.constants["COLUMNS"]
    spacing = (MATRIX.value + pitch + bands) * pitch
    each = spacing * item + (0 if bases is None else 16 * pitch * pitch)
    # A multiple of 16, so that every turn's tensors are aligned as the first's.
    at_once = min(total, max(1, WORKSPACE_BYTES // each // 16) * 16)
    layout = first.new_empty(at_once, spacing), spacing, pitch
    for start in range(0, total, at_once):
        count = min(at_once, total - start)
        if start:
            values, unsolved = values[at_once:], unsolved[at_once:]
            first, table = (first, table[at_once:]) if listed else (first[at_once:], table)

        def grid(launch: Launch, count: int = count) -> tuple[int, int]:
            return count, -(-room // launch.constants["RANKS"])

        where = first, first.stride(0), first.stride(1), room, table, int(listed)
        reduce((count,), *where, int(problem), unsolved, *layout)
        bisect(grid(bisect), values, room, int(problem), unsolved, *layout)
        if bases is not None:
            ratios = values.new_empty(count, 2, pitch, pitch)
            twist(grid(twist), values, ratios, room, unsolved, *layout)
            reflect_back(grid(reflect_back), ratios, bases[start:], room, *layout)
