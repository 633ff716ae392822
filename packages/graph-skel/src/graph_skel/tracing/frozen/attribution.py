"""Direct effects in the linear model: the links between embeddings, neurons and logits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from graph_skel.tracing.frozen.carriers import Carriers
from graph_skel.tracing.frozen.linear import FrozenMLP, LinearModel

#: Most numbers in one gradient (64 MB): a long prompt gets smaller batches.
_MAX_GRADIENT = 2**24
#: Reading the weights for one more pass takes about as long as this many more rows of gradient.
_ROWS_WORTH_A_PASS = 40


@dataclass(frozen=True)
class Attribution:
    """Every direct effect between the nodes of one prompt.

    Sources (columns) are the neurons, an error node for each layer and position, and the
    embeddings. Targets (rows) are the same neurons, then the logits. A target's row and its
    bias sum to its value.
    """

    neurons: Tensor  # (n, 3): layer, position, index; sorted
    weights: Tensor  # (n + logits, n + layers * positions + positions)
    biases: Tensor  # (n + logits,)
    values: Tensor  # (n + logits,), from the real model
    length: int  # of the prompt

    def extend_embeddings(self) -> None:
        """Count the first layer's error nodes as part of the embeddings under them.

        The first MLP completes the token embedding, and in some models dwarfs it: without it,
        next to nothing in the graph would lead back to the prompt.
        """
        first_layer = self.weights[:, len(self.neurons) :][:, : self.length]
        self.weights[:, -self.length :] += first_layer
        first_layer.zero_()


def direct_effects(
    linear: LinearModel,
    neurons: Tensor,
    directions: Tensor,
    *,
    carriers: Carriers | None = None,
    batch_size: int = 256,
    progress: Callable[[int, int], None] | None = None,
) -> Attribution:
    """Attribute ``neurons``, and the logits that ``directions`` read, to all that precedes them.

    A direct effect passes through attention and the residual stream, never through a neuron.
    ``carriers`` is filled in on the way. ``progress`` is told how many targets are done, and of
    how many.
    """
    depth, (length, width) = len(linear.mlps), linear.embeddings.shape
    by_layer = [neurons[neurons[:, 0] == layer, 1:].unbind(1) for layer in range(depth)]
    layered = list(zip(linear.mlps, by_layer, strict=True))
    readouts = [mlp.readouts(*where) for mlp, where in layered]
    readouts.append(linear.logit_readouts(directions))
    readout, biases = (torch.cat(parts) for parts in zip(*readouts, strict=True))
    values = [mlp.activations[where] for mlp, where in layered]
    values.append(directions @ linear.final_state)

    layers = torch.cat([neurons[:, 0], neurons.new_full((len(directions),), depth)])
    positions = torch.cat([neurons[:, 1], neurons.new_full((len(directions),), length - 1)])
    sources = [_layer_sources(mlp, *where) for mlp, where in layered]
    weights = readout.new_empty(len(layers), len(neurons) + (depth + 1) * length)
    done = 0
    batch_size = min(batch_size, carriers.max_batch) if carriers else batch_size
    for position, batch in _batches(positions, batch_size, width):
        gradient = readout.new_zeros(len(batch), position + 1, width)
        gradient[torch.arange(len(batch)), positions[batch]] = readout[batch]
        if carriers:
            carriers.begin(len(batch), position + 1)
        weights[batch], upstream_bias = _sweep(linear, sources, gradient, layers[batch], carriers)
        if carriers:
            carriers.finish(batch)
        biases[batch] += upstream_bias
        done += len(batch)
        if progress:
            progress(done, len(layers))
    return Attribution(neurons, weights, biases, torch.cat(values), length)


@dataclass(frozen=True)
class _Sources:
    """What one layer's MLP writes to the residual stream, split among its nodes."""

    neurons: Tensor  # (chosen, width)
    spans: list[tuple[int, slice]]  # the rows of `neurons` at each position
    errors: Tensor  # (positions, width): all other neurons together
    constant: Tensor  # (positions, width)


def _layer_sources(mlp: FrozenMLP, positions: Tensor, indices: Tensor) -> _Sources:
    outputs, errors, constant = mlp.split(positions, indices)
    present, counts = positions.unique_consecutive(return_counts=True)
    edges = [0, *counts.cumsum(0).tolist()]
    spans = [(p, slice(*ends)) for p, ends in zip(present.tolist(), pairwise(edges), strict=True)]
    return _Sources(outputs, spans, errors, constant)


def _batches(positions: Tensor, batch_size: int, width: int) -> Iterator[tuple[int, Tensor]]:
    """The last position that a pass must cover, and its targets, deepest first.

    A pass skips the positions after its targets. Positions with few targets share one.
    """
    present, counts = (column.tolist() for column in positions.unique(return_counts=True))
    while present:
        last = first = present.pop()
        counts.pop()
        while present and counts[-1] * (last - present[-1]) <= _ROWS_WORTH_A_PASS:
            first, _ = present.pop(), counts.pop()
        size = max(1, min(batch_size, _MAX_GRADIENT // ((last + 1) * width)))
        targets = ((positions >= first) & (positions <= last)).nonzero()[:, 0]
        yield from ((last, batch) for batch in targets.flip(0).split(size))


def _sweep(
    linear: LinearModel,
    sources: list[_Sources],
    gradient: Tensor,
    layers: Tensor,
    carriers: Carriers | None,
) -> tuple[Tensor, Tensor]:
    """One backward pass for targets sorted deepest first; each joins at its own layer."""
    targets, reach, _ = gradient.shape
    length, depth = len(linear.embeddings), len(sources)
    from_neurons = [gradient.new_zeros(targets, len(source.neurons)) for source in sources]
    from_rest = gradient.new_zeros(targets, depth + 1, length)
    bias = gradient.new_zeros(targets)
    # at_least[l] targets lie in layer l or deeper.
    at_least = layers.bincount(minlength=depth + 1).flip(0).cumsum(0).flip(0).tolist()

    def dot(live: Tensor, written: Tensor) -> Tensor:
        return torch.einsum("tpw,pw->tp", live, written.expand(length, -1)[:reach])

    for layer in reversed(range(depth)):
        source, attention = sources[layer], linear.attentions[layer]
        if count := at_least[layer + 1]:
            live = gradient[:count]
            for position, span in source.spans:
                if position < reach:
                    from_neurons[layer][:count, span] = live[:, position] @ source.neurons[span].T
            from_rest[:count, layer, :reach] = dot(live, source.errors)
            bias[:count] += dot(live, source.constant).sum(1)
        if count := at_least[layer + linear.mlps[layer].is_parallel]:
            live = gradient[:count]
            bias[:count] += dot(live, attention.constant()).sum(1)
            at_heads = attention.back_to_heads(live)
            if carriers:
                carriers.note(layer, at_heads)
            live += attention.back_from_heads(at_heads)
    from_rest[:, depth, :reach] = dot(gradient, linear.embeddings)
    bias += dot(gradient, linear.position_embeddings).sum(1)
    return torch.cat([*from_neurons, from_rest.flatten(1)], dim=1), bias
