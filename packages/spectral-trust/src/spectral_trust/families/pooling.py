"""Pooling over tokens: sums that can be traced back to them, and the largest values."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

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


def averaged(values: "Tensor", weights: "Tensor") -> Pooled:
    """The mean of ``(..., k, R)`` values over tokens; ``weights`` broadcast against them."""
    return Pooled(values, (weights / weights.sum(-1, keepdim=True)).expand_as(values))


def largest(values: "Tensor") -> Pooled:
    """The maximum of ``(..., k, R)`` values: the first token to reach it has the whole share."""
    return Pooled(values, values.new_zeros(values.shape).scatter_(-1, values.argmax(-1, True), 1.0))


def top_values(values: "Tensor") -> "Tensor":
    """The ten largest, descending, ``(..., T) -> (..., 10)``.

    Minus infinity is padding. Zeros follow where there are fewer values.
    """
    top = values.new_zeros((*values.shape[:-1], len(TOP_NAMES)))
    count = min(len(TOP_NAMES), values.shape[-1])
    top[..., :count] = values.topk(count).values
    return top.masked_fill_(top.isneginf(), 0)
