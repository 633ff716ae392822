"""TOHA (2025): how far the answer lies from the prompt when attention is taken as nearness."""

from typing import TYPE_CHECKING

from spectral_trust.families.family import Family
from spectral_trust.families.reading import Reading

if TYPE_CHECKING:
    from torch import Tensor


def divergence(reading: Reading) -> "Tensor":
    """Length per token of the least forest that joins answer to prompt under 1 - A, ``(L, H, 1)``.

    Prim's algorithm on all heads at once, with the whole prompt as the starting node.
    """
    import torch

    below = reading.within.tril(-1)
    links = (below + below.mT).flatten(0, 1)
    heads, count = torch.arange(len(links), device=links.device), links.shape[-1]
    reach = reading.strongest.flatten(0, 1)
    barred = torch.zeros_like(reach)
    total = torch.zeros_like(reach[:, 0])
    for _ in range(count):
        weight, token = (reach + barred).max(-1)
        total += weight
        barred[heads, token] = -torch.inf
        reach = reach.maximum(links[heads, token])
    return (1 - total / count).view(*below.shape[:2], 1)


FAMILY = Family(
    "topological", divergence, ["divergence"], title="Topological (TOHA)", published=True
)
