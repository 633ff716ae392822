"""Each site's effect on the gap, by integrated gradients (Hanna et al. 2024, EAP-IG)."""

from collections.abc import Iterator

import torch
from torch import Tensor

from graph_skel.models.patching import EVERYWHERE, in_batches
from graph_skel.models.transformer import FIRST_MLP, Run
from graph_skel.tracing.contrast.pair import BASELINE, PROMPT, Runs

#: Points on the line from the baseline's embeddings to the prompt's. Over many pairs, the mean
#: needs fewer of each.
PATH_POINTS, TASK_POINTS = 6, 2
#: How much a site's direct effect counts towards its strength.
DIRECT_WEIGHT = 0.5
#: A backward pass holds about this many times the memory of a forward pass.
_BACKWARD_COST = 8


def path_between(both: Tensor, points: int = PATH_POINTS) -> Tensor:
    """Midpoints of equal steps from the baseline to the prompt, ``(2, ...) -> (points, ...)``."""
    shares = (torch.arange(points, device=both.device) + 0.5) / points
    return torch.lerp(both[BASELINE], both[PROMPT], shares.view(-1, *[1] * (both.ndim - 1)))


@torch.enable_grad()
def mean_gradients(runs: Runs, points: int = PATH_POINTS) -> list[Tensor]:
    """For each sublayer, the scores' mean gradient at its units, shaped as `Runs.change` is."""
    # The baseline keeps the position embeddings of its own positions.
    first = runs.streams(0)
    path = path_between(first - first[PROMPT] + runs.batch.embeddings, points)
    means, (count, length) = list(map(torch.zeros_like, runs.batch.units)), first.shape[1:3]
    # The points of one pair share a pass; many pairs fill one by themselves.
    parts = [path[at] for at in in_batches(points, _BACKWARD_COST * length)]
    for part in parts if count == 1 else path.split(1):
        run = runs.transformer.run(part.flatten(0, 1).requires_grad_())
        gradients = torch.autograd.grad(runs.batch.readout(run).sum(), run.units)
        for mean, gradient in zip(means, gradients, strict=True):
            mean += gradient.unflatten(0, (-1, count)).sum(0) / points
    return means


@torch.enable_grad()
def final_gradient(runs: Runs) -> Tensor:
    """The scores' mean gradient at the last stream of the last position, ``(pairs, width)``."""
    path = path_between(runs.ends).requires_grad_()
    scores = torch.stack([runs.batch.readout(Run([], point)) for point in path])
    return torch.autograd.grad(scores.mean(0).sum(), path)[0].sum((0, 2))


def site_effects(runs: Runs, gradients: list[Tensor]) -> Iterator[Tensor]:
    """For each sublayer, its units' change times their gradient, ``(pairs, positions, units)``."""
    return ((runs.change(number) * gradient).sum(-1) for number, gradient in enumerate(gradients))


class Effects:
    """The effect and the strength of every site, summed over the pairs that are added.

    A strength is the size of a pair's effect, or else a share of the site's direct effect on the
    score: later heads may undo all that a head says, and it is still part of the mechanism.

    Args:
        by_position: Whether each position has sites of its own, as with one pair.
    """

    def __init__(self, *, by_position: bool) -> None:
        self._by_position, self._start, self._count = by_position, 0, 0
        self._sums: dict[int, Tensor] = {}

    def add(self, runs: Runs, gradients: list[Tensor]) -> None:
        final, self._start = final_gradient(runs), runs.start
        self._count += len(runs.pairs)
        for number, effects in enumerate(site_effects(runs, gradients)):
            sublayer, change = runs.transformer.sublayers[number], runs.change(number)[:, -1]
            norm, projected = sublayer.post_norm, runs.prompt.steps[number].projected[:, -1]
            at_units = sublayer.out.back(final * norm.scale(projected) if norm else final)
            direct = (change * at_units.view_as(change)).sum(-1)
            effects = effects if self._by_position else effects.sum(1, keepdim=True)
            strengths = effects.abs()
            strengths[:, -1] = strengths[:, -1].maximum(DIRECT_WEIGHT * direct.abs())
            self._sums[number] = self._sums.get(number, 0) + torch.stack([effects, strengths]).sum(
                1
            )

    def strongest(self, count: int) -> tuple[Tensor, ...]:
        """The ``count`` strongest sites, their mean effects and their mean strengths, in order.

        The first MLP has no sites: it completes the token embeddings, and always runs.
        """
        found = []
        for number, (effects, strengths) in self._sums.items():
            wanted = 0 if number == FIRST_MLP else min(count, int(strengths.count_nonzero()))
            best = strengths.flatten().topk(wanted).indices
            positions, indices = best // effects.shape[1], best % effects.shape[1]
            positions += self._start if self._by_position else EVERYWHERE
            sites = torch.stack([torch.full_like(best, number), positions, indices], dim=1)
            found.append((sites, effects.flatten()[best], strengths.flatten()[best]))
        sites, effects, strengths = (torch.cat(column) for column in zip(*found, strict=True))
        order = strengths.argsort(descending=True, stable=True)[:count]
        return sites[order], effects[order] / self._count, strengths[order] / self._count
