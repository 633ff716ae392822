"""Makes float64 eigenvectors that were found one by one orthogonal to their own precision."""

import torch
from torch import Tensor


def polish(vectors: Tensor) -> Tensor:
    """One Newton-Schulz step, V (3 I - V^T V) / 2, which squares the loss of orthogonality.

    It mixes two vectors by epsilon over their gap, so residuals grow by no more than epsilon.
    """
    stack = vectors.reshape(-1, *vectors.shape[-2:])
    return torch.baddbmm(stack, stack, stack.mT @ stack, beta=1.5, alpha=-0.5).view_as(vectors)
