"""Shares a list of batches out among the kernels, and redoes in float64 what they hand back.

A kernel never raises. It puts NaN in the first eigenvalue of a matrix that is faulty, or that
it cannot solve well, so the common case pays for no check of its own.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from spectral_core import inputs, with_torch
from spectral_core.kernels import SIZE_LIMITS, Kernel, block_size, kernel_name, lapack
from spectral_core.kernels.cuda import trial
from spectral_core.kernels.problem import Problem

# Matrices up to this size are redone on the host, since each size would wait for a GPU many times.
HOST_ROWS = 128


def solve(
    matrices: Tensor | Sequence[Tensor], problem: Problem, *, vectors: bool = False
) -> list[tuple[Tensor, ...]]:
    """For each batch, its eigenvalues, and then its eigenvectors if ``vectors``."""
    given = inputs.as_list(matrices)
    batches = [inputs.as_batch(batch) for batch in given]
    calls = _share_out(batches, vectors)
    if calls == [("torch", [0])] and problem is Problem.MATRIX and with_torch.is_plain(batches[0]):
        return [lapack.solve(batches[0], vectors)]
    results: list[tuple[Tensor, ...]] = [()] * len(batches)
    unsure = []
    for kernel, positions in calls:
        group = [batches[position] for position in positions]
        if kernel == "torch":
            values, bases, sure = with_torch.solve(group, problem, vectors)
        elif kernel == "triton":
            from spectral_core.kernels.cuda import programs

            values, bases, sure = programs.solve(group, problem, vectors)
        else:
            from spectral_core.kernels.cpu import launch

            values, bases, sure = launch.solve(kernel, group, problem)
        for k, position in enumerate(positions):
            results[position] = (values[k], bases[k]) if vectors else (values[k],)
        unsure += [] if sure else [positions]
    try:
        for positions in unsure:
            chosen = [(batches[at], given[at], results[at]) for at in positions]
            for at, redone in zip(positions, _redo(chosen, problem, vectors), strict=True):
                results[at] = redone
    except ValueError:  # It names a place among the matrices handed back, and not the caller's.
        for at in sorted(at for positions in unsure for at in positions):
            if results[at][0][..., 0].isnan().any():
                _require_sound(batches[at], inputs.place(matrices, at), given[at].dtype, problem)
        raise
    return results


def _require_sound(
    batch: Tensor, where: tuple[int, ...], given: torch.dtype, problem: Problem
) -> None:
    inputs.require_finite(batch, where, weights=problem is not Problem.MATRIX)
    if problem is Problem.MATRIX:
        inputs.require_symmetric(batch, where, given)


def _redo(
    solved: list[tuple[Tensor, Tensor, tuple[Tensor, ...]]], problem: Problem, vectors: bool
) -> list[tuple[Tensor, ...]]:
    """The results of one call with none unsolved, from each batch, its given form and its result.

    The device is waited for twice, however many batches there are.
    """
    batches, given, results = (list(column) for column in zip(*solved, strict=True))
    firsts, device = [result[0][..., 0].flatten() for result in results], batches[0].device
    unsolved = torch.cat(firsts).isnan().cpu().split([*map(len, firsts)])
    indices = {
        at: np.flatnonzero(own.numpy()) for at, own in enumerate(unsolved) if own.numpy().any()
    }
    # On Apple's GPU, a copy that does not block could run after its source has been freed.
    send = partial(Tensor.to, device=device, non_blocking=device.type == "cuda")
    chosen = {at: send(torch.from_numpy(x)) for at, x in indices.items()}
    stacks = {at: _as_stack(batches[at], 2).index_select(0, x) for at, x in chosen.items()}
    if small := {at: stack for at, stack in stacks.items() if stack.shape[-1] <= HOST_ROWS}:
        flat = torch.cat([stack.flatten() for stack in small.values()]).cpu()
        parts = flat.split([stack.numel() for stack in small.values()])
        stacks |= {at: part.view_as(small[at]) for at, part in zip(small, parts, strict=True)}
    alike = defaultdict(list)
    for at, stack in stacks.items():
        alike[stack.shape[-1], given[at].dtype].append(at)
    for (_, dtype), together in alike.items():
        stack = torch.cat([stacks[at] for at in together])
        counts = [len(chosen[at]) for at in together]
        _require_sound(stack, (), dtype, problem)
        again = with_torch.solve_again(stack, problem, vectors)
        redone = [send(new.to(stack.dtype)).split(counts) for new in again]
        for at, *parts in zip(together, *redone, strict=True):
            results[at] = tuple(
                _as_stack(old, new.ndim - 1).index_copy(0, chosen[at], new).view(old.shape)
                for old, new in zip(results[at], parts, strict=True)
            )
    return results


def _as_stack(batch: Tensor, axes: int) -> Tensor:
    """``batch`` with one axis before its last ``axes``."""
    return batch.reshape(-1, *batch.shape[-axes:])


def _share_out(batches: list[Tensor], vectors: bool) -> list[tuple[Kernel, list[int]]]:
    """For each call to make, its kernel and the positions of its batches."""
    alike: dict[tuple[torch.device, torch.dtype, int, bool], list[int]] = defaultdict(list)
    tracking = torch.is_grad_enabled()
    sizes, entries = [batch.shape[-1] for batch in batches], [batch.numel() for batch in batches]
    for position, (batch, n) in enumerate(zip(batches, sizes, strict=True)):
        band = block_size(n) if batch.is_cuda else bisect_left(SIZE_LIMITS, n)
        needs_torch = (tracking and batch.requires_grad) or not entries[position]
        alike[batch.device, batch.dtype, band, needs_torch].append(position)
    calls: list[tuple[Kernel, list[int]]] = []
    for (device, dtype, _, needs_torch), positions in alike.items():
        kernel: Kernel = "torch"
        if not needs_torch:
            size = max([sizes[position] for position in positions])
            count = sum([entries[position] // sizes[position] ** 2 for position in positions])
            kernel = kernel_name(device, size, count, vectors=vectors)
            if kernel == "triton" and not trial.passes(device, dtype, block_size(size), vectors):
                kernel = "torch"
        if kernel != "torch":
            calls.append((kernel, positions))
            continue
        by_size = defaultdict(list)  # torch needs equal sizes; our kernels take any mix.
        for position in positions:
            by_size[sizes[position]].append(position)
        calls += [(kernel, together) for together in by_size.values()]
    return calls
