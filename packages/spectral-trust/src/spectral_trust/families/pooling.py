"""Pooling over tokens: sums that can be traced back to them, and the largest values."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

TOP_NAMES = tuple(f"top_{rank}" for rank in range(1, 11))


@dataclass(frozen=True)
class Pooled:
    """``values`` of each token and its ``shares``, which sum to 1; both ``(L, H, k, R)``.

    For a family of the whole answer they are ``(k, R)``.
    """

    values: "Tensor"
    shares: "Tensor"

    def total(self) -> "Tensor":
        """The features, ``(L, H, k)``."""
        return (self.values * self.shares).sum(-1)


def averaged(values: "Tensor", weights: NDArray[np.float32] | None = None) -> Pooled:
    """The mean of ``(L, H, k, R)`` values over tokens; ``weights`` broadcast against them."""
    shares = values.new_ones(values.shape[-1]) if weights is None else values.new_tensor(weights)
    return Pooled(values, (shares / shares.sum(-1, keepdim=True)).expand_as(values))


def largest(values: "Tensor") -> Pooled:
    """The maximum of ``(L, H, k, R)`` values: the first token to reach it has the whole share."""
    return Pooled(values, values.new_zeros(values.shape).scatter_(-1, values.argmax(-1, True), 1.0))


def top_values(values: "Tensor") -> "Tensor":
    """The ten largest, descending, ``(..., T) -> (..., 10)``; zeros follow where T is less."""
    top = values.new_zeros((*values.shape[:-1], len(TOP_NAMES)))
    count = min(len(TOP_NAMES), values.shape[-1])
    top[..., :count] = values.topk(count).values
    return top
