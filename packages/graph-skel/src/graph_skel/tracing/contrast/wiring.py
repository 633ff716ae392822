"""The links of a graph with a baseline: how much of the gap runs from each node to each other.

A node's effect depends on the residual stream before its sublayer. The change in that stream is a
sum: one term for each earlier site, error node and embedding. A link is such a term times the mean
gradient of the effect between the two streams, so the links into a node add up to its effect.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from graph_skel.models.sublayers import Attention, unit_rows
from graph_skel.models.transformer import FIRST_MLP
from graph_skel.tracing.contrast.gradients import final_gradient, path_between
from graph_skel.tracing.contrast.pair import BASELINE, PROMPT, Pair

#: The ways into a head: query, key and value. A neuron and the logit have one, the last.
INPUTS = 3


@dataclass(frozen=True)
class Connections:
    """Sources are the sites, an error node for each sublayer and position, and the embeddings.

    Targets are the sites and then the logit. Positions count from `Pair.start`.
    """

    parts: Tensor  # (targets, sources, inputs), in the score's units
    written: Tensor  # (sites, width): the change in what each site adds to the residual stream

    def extend_embeddings(self, pair: Pair) -> None:
        """Count the first MLP as part of each token that differs, as `Circuit` runs it."""
        length = pair.embeddings.shape[1]
        differing = torch.tensor(pair.differing, device=self.parts.device) - pair.start
        first_mlp = len(self.written) + FIRST_MLP * length + differing
        self.parts[:, differing - length] += self.parts[:, first_mlp]
        self.parts[:, first_mlp] = 0


def connect(pair: Pair, sites: Tensor, gradients: list[Tensor]) -> Connections:
    """The links among ``sites``, which are sorted. ``gradients`` are the `mean_gradients`."""
    written = torch.stack([_written(pair, *site) for site in sites.tolist()])
    streams = torch.stack([*(step.stream for step in pair.run.steps), pair.run.stream])
    changes = (streams[:, PROMPT] - streams[:, BASELINE])[:, pair.start :]
    numbers, positions = sites[:, 0], sites[:, 1] - pair.start
    errors = changes.diff(dim=0).index_put((numbers, positions), -written, accumulate=True)

    rows = []
    for site in [*sites.tolist(), None]:
        gradient = _logit_gradient(pair) if site is None else _gradient(pair, gradients, *site)
        before = len(errors) if site is None else site[0]
        from_sites = (gradient[:, positions] * written).sum(-1) * (numbers < before)
        from_errors = torch.einsum("ipw,spw->isp", gradient, errors)
        from_errors[:, before:] = 0
        from_embeddings = (gradient * changes[0]).sum(-1)
        rows.append(torch.cat([from_sites, from_errors.flatten(1), from_embeddings], dim=1).T)
    return Connections(torch.stack(rows), written)


def _written(pair: Pair, number: int, position: int, index: int) -> Tensor:
    sublayer, step = pair.transformer.sublayers[number], pair.run.steps[number]
    inputs = unit_rows(torch.tensor([index], device=step.units.device), sublayer.width)
    both = step.units[:, position, index] @ sublayer.out.columns(inputs)
    if sublayer.post_norm:
        both = both * sublayer.post_norm.scale(step.projected[:, position])
    return both[PROMPT] - both[BASELINE]


@torch.enable_grad()
def _gradient(
    pair: Pair, gradients: list[Tensor], number: int, position: int, index: int
) -> Tensor:
    """The mean gradient of a site's effect at the stream, ``(inputs, positions, width)``."""
    at, length = position - pair.start, pair.embeddings.shape[1]
    path = path_between(pair.run.steps[number].stream[:, pair.start : position + 1])
    unit = pair.transformer.sublayers[number].only(torch.tensor([index], device=path.device))
    inputs = path.repeat(INPUTS, 1, 1, 1).requires_grad_()
    if isinstance(unit, Attention):
        output = unit.attend(*unit.norm(inputs)).units
    else:
        output = unit.read(inputs[-1, :, -1:]).units
    effect = (output[:, -1, 0] @ gradients[number][at, index]).mean()
    gradient = torch.autograd.grad(effect, inputs)[0].sum(1)
    return torch.nn.functional.pad(gradient, (0, 0, 0, length - at - 1))


def _logit_gradient(pair: Pair) -> Tensor:
    gradient = pair.embeddings.new_zeros(INPUTS, *pair.embeddings.shape[1:])
    gradient[-1, -1] = final_gradient(pair)
    return gradient
