"""Cutting a dense attribution down to the nodes and links that carry most of the influence."""

from dataclasses import dataclass

import torch
from torch import Tensor

from graph_skel.tracing.attribution import Attribution
from graph_skel.tracing.selection import strongest


@dataclass(frozen=True)
class Pruned:
    """Nodes are numbered: kept neurons, every error node, embeddings, logits."""

    neurons: Tensor  # (n, 3)
    sources: Tensor
    targets: Tensor
    weights: Tensor
    #: For each node but the logits, the share of influence held by it and by stronger nodes.
    cumulative_influence: Tensor


def prune(
    attribution: Attribution, logit_weights: Tensor, node_threshold: float, edge_threshold: float
) -> Pruned:
    """Keep the fewest neurons, then links, that hold these shares of the influence."""
    count, length = len(attribution.neurons), attribution.length
    influence = _influence(_shares(attribution.weights), logit_weights)
    kept = _strongest(influence[:count], node_threshold)
    neurons, dropped = attribution.neurons[kept], attribution.neurons[~kept]

    # A dropped neuron joins the error node of its place, so that rows keep their sums.
    rows = attribution.weights[torch.cat([kept, kept.new_ones(len(logit_weights))])]
    places = dropped[:, 0] * length + dropped[:, 1]
    rest = rows[:, count:].index_add(1, places, rows[:, :count][:, ~kept])
    weights = torch.cat([rows[:, :count][:, kept], rest], dim=1)

    shares, count = _shares(weights), len(neurons)
    influence = _influence(shares, logit_weights)
    flow = shares * torch.cat([influence[:count], logit_weights])[:, None]
    linked = _strongest(flow.flatten(), edge_threshold).view_as(flow)
    # No target is left unexplained, and no neuron without a way to the logits.
    linked[torch.arange(len(flow)), flow.argmax(1)] = True
    linked[flow[:, :count].argmax(0), torch.arange(count)] = True
    targets, sources = (linked & (flow > 0)).nonzero().unbind(1)
    return Pruned(
        neurons=neurons,
        sources=sources,
        targets=torch.where(targets < count, targets, targets + rest.shape[1]),
        weights=weights[targets, sources],
        cumulative_influence=_cumulative_share(influence),
    )


def _strongest(scores: Tensor, share: float) -> Tensor:
    return torch.zeros_like(scores, dtype=torch.bool).index_fill_(0, strongest(scores, share), True)


def _shares(weights: Tensor) -> Tensor:
    shares = weights.abs()
    return shares.div_(shares.sum(1, keepdim=True).clamp_min(torch.finfo(shares.dtype).tiny))


def _influence(shares: Tensor, logit_weights: Tensor) -> Tensor:
    """For each source, the sum over its paths to the logits of the product of the shares."""
    count = len(shares) - len(logit_weights)
    direct = logit_weights @ shares[count:]
    # x = direct + x S among the neurons, and S is strictly lower triangular.
    neurons = torch.linalg.solve_triangular(
        -shares[:count, :count], direct[None, :count], upper=False, left=False, unitriangular=True
    )[0]
    return direct + neurons @ shares[:count]


def _cumulative_share(scores: Tensor) -> Tensor:
    ranked, order = scores.cpu().double().sort(descending=True, stable=True)
    return torch.empty_like(ranked).scatter_(0, order, ranked.cumsum(0) / ranked.sum())
