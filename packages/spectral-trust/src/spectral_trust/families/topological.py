"""TOHA: how far the answer lies from the prompt when attention is taken as nearness."""

import torch
from torch import Tensor

from spectral_trust.families.reading import Reading


def divergence(reading: Reading) -> Tensor:
    """Length of the least forest that joins the answer to the prompt under 1 - A, per token.

    Prim's algorithm on all heads at once, with the whole prompt as the starting node.
    """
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
