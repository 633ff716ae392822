"""Zeroing sets of neurons: what the linear model predicts, and what the real model does.

A set is a tensor of rows: layer, position, index. A change is that of one token's logit, less
the mean logit.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from graph_skel.errors import OptionError
from graph_skel.tracing.layouts import find_layout
from graph_skel.tracing.linear import LinearModel, logit_directions

#: Most tokens in one batch of copies of the prompt.
_MAX_TOKENS = 2048
#: A stand-in is drawn from this many neurons, the nearest in size of activation.
_NEAREST = 4

#: For each layer: the set within the batch, the position and the index of each neuron.
_ByLayer = list[tuple[Tensor, ...]]


def predicted_changes(linear: LinearModel, token: Tensor, sets: Sequence[Tensor]) -> Tensor:
    """From one backward pass of the linear model; the real model is not run.

    A path through several neurons of a set is lost once, at the last of them.
    """
    readout = linear.logit_readouts(token[None])[0]
    changes = []
    for size, by_layer in _batches(sets, len(linear.mlps), len(linear.embeddings)):
        change = readout.new_zeros(size)
        for layer, gradient in linear.back_from_logits(readout.expand(size, -1)):
            rows, positions, indices = where = by_layer[layer]
            change.index_add_(
                0, rows, -gradient[where] * linear.activations[layer, positions, indices]
            )
            gradient[where] = 0
        changes.append(change)
    return torch.cat(changes)


@torch.no_grad()
def measured_changes(
    model: PreTrainedModel, token_ids: Sequence[int], token: Tensor, sets: Sequence[Tensor]
) -> Tensor:
    """From the model's own forward pass, with attention, norms and gates free to respond."""
    layout = find_layout(model)
    direction = logit_directions(layout.unembedding, token)
    ids = torch.tensor([token_ids], device=model.device)
    logits: list[Tensor] = []
    for size, by_layer in _batches([sets[0][:0], *sets], len(layout.blocks), len(token_ids)):
        with ExitStack() as hooks:
            for block, where in zip(layout.blocks, by_layer, strict=True):
                hooks.enter_context(block.mlp_out.register_forward_pre_hook(partial(_zero, where)))
            states = model.base_model(ids.expand(size, -1), use_cache=False).last_hidden_state
        logits.append(states[:, -1] @ direction)
    return torch.cat(logits)[1:] - logits[0][0]  # the first copy is intact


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


def _zero(where: tuple[Tensor, ...], _: nn.Module, inputs: tuple[Tensor]) -> None:
    inputs[0][where] = 0


def _batches(sets: Sequence[Tensor], depth: int, length: int) -> Iterator[tuple[int, _ByLayer]]:
    size = max(1, _MAX_TOKENS // length)
    for start in range(0, len(sets), size):
        batch = sets[start : start + size]
        # Columns: layer, position, index, set.
        table = torch.cat([nn.functional.pad(s, (0, 1), value=k) for k, s in enumerate(batch)])
        yield len(batch), [table[table[:, 0] == at][:, [3, 1, 2]].unbind(1) for at in range(depth)]
