"""Solving with torch: the batches that no kernel takes, and the matrices that one hands back."""

import math

import torch
from torch import Tensor

from spectral_core import inputs
from spectral_core.kernels import lapack
from spectral_core.kernels.problem import FIEDLER_EPSILONS, SYMMETRY_TOLERANCE, Problem
from spectral_core.laplacians import count_components, unchecked_laplacian

# Forming and solving make several copies of a batch, so this bounds their memory.
ENTRIES_AT_ONCE = 2**25


def solve(
    group: list[Tensor], problem: Problem, vectors: bool
) -> tuple[list[Tensor], list[Tensor], bool]:
    """For batches of one size: eigenvalues, any eigenvectors, and whether all were solved."""
    n, counts = group[0].shape[-1], [math.prod(batch.shape[:-2]) for batch in group]
    if not n * sum(counts):
        return [b.new_empty(b.shape[:-1]) for b in group], [b.clone() for b in group], True
    stacks = [batch.reshape(-1, n, n) for batch in group]
    at_once = _at_once(n)
    if len(stacks) > 1 and sum(counts) <= at_once:
        stacks = [torch.cat(stacks)]
    solved = [_solve_stack(part, problem, vectors) for s in stacks for part in s.split(at_once)]
    values, *bases = (torch.cat(x) if len(x) > 1 else x[0] for x in zip(*solved, strict=True))
    return (
        [v.reshape(b.shape[:-1]) for v, b in zip(values.split(counts), group, strict=True)],
        [u.reshape(b.shape) for x in bases for u, b in zip(x.split(counts), group, strict=True)],
        not values[:, 0].isnan().any(),
    )


def solve_again(stack: Tensor, problem: Problem, vectors: bool) -> tuple[Tensor, ...]:
    """In float64, sound matrices ``(count, n, n)`` that were handed back."""
    parts = [_solve_carefully(x, problem, vectors) for x in stack.split(_at_once(stack.shape[-1]))]
    return tuple(map(torch.cat, zip(*parts, strict=True)))


def is_plain(batch: Tensor) -> bool:
    """Whether a small batch is exactly symmetric, and so finite too.

    Such a batch can skip the usual checks, which take ten times as long as a tiny solution.
    """
    return batch.numel() <= ENTRIES_AT_ONCE and not (batch - batch.mT).any()


def _at_once(n: int) -> int:
    return max(1, ENTRIES_AT_ONCE // (n * n))


def _symmetric(stack: Tensor, problem: Problem) -> Tensor:
    """The matrices whose spectra are wanted."""
    half = stack * 0.5
    mean = half + half.mT
    if problem is Problem.MATRIX:
        return mean
    normalization = "none" if problem is Problem.COMBINATORIAL else "sym"
    return unchecked_laplacian(mean, normalization, self_loops=problem is Problem.NORMALIZED)  # type: ignore[arg-type]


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
