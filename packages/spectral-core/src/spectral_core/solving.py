"""Shares a list of batches out among the kernels, and redoes in float64 what they hand back.

A kernel never raises. It puts NaN in the first eigenvalue of a matrix that is faulty, or that
it cannot solve well, so the common case pays for no check of its own.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from spectral_core import inputs, with_torch
from spectral_core.kernels import SIZE_LIMITS, Kernel, block_size, kernel_name, lapack
from spectral_core.kernels.cuda import trial
from spectral_core.kernels.problem import Problem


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
        unsure += [] if sure else positions
    for position in sorted(unsure):
        batch, where = batches[position], inputs.place(matrices, position)
        if (unsolved := results[position][0][..., 0].isnan()).any():
            inputs.require_finite(batch, where, weights=problem is not Problem.MATRIX)
            if problem is Problem.MATRIX:
                inputs.require_symmetric(batch, where, given[position].dtype)
            redone = with_torch.solve_again(batch[unsolved], problem, vectors)
            results[position] = tuple(
                _replace(old, unsolved, new)
                for old, new in zip(results[position], redone, strict=True)
            )
    return results


def _replace(old: Tensor, chosen: Tensor, new: Tensor) -> Tensor:
    result = old.clone()
    result[chosen] = new.to(old.dtype)
    return result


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
