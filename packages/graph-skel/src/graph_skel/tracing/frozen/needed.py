"""Which neurons the real model needs: those whose zeroing lowers the target most.

The frozen model holds attention and gates fixed, and so misses what makes up for a lost neuron.
Here the model's own gradient picks a few at a time, with the earlier picks already zeroed.
"""

import torch
from torch import Tensor

from graph_skel.models.patching import Patch, run_patched
from graph_skel.models.transformer import FIRST_MLP, Readout, Run, Transformer

#: How many neurons are ranked after each round. A default skeleton has those of all but the last.
ROUNDS = 4, 9, 15, 22, 30, 60


def rank_neurons(
    transformer: Transformer, embeddings: Tensor, run: Run, readout: Readout, eligible: Tensor
) -> tuple[Tensor, Tensor]:
    """The needed neurons in order, as rows of layer, position and index, and all first effects.

    Args:
        transformer: The model.
        embeddings: The prompt's, ``(positions, width)``.
        run: Theirs, from `with_gradients`.
        readout: Of the target.
        eligible: Which neurons may be picked, ``(layers, positions, neurons)``.

    Returns:
        The effects are `Measured.output_effects` on the target, shaped as ``eligible`` is.
    """
    lowest, free = int(not eligible[0].any()), eligible.clone()
    ranked, current, found = eligible.new_zeros((0, 3), dtype=torch.long), run, []
    for count in ROUNDS:
        probabilities = transformer.next_logits(current)[0].softmax(-1)
        gradients = readout.neuron_gradients(current, probabilities, lowest)
        found.append(gradients * torch.cat(current.units[FIRST_MLP::2])[..., 0])
        effects = (found[-1] * free).flatten()
        best = effects.topk(min(count - len(ranked), int((effects > 0).sum()))).indices
        free.view(-1)[best] = False
        ranked = torch.cat([ranked, torch.stack(torch.unravel_index(best, free.shape), dim=1)])
        if count < ROUNDS[-1]:
            sites = torch.cat([2 * ranked[:, :1] + FIRST_MLP, ranked[:, 1:]], dim=1)
            zeroed = Patch(sites, [units.detach() for units in run.units], scale=0)
            with torch.enable_grad():
                inputs = embeddings[None].clone().requires_grad_()
                current = run_patched(transformer, inputs, [[zeroed]], keep=True)
    return ranked, found[0]
