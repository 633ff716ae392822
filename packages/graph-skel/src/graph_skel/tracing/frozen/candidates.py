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


def choose_neurons(
    linear: LinearModel, strength: Tensor, share: float, limit: int, *, all_neurons: bool = False
) -> Tensor:
    """The strongest neurons, as sorted rows of layer, position and index.

    They hold ``share`` of the sum of squared effects. Squared, because the rest are hundreds of
    thousands of slight effects of either sign, which mostly cancel.

    The first position never counts: it sees no word of the prompt, so it is part of the bias.
    Two more kinds count only with ``all_neurons``. The first layer's complete the token embedding,
    and background neurons fire on the start token too. Both set the size of the residual stream,
    which the linear model holds fixed, so it says little about what removing them does.
    """
    scores = strength.square()
    scores[:, 0] = 0
    if not all_neurons:
        scores[0] = 0
        scores[linear.activations[:, :1] / linear.activations >= FIRING_SHARE] = 0
    wanted = max(int(strongest(scores, share).sum()), ceil(share * MIN_NEURONS))
    chosen = scores.flatten().topk(min(wanted, limit, int(scores.count_nonzero()))).indices
    return torch.stack(torch.unravel_index(chosen.sort().values, scores.shape), dim=1)
