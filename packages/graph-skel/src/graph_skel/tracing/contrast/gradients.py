"""Each site's effect on the gap, by integrated gradients (Hanna et al. 2024, EAP-IG)."""

import torch
from torch import Tensor

from graph_skel.models.patching import in_batches
from graph_skel.models.transformer import FIRST_MLP
from graph_skel.tracing.contrast.pair import BASELINE, PROMPT, Pair

#: Points on the line from the baseline's embeddings to the prompt's.
PATH_POINTS = 6
#: A backward pass holds about this many times the memory of a forward pass.
_BACKWARD_COST = 8


def path_between(both: Tensor) -> Tensor:
    """Midpoints of equal steps from the baseline to the prompt, ``(2, ...) -> (points, ...)``."""
    shares = (torch.arange(PATH_POINTS, device=both.device) + 0.5) / PATH_POINTS
    return torch.lerp(both[BASELINE], both[PROMPT], shares.view(-1, *[1] * (both.ndim - 1)))


@torch.enable_grad()
def mean_gradients(pair: Pair) -> list[Tensor]:
    """For each sublayer, the score's mean gradient at its units, ``(positions, units, width)``."""
    path = path_between(pair.embeddings)
    means = [torch.zeros_like(pair.change(number)) for number in range(len(pair.run.steps))]
    for batch in in_batches(len(path), _BACKWARD_COST * path.shape[1]):
        run = pair.transformer.run(path[batch].requires_grad_())
        units = [step.units for step in run.steps]
        gradients = torch.autograd.grad(pair.readout(run).sum(), units)
        for mean, gradient in zip(means, gradients, strict=True):
            mean += gradient.sum(0) / len(path)
    return means


def strongest_sites(pair: Pair, gradients: list[Tensor], count: int) -> tuple[Tensor, Tensor]:
    """The ``count`` sites with the largest effects, and those effects, largest first.

    An effect is the site's change between the prompts times its mean gradient. The first MLP has
    no sites: it completes the token embeddings, and always runs.
    """
    sites, effects = [], []
    for number, gradient in enumerate(gradients):
        if number != FIRST_MLP:
            table = (pair.change(number) * gradient).sum(-1)
            best = table.flatten().abs().topk(min(count, int(table.count_nonzero()))).indices
            positions, indices = best // table.shape[1] + pair.start, best % table.shape[1]
            sites.append(torch.stack([torch.full_like(best, number), positions, indices], dim=1))
            effects.append(table.flatten()[best])
    order = torch.cat(effects).abs().argsort(descending=True, stable=True)[:count]
    return torch.cat(sites)[order], torch.cat(effects)[order]
