"""Each site's effect on the gap, by integrated gradients (Hanna et al. 2024, EAP-IG)."""

import torch
from torch import Tensor

from graph_skel.models.patching import in_batches
from graph_skel.models.transformer import FIRST_MLP, Run
from graph_skel.tracing.contrast.pair import BASELINE, PROMPT, Pair

#: Points on the line from the baseline's embeddings to the prompt's.
PATH_POINTS = 6
#: How much a site's direct effect counts towards its strength.
DIRECT_WEIGHT = 0.5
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


@torch.enable_grad()
def final_gradient(pair: Pair) -> Tensor:
    """The score's mean gradient at the last residual stream of the last position, ``(width,)``."""
    path = path_between(pair.run.stream[:, -1:]).requires_grad_()
    return torch.autograd.grad(pair.readout(Run([], path)).mean(), path)[0].sum((0, 1))


def strongest_sites(pair: Pair, gradients: list[Tensor], count: int) -> tuple[Tensor, ...]:
    """The ``count`` strongest sites, their effects and their strengths, strongest first.

    An effect is the site's change between the prompts times its mean gradient. A strength is the
    size of that, or else a share of the site's direct effect on the score: later heads may undo
    all that a head says, and it is still part of the mechanism.

    The first MLP has no sites: it completes the token embeddings, and always runs.
    """
    final, found = final_gradient(pair), []
    for number, sublayer in enumerate(pair.transformer.sublayers):
        if number == FIRST_MLP:
            continue
        change, norm = pair.change(number), sublayer.post_norm
        effects = (change * gradients[number]).sum(-1)
        gain = norm.scale(pair.run.steps[number].projected[PROMPT, -1]) if norm else 1
        direct = (change[-1] * sublayer.out.back(final * gain).view_as(change[-1])).sum(-1)
        strengths = effects.abs()
        strengths[-1] = strengths[-1].maximum(DIRECT_WEIGHT * direct.abs())
        best = strengths.flatten().topk(min(count, int(strengths.count_nonzero()))).indices
        positions, indices = best // effects.shape[1] + pair.start, best % effects.shape[1]
        sites = torch.stack([torch.full_like(best, number), positions, indices], dim=1)
        found.append((sites, effects.flatten()[best], strengths.flatten()[best]))
    columns = [torch.cat(column) for column in zip(*found, strict=True)]
    order = columns[-1].argsort(descending=True, stable=True)[:count]
    return tuple(column[order] for column in columns)
