"""Zeroing sets of neurons: what the linear model predicts, and random sets to compare with.

A set is a tensor of rows: layer, position, index.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from graph_skel.errors import OptionError
from graph_skel.models.patching import in_batches
from graph_skel.tracing.frozen.linear import LinearModel

#: A random neuron is drawn from this many, the nearest in size of activation.
_NEAREST = 4


def predicted_changes(linear: LinearModel, direction: Tensor, sets: Sequence[Tensor]) -> Tensor:
    """The change in the logit that ``direction`` reads, for each set. The real model is not run.

    A path through several neurons of a set is lost once, at the last of them.
    """
    readout = linear.logit_readouts(direction[None])[0]
    changes = []
    for batch in in_batches(len(sets), len(linear.embeddings)):
        # Columns: layer, position, index, set.
        table = torch.cat(
            [nn.functional.pad(s, (0, 1), value=k) for k, s in enumerate(sets[batch])]
        )
        change = readout.new_zeros(len(sets[batch]))
        for layer, gradient in linear.back_from_logits(readout.expand(len(change), -1)):
            _, positions, indices, rows = table[table[:, 0] == layer].unbind(1)
            lost = (
                gradient[rows, positions, indices] * linear.activations[layer, positions, indices]
            )
            change.index_add_(0, rows, -lost)
            gradient[rows, positions, indices] = 0
        changes.append(change)
    return torch.cat(changes)


def matched_neurons(activations: Tensor, neurons: Tensor, generator: torch.Generator) -> Tensor:
    """For each neuron a random other of its layer and position, of about its size; all distinct."""
    sizes = activations.abs()
    taken = torch.zeros_like(sizes, dtype=torch.bool)
    taken[neurons.unbind(1)] = True
    matched = neurons.clone()
    # The largest first: they have the fewest peers.
    for row in sizes[neurons.unbind(1)].argsort(descending=True, stable=True).tolist():
        layer, position, index = neurons[row].tolist()
        free = (~taken[layer, position]).nonzero()[:, 0]
        if not len(free):
            raise OptionError(f"layer {layer} has too few other neurons to draw random ones from")
        gaps = (sizes[layer, position, free] - sizes[layer, position, index]).abs()
        nearest = free[gaps.topk(min(_NEAREST, len(free)), largest=False).indices]
        matched[row, 2] = nearest[int(torch.randint(len(nearest), (), generator=generator))]
        taken[layer, position, matched[row, 2]] = True
    return matched
