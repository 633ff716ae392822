"""Features that are a weighted sum over the answer's tokens, and so can be traced back to them."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True)
class Pooled:
    """``values`` of each token and its ``shares``, which sum to 1; both ``(L, H, k, R)``."""

    values: Tensor
    shares: Tensor

    def total(self) -> Tensor:
        """The features, ``(L, H, k)``."""
        return (self.values * self.shares).sum(-1)


def averaged(values: Tensor, weights: NDArray[np.float32] | None = None) -> Pooled:
    """The mean over tokens; ``weights`` broadcast against ``values``."""
    shares = values.new_ones(values.shape[-1]) if weights is None else values.new_tensor(weights)
    return Pooled(values, (shares / shares.sum(-1, keepdim=True)).expand_as(values))


def largest(values: Tensor) -> Pooled:
    """The maximum over tokens: the first token that reaches it has the whole share."""
    return Pooled(values, torch.zeros_like(values).scatter_(-1, values.argmax(-1, True), 1.0))
