"""TOHA (2025): how far the answer lies from the prompt when attention is taken as nearness."""

from typing import TYPE_CHECKING

from spectral_trust.families.family import Family
from spectral_trust.families.reading import Readings

if TYPE_CHECKING:
    from torch import Tensor


def divergence(readings: Readings) -> "Tensor":
    """Length per token of the least forest that joins answer to prompt under 1 - A.

    That is ``(B, L, H, 1)``. Padding is tokens that attend to nothing, which add no weight.
    """
    totals = _heaviest_forests(readings.within.flatten(0, 2), readings.strongest.flatten(0, 2))
    counts = readings.in_answer().sum(-1, keepdim=True)
    return 1 - totals.view(*readings.strongest.shape[:3], 1) / counts


def _heaviest_forests(within: "Tensor", reach: "Tensor") -> "Tensor":
    """Prim's algorithm on all heads at once, with the whole prompt as the starting node."""
    import torch

    links = within + within.mT  # a token is barred before its link to itself is read
    count, links = links.shape[-1], links.flatten(0, 1)
    firsts = torch.arange(0, len(links), count, device=links.device)
    barred, weights = torch.zeros_like(reach), []
    for _ in range(count):
        weight, token = (reach + barred).max(-1)
        weights.append(weight)
        barred.scatter_(1, token[:, None], -torch.inf)
        reach = links.index_select(0, firsts + token).clamp_(min=reach)
    return torch.stack(weights).sum(0)


FAMILY = Family(
    "topological",
    divergence,
    ["divergence"],
    title="Topological (TOHA)",
    published=True,
    batched=True,
)
