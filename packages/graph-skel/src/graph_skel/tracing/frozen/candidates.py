"""Which neurons become nodes: those with the largest total effect on the logits."""

from math import ceil

import torch
from torch import Tensor

from graph_skel.tracing.frozen.linear import LinearModel
from graph_skel.tracing.profiles import FIRING_SHARE
from graph_skel.tracing.pruning import strongest

#: Keep at least ``MIN_NEURONS * threshold`` neurons, even if fewer reach the threshold. By default
#: that is 64, enough for the largest readable skeleton.
MIN_NEURONS = 128
#: The graph is to explain why a token is predicted, so an effect against it counts for less.
#: Chosen on 16 prompts that are not among those of ``tools/measure_verification.py``.
OPPOSING_WEIGHT = 0.25
#: Most rows (logits times positions) in one backward pass.
_MAX_ROWS = 2048


def total_effects(
    linear: LinearModel, directions: Tensor, weights: Tensor, lowest: int = 0
) -> tuple[Tensor, Tensor]:
    """Each neuron's effect along all paths, as two arrays ``(layers, positions, neurons)``.

    The first is the weighted sum of its sizes over the logits that ``directions`` read. The
    second is the signed effect on the first logit: in the linear model, zeroing the neuron lowers
    the logit by that much. Both are left at zero below the layer ``lowest``.
    """
    strength, first = torch.zeros_like(linear.activations), torch.zeros_like(linear.activations)
    readouts, size = (
        linear.logit_readouts(directions)[0],
        max(1, _MAX_ROWS // len(linear.embeddings)),
    )
    for start in range(0, len(directions), size):
        for layer, gradient in linear.back_from_logits(readouts[start : start + size]):
            effects = gradient * linear.activations[layer]
            sizes = torch.maximum(effects, -OPPOSING_WEIGHT * effects)
            strength[layer] += torch.tensordot(weights[start : start + size], sizes, dims=1)
            if not start:
                first[layer] = effects[0]
            if layer <= lowest:
                break
    return strength, first


def eligible_neurons(linear: LinearModel, all_neurons: bool) -> Tensor:
    """Which neurons may become nodes, ``(layers, positions, neurons)``.

    The first position never counts: it sees no word of the prompt, so it is part of the bias.
    Two more kinds count only with ``all_neurons``. The first layer's complete the token embedding,
    and background neurons fire on the start token too. Both set the size of the residual stream,
    which the linear model holds fixed, so it says little about what removing them does.
    """
    eligible = torch.ones_like(linear.activations, dtype=torch.bool)
    eligible[:, 0] = False
    if not all_neurons:
        eligible[0] = False
        eligible[linear.activations[:, :1] / linear.activations >= FIRING_SHARE] = False
    return eligible


def choose_neurons(strength: Tensor, share: float, limit: int, needed: Tensor) -> Tensor:
    """The ``needed`` neurons and the strongest, as sorted rows of layer, position and index.

    The strongest hold ``share`` of the sum of squared effects. Squared, because the rest are
    hundreds of thousands of slight effects of either sign, which mostly cancel.
    """
    scores = strength.square()
    wanted = max(int(strongest(scores, share).sum()), ceil(share * MIN_NEURONS))
    first = scores.flatten().topk(min(wanted, int(scores.count_nonzero()))).indices
    listed = [*needed.tolist(), *torch.stack(torch.unravel_index(first, scores.shape), 1).tolist()]
    chosen = sorted(list(dict.fromkeys(map(tuple, listed)))[:limit])
    return needed.new_tensor(chosen).view(-1, 3)
