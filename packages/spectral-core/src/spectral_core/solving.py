"""Shares a list of batches out among the kernels, and redoes in float64 what they hand back.

A kernel never raises. It puts NaN in the first eigenvalue of a matrix that is faulty, or that
it cannot solve well, so the common case pays for no check of its own.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from spectral_core import inputs
from spectral_core.kernels import SIZE_LIMITS, Kernel, block_size, kernel_name, lapack
from spectral_core.kernels.cuda import trial
from spectral_core.kernels.problem import FIEDLER_EPSILONS, SYMMETRY_TOLERANCE, Problem
from spectral_core.laplacians import count_components, unchecked_laplacian

# Eigenvalues, eigenvectors if they were asked for, and whether every matrix was solved.
Solved = tuple[list[Tensor], list[Tensor], bool]

ENTRIES_AT_ONCE = 2**25


def solve(
    matrices: Tensor | Sequence[Tensor], problem: Problem, *, vectors: bool = False
) -> list[tuple[Tensor, ...]]:
    """For each batch, its eigenvalues, and then its eigenvectors if ``vectors``."""
    given = inputs.as_list(matrices)
    batches = [inputs.as_batch(batch) for batch in given]
    calls = _share_out(batches, vectors)
    if (
        calls == [("torch", [0])]
        and problem is Problem.MATRIX
        and _is_exactly_symmetric(batches[0])
    ):
        return [lapack.solve(batches[0], vectors)]
    results: list[tuple[Tensor, ...]] = [()] * len(batches)
    unsure = []
    for kernel, positions in calls:
        group = [batches[position] for position in positions]
        if kernel == "torch":
            values, bases, sure = _solve_with_torch(group, problem, vectors)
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
            redone = _solve_carefully(batch[unsolved], problem, vectors)
            results[position] = tuple(
                _replace(old, unsolved, new)
                for old, new in zip(results[position], redone, strict=True)
            )
    return results


def _is_exactly_symmetric(batch: Tensor) -> bool:
    """If so it is finite too, and skips checks that take ten times as long as a tiny solution."""
    return batch.numel() <= ENTRIES_AT_ONCE and not (batch - batch.mT).any()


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


def _symmetric(stack: Tensor, problem: Problem) -> Tensor:
    """The matrices whose spectra are wanted."""
    half = stack * 0.5
    mean = half + half.mT
    if problem is Problem.MATRIX:
        return mean
    normalization = "none" if problem is Problem.COMBINATORIAL else "sym"
    return unchecked_laplacian(mean, normalization, self_loops=problem is Problem.NORMALIZED)  # type: ignore[arg-type]


def _solve_with_torch(group: list[Tensor], problem: Problem, vectors: bool) -> Solved:
    """For batches of one size. Their copies are made a few matrices at a time, to bound memory."""
    n, counts = group[0].shape[-1], [math.prod(batch.shape[:-2]) for batch in group]
    if not n * sum(counts):
        return [b.new_empty(b.shape[:-1]) for b in group], [b.clone() for b in group], True
    stacks = [batch.reshape(-1, n, n) for batch in group]
    at_once = max(1, ENTRIES_AT_ONCE // (n * n))
    if len(stacks) > 1 and sum(counts) <= at_once:
        stacks = [torch.cat(stacks)]
    solved = [_solve_stack(part, problem, vectors) for s in stacks for part in s.split(at_once)]
    values, *bases = (torch.cat(x) if len(x) > 1 else x[0] for x in zip(*solved, strict=True))
    return (
        [v.reshape(b.shape[:-1]) for v, b in zip(values.split(counts), group, strict=True)],
        [u.reshape(b.shape) for x in bases for u, b in zip(x.split(counts), group, strict=True)],
        not values[:, 0].isnan().any(),
    )


def _solve_stack(stack: Tensor, problem: Problem, vectors: bool) -> tuple[Tensor, ...]:
    """torch's solver, made to hand back the matrices that a kernel would."""
    if problem is Problem.MATRIX:
        sound = inputs.is_symmetric(stack, SYMMETRY_TOLERANCE)
    else:
        sound = (stack.amin((1, 2)) >= 0) & (stack.sum((1, 2)) < torch.inf)
    values, *basis = lapack.solve(
        _symmetric(stack, problem).where(sound[:, None, None], 0), vectors
    )
    if problem is not Problem.MATRIX:
        values = torch.nn.functional.pad(values[:, 1:], (1, 0))
        floor = FIEDLER_EPSILONS * torch.finfo(values.dtype).eps * values.amax(1)
        sound &= values[:, :2].amax(1) > floor
    return values.where(sound[:, None], torch.nan), *basis


def _solve_carefully(stack: Tensor, problem: Problem, vectors: bool) -> tuple[Tensor, ...]:
    matrices = _symmetric(stack.double(), problem)
    if vectors and stack.is_cuda:
        # On a matrix of low rank, cuSOLVER's vectors can be 1e-6 from orthogonal. A shift mends it.
        shift = matrices.abs().amax((1, 2))[:, None]
        values, basis = lapack.solve(matrices + shift.expand(stack.shape[:2]).diag_embed(), True)
        return values - shift, basis
    values, *bases = lapack.solve(matrices, vectors)
    if problem is not Problem.MATRIX:
        rank = torch.arange(stack.shape[-1], device=stack.device)
        values = values.clamp(min=0).where(rank >= count_components(stack)[:, None], 0)
    return values, *bases
