"""The largest values over an exchange's tokens, for the families that rank them."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

TOP_NAMES = tuple(f"top_{rank}" for rank in range(1, 11))


def top_values(values: "Tensor") -> "Tensor":
    """The ten largest, descending, ``(..., T) -> (..., 10)``; zeros follow where T is less."""
    top = values.new_zeros((*values.shape[:-1], len(TOP_NAMES)))
    count = min(len(TOP_NAMES), values.shape[-1])
    top[..., :count] = values.topk(count).values
    return top
