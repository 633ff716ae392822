"""Cutting the links of a dense attribution down to those that carry most of the influence."""

from dataclasses import dataclass

import torch
from torch import Tensor

from graph_skel.errors import OptionError
from graph_skel.tracing.attribution import Attribution
from graph_skel.tracing.candidates import strongest

MAX_LINKS = 5_000_000


@dataclass(frozen=True)
class Pruned:
    """Nodes are numbered: neurons, every error node, embeddings, logits."""

    sources: Tensor
    targets: Tensor
    weights: Tensor
    #: For each node but the logits, the share of influence held by it and by stronger nodes.
    cumulative_influence: Tensor


def prune_links(attribution: Attribution, logit_weights: Tensor, threshold: float) -> Pruned:
    """Keep the fewest links that carry ``threshold`` of the influence on the logits.

    Links from error nodes are cut apart from the rest, which they would crowd out.
    """
    weights, count = attribution.weights, len(attribution.neurons)
    shares = _shares(weights)
    influence = _influence(shares, logit_weights)
    flow = shares.mul_(torch.cat([influence[:count], logit_weights])[:, None])

    linked = torch.zeros_like(flow, dtype=torch.bool)
    errors = slice(count, weights.shape[1] - attribution.length)
    linked[:, errors] = strongest(flow[:, errors], threshold)
    flow[:, errors] = 0
    linked |= strongest(flow, threshold)
    # Every neuron stays on a path from an embedding to a logit.
    linked.scatter_(1, flow.argmax(1, keepdim=True), True)
    linked[:, :count].scatter_(0, flow[:, :count].argmax(0, keepdim=True), True)
    linked &= weights != 0
    if (links := int(linked.count_nonzero())) > MAX_LINKS:
        raise OptionError(
            f"the graph would have {links:,} links, and the limit is {MAX_LINKS:,}; "
            "lower --edge_threshold or --node_threshold"
        )
    targets, sources = linked.nonzero().unbind(1)
    return Pruned(
        sources=sources,
        targets=torch.where(targets < count, targets, targets + weights.shape[1] - count),
        weights=weights[targets, sources],
        cumulative_influence=_cumulative_share(influence),
    )


def _shares(weights: Tensor) -> Tensor:
    shares = weights.abs()
    return shares.div_(shares.sum(1, keepdim=True).clamp_min(torch.finfo(shares.dtype).tiny))


def _influence(shares: Tensor, logit_weights: Tensor) -> Tensor:
    """For each source, the sum over its paths to the logits of the product of the shares."""
    count = len(shares) - len(logit_weights)
    direct = logit_weights @ shares[count:]
    # x = direct + x S among the neurons, and S is strictly lower triangular.
    neurons: Tensor = torch.linalg.solve_triangular(
        -shares[:count, :count], direct[None, :count], upper=False, left=False, unitriangular=True
    )[0]
    return direct + neurons @ shares[:count]


def _cumulative_share(scores: Tensor) -> Tensor:
    ranked, order = scores.cpu().double().sort(descending=True, stable=True)
    return torch.empty_like(ranked).scatter_(0, order, ranked.cumsum(0) / ranked.sum())
