"""Which heads carry a link from one position to another.

Each path of such a link leaves the source's position through exactly one head. The link's weight
is split among the heads by that rule, so the parts add up to it.
"""

from itertools import pairwise

import torch
from torch import Tensor

from graph_skel.models.sublayers import Affine
from graph_skel.tracing.frozen.linear import LinearModel

CARRIERS_SHOWN = 3
#: Most numbers held for one batch of targets (128 MB).
_MAX_PARTS = 2**25


class Carriers:
    """Collects the main heads of each link while `direct_effects` runs its backward passes.

    Args:
        linear: The frozen model.
        neurons: The graph's neurons, as sorted rows of layer, position and index.
        targets: How many rows the attribution has.
        extended: Whether the first layer's error nodes count as part of the embeddings.
    """

    def __init__(self, linear: LinearModel, neurons: Tensor, targets: int, extended: bool) -> None:
        self._linear = linear
        depth, length = len(linear.mlps), len(linear.embeddings)
        # Sources in the order of the attribution's columns. Embeddings are written in layer -1.
        grid = torch.arange((depth + 1) * length, device=neurons.device)
        layers = torch.cat([neurons[:, 0], (grid // length + 1) % (depth + 1) - 1])
        positions = torch.cat([neurons[:, 1], grid % length])
        # From here on they are sorted by position. Those at the last one reach no other.
        order = positions.argsort(stable=True)[: int((positions < length - 1).sum())]
        self._places = torch.full_like(positions, -1)
        self._places[order] = torch.arange(len(order), device=order.device)
        self._bounds = [0, *positions[order].bincount().cumsum(0).tolist()]
        self._values = self._source_values(neurons, order, layers, positions, extended)

        self._head_count = len(linear.attentions[0].pattern)
        self.max_batch = max(1, _MAX_PARTS // (len(order) * depth * self._head_count))
        shape = targets, len(order), min(CARRIERS_SHOWN, depth * self._head_count)
        self._parts = linear.embeddings.new_zeros(shape)
        self._heads = torch.zeros(shape, dtype=torch.int16, device=order.device)

    def begin(self, targets: int, reach: int) -> None:
        """Start a pass of this many targets, which covers the first ``reach`` positions."""
        shape = len(self._values), self._bounds[reach - 1], targets, self._head_count
        self._pass = self._parts.new_zeros(shape)

    def note(self, layer: int, at_heads: Tensor) -> None:
        """Take in one layer's gradient at its heads, for the first targets of the pass."""
        count, reach, value_heads, sharing, _ = at_heads.shape
        away = self._linear.attentions[layer].pattern[:, :reach, : reach - 1].tril(-1)
        moved = torch.einsum(
            "tqvsw,vsqk->kvtsw", at_heads, away.unflatten(0, (value_heads, sharing))
        )
        for position, (start, end) in enumerate(pairwise(self._bounds[:reach])):
            values = self._values[layer][start:end].transpose(0, 1)
            parts = (values @ moved[position].flatten(1, 2).mT).unflatten(2, (count, sharing))
            self._pass[layer, start:end, :count] = parts.permute(1, 2, 0, 3).flatten(2)

    def finish(self, targets: Tensor) -> None:
        """Keep the main heads of the pass that has ended, whose rows were ``targets``."""
        parts = self._pass.permute(2, 1, 0, 3).flatten(2)
        best = parts.abs().topk(self._parts.shape[2]).indices
        self._parts[targets, : parts.shape[1]] = parts.gather(2, best)
        self._heads[targets, : parts.shape[1]] = best.short()

    def of(self, rows: Tensor, columns: Tensor) -> list[list[tuple[int, int, float]]]:
        """For each of these links, its main heads: layer, head and part of the weight."""
        places = self._places[columns]
        parts = self._parts[rows, places] * (places >= 0)[:, None]
        return [
            [
                (*divmod(head, self._head_count), part)
                for head, part in zip(*link, strict=True)
                if part
            ]
            for link in zip(self._heads[rows, places].tolist(), parts.tolist(), strict=True)
        ]

    def _source_values(
        self, neurons: Tensor, order: Tensor, layers: Tensor, positions: Tensor, extended: bool
    ) -> list[Tensor]:
        """For each layer, each source's part of the values, ``(sources, value heads, width)``.

        That includes what heads have added to the source without moving it.
        """
        linear, length = self._linear, len(self._linear.embeddings)
        split = [
            mlp.split(*neurons[neurons[:, 0] == layer, 1:].unbind(1))
            for layer, mlp in enumerate(linear.mlps)
        ]
        errors = [part[1] for part in split]
        vectors = torch.cat([*(part[0] for part in split), *errors, linear.embeddings])[order]
        layers, positions, found = layers[order], positions[order], []
        for layer, attention in enumerate(linear.attentions):
            value_heads, _, width = attention.head_shape
            live = (layers < layer).nonzero()[:, 0]
            at, x = positions[live], vectors[live]
            x = x - x.mean(-1, keepdim=True) if attention.norm.centres else x
            values = Affine(attention.value.weight)(x * attention.norm.gain[at])
            values = values.unflatten(1, (value_heads, width))
            found.append(
                values.new_zeros(len(order), value_heads, width).index_copy(0, live, values)
            )
            staying = attention.pattern[:, at, at].T.unflatten(1, (value_heads, -1))
            written = Affine(attention.out.weight)(
                (staying[..., None] * values[:, :, None]).flatten(1)
            )
            vectors[live] += (
                written if attention.post_gain is None else written * attention.post_gain[at]
            )
            if extended and not layer:
                vectors[layers == -1] += errors[0][: length - 1]
        return found
