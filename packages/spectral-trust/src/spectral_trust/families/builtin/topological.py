"""TOHA (2025): how far the answer lies from the prompt when attention is taken as nearness."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from spectral_trust.families.family import Family
from spectral_trust.families.reading import Reading

if TYPE_CHECKING:
    from torch import Tensor


def divergence(readings: Sequence[Reading]) -> list["Tensor"]:
    """Length per token of the least forest that joins answer to prompt under 1 - A, ``(L, H, 1)``.

    On a GPU, answers of similar length are padded with unattended tokens and solved together.
    """
    import torch
    from torch.nn.functional import pad

    counts = [reading.within.shape[-1] for reading in readings]
    alike = defaultdict(list)
    for index, (reading, count) in enumerate(zip(readings, counts, strict=True)):
        alike[index if reading.within.is_cpu else count.bit_length()].append(index)
    results = {}
    for indices in alike.values():
        room = max(counts[i] for i in indices)
        within = torch.stack([pad(readings[i].within, (0, room - counts[i]) * 2) for i in indices])
        reach = torch.stack([pad(readings[i].strongest, (0, room - counts[i])) for i in indices])
        totals = _heaviest_forests(within.flatten(0, -3), reach.flatten(0, -2))
        for i, total in zip(indices, totals.view(*reach.shape[:-1], 1), strict=True):
            results[i] = 1 - total / counts[i]
    return [results[index] for index in range(len(readings))]


def _heaviest_forests(within: "Tensor", reach: "Tensor") -> "Tensor":
    """Prim's algorithm on all heads at once, with the whole prompt as the starting node."""
    import torch

    below = within.tril_(-1)
    links = below + below.mT
    heads, count = torch.arange(len(links), device=links.device), links.shape[-1]
    barred = torch.zeros_like(reach)
    total = torch.zeros_like(reach[:, 0])
    for _ in range(count):
        weight, token = (reach + barred).max(-1)
        total += weight
        barred.scatter_(1, token[:, None], -torch.inf)
        reach = reach.maximum(links[heads, token])
    return total


FAMILY = Family(
    "topological",
    divergence,
    ["divergence"],
    title="Topological (TOHA)",
    published=True,
    batched=True,
)
