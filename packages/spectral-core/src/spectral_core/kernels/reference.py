"""The kernels' algorithm in plain torch: to read first, and to test them against."""

import torch
from torch import Tensor


def tridiagonalize(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Diagonal and off-diagonal, ``(..., n)`` each; ``off[k]`` joins rows k - 1 and k."""
    diagonal, off = matrices.new_zeros(2, *matrices.shape[:-1])
    for k in reversed(range(matrices.shape[-1])):
        diagonal[..., k] = matrices[..., k, k]
        if k == 0:
            break
        u, matrices = matrices[..., k, :k].clone(), matrices[..., :k, :k]
        off[..., k] = -u.norm(dim=-1).copysign(u[..., -1])
        u[..., -1] -= off[..., k]
        u = torch.nn.functional.normalize(u, dim=-1, eps=torch.finfo(u.dtype).tiny)
        reflection = torch.eye(k).to(u) - 2 * u[..., :, None] * u[..., None, :]
        matrices = reflection @ matrices @ reflection
    return diagonal, off


def bisect(diagonal: Tensor, off: Tensor, steps: int = 56) -> Tensor:
    """Ascending eigenvalues: as many lie below x as T - x I has negative pivots."""
    bound = diagonal.abs().amax(-1, keepdim=True) + 2 * off.abs().amax(-1, keepdim=True)
    squares = off.square().clamp(min=torch.finfo(off.dtype).tiny)
    rank = torch.arange(diagonal.shape[-1], device=diagonal.device)
    probe = torch.zeros_like(diagonal)
    for step in range(1, steps + 1):
        pivot, below = torch.ones_like(probe), torch.zeros_like(probe)
        for k in range(len(rank)):
            pivot = diagonal[..., k, None] - probe - squares[..., k, None] / pivot
            below += pivot < 0
        probe += torch.where(below > rank, -bound, bound) / 2**step
    return probe
