"""Which neurons become nodes: those with the largest total effect on the logits."""

import torch
from torch import Tensor

from graph_skel.tracing.linear import LinearModel

#: Neurons are added until they hold this share of the sum of squared effects. The rest are
#: hundreds of thousands of slight effects of either sign, which pruning would drop anyway.
EFFECT_SHARE = 0.8
#: Taken even so, where a few huge effects hold that share by themselves.
FEWEST_NEURONS = 1024
#: A neuron fires on a token where it has at least this share of its activation at the node.
FIRING_SHARE = 0.5
#: Most rows (logits times positions) in one backward pass.
_MAX_ROWS = 2048


def total_effects(linear: LinearModel, tokens: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each neuron's effect along all paths, as two arrays ``(layers, positions, neurons)``.

    The first is the weighted sum of the magnitudes over the logits of ``tokens``. The second is
    the signed effect on the first logit: zeroing the neuron lowers it by that in the linear model.
    """
    strength, first = torch.zeros_like(linear.activations), torch.empty_like(linear.activations)
    readouts, size = linear.logit_readouts(tokens)[0], max(1, _MAX_ROWS // len(linear.embeddings))
    for start in range(0, len(tokens), size):
        for layer, gradient in linear.back_from_logits(readouts[start : start + size]):
            effects = gradient * linear.activations[layer]
            strength[layer] += torch.tensordot(weights[start : start + size], effects.abs(), dims=1)
            if not start:
                first[layer] = effects[0]
    return strength, first


def choose_neurons(
    linear: LinearModel, strength: Tensor, limit: int, *, all_neurons: bool = False
) -> Tensor:
    """The strongest neurons, as sorted rows of layer, position and index.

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
    ranked = strongest(scores.flatten(), 1, limit)
    needed = max(len(strongest(scores.flatten(), EFFECT_SHARE, limit)), FEWEST_NEURONS)
    return torch.stack(torch.unravel_index(ranked[:needed].sort().values, scores.shape), dim=1)


def strongest(scores: Tensor, share: float, limit: int | None = None) -> Tensor:
    """Indices of the fewest scores, ``limit`` at most, that make up ``share`` of their sum.

    >>> strongest(torch.tensor([1.0, 6.0, 0.0, 3.0]), 0.8)
    tensor([1, 3])
    """
    top = scores.topk(min(limit or len(scores), len(scores)))
    ranked = top.values.cpu().double()
    needed = ranked > 0
    if share < 1:
        needed &= ranked.cumsum(0) - ranked < share * scores.cpu().sum(dtype=torch.float64)
    return top.indices[: int(needed.sum())]
