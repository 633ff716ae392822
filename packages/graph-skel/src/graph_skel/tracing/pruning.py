"""Cutting the links of a dense attribution down to those that carry most of the influence."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from graph_skel.errors import OptionError

MAX_TRACED_LINKS = 5_000_000


@dataclass(frozen=True)
class PrunedLinks:
    """Nodes are numbered: heads and neurons, every error node, embeddings, logits."""

    sources: Tensor
    targets: Tensor
    rows: Tensor
    """Each target's row in the weights that were pruned."""
    weights: Tensor
    #: For each node but the logits, the share of influence held by it and by stronger nodes.
    cumulative_influence: Tensor


def prune_links(
    weights: Tensor, embeddings: int, logit_weights: Tensor, threshold: float
) -> PrunedLinks:
    """Keep the fewest links that carry ``threshold`` of the influence on the logits.

    Links from error nodes are cut apart from the rest, which they would crowd out.

    Args:
        weights: Rows are the heads and neurons in the order in which they run, then the logits.
            Columns are the same heads and neurons, then error nodes, then embeddings.
        embeddings: How many columns are embeddings.
        logit_weights: How much each logit counts.
        threshold: From 0 to 1.
    """
    count = len(weights) - len(logit_weights)
    shares = _shares(weights)
    influence = _influence(shares, logit_weights)
    flow = shares.mul_(torch.cat([influence[:count], logit_weights])[:, None])

    linked = torch.zeros_like(flow, dtype=torch.bool)
    errors = slice(count, weights.shape[1] - embeddings)
    linked[:, errors] = strongest(flow[:, errors], threshold)
    flow[:, errors] = 0
    linked |= strongest(flow, threshold)
    # Every head and neuron stays on a path from an embedding to a logit.
    linked.scatter_(1, flow.argmax(1, keepdim=True), True)
    linked[:, :count].scatter_(0, flow[:, :count].argmax(0, keepdim=True), True)
    linked &= weights != 0
    if (links := int(linked.count_nonzero())) > MAX_TRACED_LINKS:
        raise OptionError(
            f"the graph would have {links:,} links, and the limit is {MAX_TRACED_LINKS:,}; "
            "lower `edge_threshold` or `node_threshold`"
        )
    targets, sources = linked.nonzero().unbind(1)
    return PrunedLinks(
        sources=sources,
        targets=torch.where(targets < count, targets, targets + weights.shape[1] - count),
        rows=targets,
        weights=weights[targets, sources],
        cumulative_influence=_cumulative_share(influence),
    )


def error_share(weights: Tensor, embeddings: int, logit_weights: Tensor) -> float:
    """The share of the logits' influence that starts at error nodes, not at embeddings.

    The arguments are those of `prune_links`.
    """
    starts = _influence(_shares(weights), logit_weights)[len(weights) - len(logit_weights) :]
    return float(starts[:-embeddings].sum() / starts.sum().clamp_min(1e-30))


def strongest(scores: Tensor, share: float) -> Tensor:
    """A mask of the fewest positive scores that make up ``share`` of their sum.

    >>> strongest(torch.tensor([1.0, 6.0, 0.0, 3.0]), 0.8)
    tensor([False,  True, False,  True])
    """
    # NumPy sorts values alone; torch would hold an index for each of millions of links.
    values = scores.numpy(force=True)
    ranked = np.sort(values[values > 0])
    if not len(ranked):
        return scores > 0
    sums = ranked.cumsum(dtype=np.float64)
    dropped = np.searchsorted(sums[:-1], (1 - share) * sums[-1], side="right")
    return scores >= float(ranked[dropped])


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
