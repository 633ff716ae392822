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
from graph_skel.tracing.contrast.pair import BASELINE, PROMPT, OnePair

#: The ways into a head: query, key and value. A neuron and the logit have one, the last.
INPUTS = 3


@dataclass(frozen=True)
class Connections:
    """Sources are the sites, an error node for each sublayer and position, and the embeddings.

    Targets are the sites and then the logit. Positions count from `Runs.start`.
    """

    parts: Tensor  # (targets, sources, inputs), in the score's units
    written: Tensor  # (sites, width): the change in what each site adds to the residual stream

    def extend_embeddings(self, pair: OnePair) -> None:
        """Count the first MLP as part of each token that differs, as `Subnetwork` runs it."""
        length = pair.batch.embeddings.shape[1]
        differing = self.parts.new_tensor(pair.pair.differing, dtype=torch.long) - pair.start
        first_mlp = len(self.written) + FIRST_MLP * length + differing
        self.parts[:, differing - length] += self.parts[:, first_mlp]
        self.parts[:, first_mlp] = 0


def connect(pair: OnePair, sites: Tensor, gradients: list[Tensor]) -> Connections:
    """The links among ``sites``, which are sorted. ``gradients`` are the `mean_gradients`."""
    written = torch.stack([_written(pair, *site) for site in sites.tolist()])
    embeddings = _change(pair.streams(0))
    outputs = torch.stack([_output_change(pair, number) for number in range(len(gradients))])
    numbers, positions = sites[:, 0], sites[:, 1] - pair.start
    errors = outputs.index_put((numbers, positions), -written, accumulate=True)

    rows = []
    for site in [*sites.tolist(), None]:
        gradient = _logit_gradient(pair) if site is None else _gradient(pair, gradients, *site)
        before = len(errors) if site is None else pair.transformer.first_unread(site[0])
        from_sites = (gradient[:, positions] * written).sum(-1) * (numbers < before)
        from_errors = torch.einsum("ipw,spw->isp", gradient, errors)
        from_errors[:, before:] = 0
        from_embeddings = (gradient * embeddings).sum(-1)
        rows.append(torch.cat([from_sites, from_errors.flatten(1), from_embeddings], dim=1).T)
    return Connections(torch.stack(rows), written)


def _change(both: Tensor) -> Tensor:
    return both[PROMPT, 0] - both[BASELINE, 0]


def _projected(pair: OnePair, number: int) -> Tensor:
    return pair.both(*(run.steps[number].projected for run in (pair.prompt, pair.baseline)))


def _output_change(pair: OnePair, number: int) -> Tensor:
    """The change in all that a sublayer adds to the residual stream, ``(positions, width)``."""
    norm, projected = pair.transformer.sublayers[number].post_norm, _projected(pair, number)
    return _change(norm(projected) if norm else projected)


def _written(pair: OnePair, number: int, position: int, index: int) -> Tensor:
    sublayer, at = pair.transformer.sublayers[number], position - pair.start
    own, other = pair.prompt.steps[number].units[:, position], pair.batch.units[number][:, at]
    inputs = unit_rows(torch.tensor([index], device=own.device), sublayer.width)
    both = torch.stack([own[:, index], other[:, index]]) @ sublayer.out.columns(inputs)
    if sublayer.post_norm:
        both = both * sublayer.post_norm.scale(_projected(pair, number)[:, :, at])
    return _change(both)


@torch.enable_grad()
def _gradient(
    pair: OnePair, gradients: list[Tensor], number: int, position: int, index: int
) -> Tensor:
    """The mean gradient of a site's effect at the stream, ``(inputs, positions, width)``."""
    at, length = position - pair.start, pair.batch.embeddings.shape[1]
    path = path_between(pair.streams(number)[:, 0, : at + 1])
    unit = pair.transformer.sublayers[number].only(torch.tensor([index], device=path.device))
    inputs = path.repeat(INPUTS, 1, 1, 1).requires_grad_()
    if isinstance(unit, Attention):
        output = unit.attend(*unit.norm(inputs)).units
    else:
        output = unit.read(inputs[-1, :, -1:]).units
    effect = (output[:, -1, 0] @ gradients[number][0, at, index]).mean()
    gradient = torch.autograd.grad(effect, inputs)[0].sum(1)
    return torch.nn.functional.pad(gradient, (0, 0, 0, length - at - 1))


def _logit_gradient(pair: OnePair) -> Tensor:
    gradient = torch.zeros_like(pair.batch.embeddings).repeat(INPUTS, 1, 1)
    gradient[-1, -1] = final_gradient(pair)[0]
    return gradient
