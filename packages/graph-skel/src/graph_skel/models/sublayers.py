"""The parts of a transformer, computed in float32 on views of a model's weights.

A sublayer is an attention block or an MLP. Its *units* are its heads or its neurons: the inputs of
its output projection, ``(batch, positions, units, width)``. A neuron has width 1.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn


class _CastProduct(torch.autograd.Function):
    """``x @ matrix`` for a matrix of another type or device. Keeps no float32 copy of it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor) -> Tensor:
        ctx.matrix = matrix
        return (x.to(matrix.device) @ matrix.float()).to(x.device)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _product(gradients[0], ctx.matrix.T), None


def _product(x: Tensor, matrix: Tensor) -> Tensor:
    if (matrix.dtype, matrix.device) == (x.dtype, x.device):
        return x @ matrix
    product: Tensor = _CastProduct.apply(x, matrix)
    return product


@dataclass(frozen=True)
class Affine:
    """``x @ weight.T + bias``. The weight may have any floating type, and lie on any device."""

    weight: Tensor  # (outputs, inputs)
    bias: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        product = _product(x, self.weight.T)
        return product if self.bias is None else product + self.bias

    def back(self, gradient: Tensor) -> Tensor:
        """The gradient at the inputs, given that at the outputs."""
        return _product(gradient, self.weight)

    def rows(self, outputs: Tensor) -> "Affine":
        """The map to these outputs only."""
        wanted, is_transposed = outputs.to(self.weight.device), self.weight.stride(0) == 1
        # Gathering across the order in memory would be many times slower.
        weight = self.weight.T.index_select(1, wanted).T if is_transposed else self.weight[wanted]
        weight = weight.to(outputs.device, torch.float32)
        return Affine(weight, None if self.bias is None else self.bias[outputs])

    def columns(self, inputs: Tensor) -> Tensor:
        """What one unit of each of these inputs adds to the output, ``(inputs, outputs)``."""
        return Affine(self.weight.T).rows(inputs).weight


@dataclass(frozen=True)
class Norm:
    """A layer norm if it has a ``shift``, and otherwise an RMS norm."""

    gain: Tensor
    shift: Tensor | None
    eps: float

    def __call__(self, x: Tensor) -> Tensor:
        if self.shift is None:
            return x * self.scale(x)
        return nn.functional.layer_norm(x, self.gain.shape, self.gain, self.shift, self.eps)

    def scale(self, x: Tensor) -> Tensor:
        """What each entry of ``x`` is multiplied by: the gain over the size of its row."""
        centred = x if self.shift is None else x - x.mean(-1, keepdim=True)
        return (centred.square().mean(-1, keepdim=True) + self.eps).rsqrt() * self.gain


class Attended(NamedTuple):
    """What attention computed. Keys and values are ``(batch, positions, key heads, width)``."""

    units: Tensor
    pattern: Tensor  # (batch, heads, queries, keys)
    keys: Tensor
    values: Tensor


@dataclass(frozen=True, kw_only=True)
class Attention:
    """Causal self-attention. Several heads may share one key and value head."""

    norm: Norm
    query: Affine
    key: Affine
    value: Affine
    out: Affine
    width: int
    scaling: float
    post_norm: Norm | None = None
    query_norm: Norm | None = None
    key_norm: Norm | None = None
    rotation: tuple[Tensor, Tensor] | None = None
    """Cosines and sines of rotary embeddings, ``(positions, width)``, or of a head's first part."""
    window: int | None = None
    soft_cap: float | None = None
    past: tuple[Tensor, Tensor] | None = None
    """Keys and values of the positions before the input's first."""

    @property
    def sharing(self) -> int:
        """How many heads share one key and value head."""
        return len(self.query.weight) // len(self.key.weight)

    def read(self, stream: Tensor) -> Attended:
        normed = self.norm(stream)
        return self.attend(normed, normed, normed)

    def attend(self, for_queries: Tensor, for_keys: Tensor, for_values: Tensor) -> Attended:
        """Attention with a normed input of its own for each of the three projections."""
        start = 0 if self.past is None else self.past[0].shape[1]
        queries = self._placed(self.query(for_queries), self.query_norm, start)
        keys = self._placed(self.key(for_keys), self.key_norm, start)
        values = self.value(for_values).unflatten(-1, (-1, self.width))
        if self.past is not None:
            keys, values = (
                torch.cat([old.expand(len(new), -1, -1, -1), new], dim=1)
                for old, new in zip(self.past, (keys, values), strict=True)
            )
        queries = queries.unflatten(2, (-1, self.sharing))
        scores = torch.einsum("bqgsw,bkgw->bgsqk", queries, keys) * self.scaling
        if self.soft_cap:
            scores = torch.tanh(scores / self.soft_cap) * self.soft_cap
        positions = torch.arange(keys.shape[1], device=keys.device)
        distance = positions[start:, None] - positions
        hidden = (distance < 0) | (distance >= (self.window or len(positions)))
        pattern = scores.masked_fill(hidden, -torch.inf).softmax(-1)
        units = torch.einsum("bgsqk,bkgw->bqgsw", pattern, values)
        return Attended(units.flatten(2, 3), pattern.flatten(1, 2), keys, values)

    def only(self, heads: Tensor) -> Self:
        """This sublayer with only these heads, and no output bias."""
        shared = heads // self.sharing
        own_rows, shared_rows = (unit_rows(each, self.width) for each in (heads, shared))
        return replace(
            self,
            query=self.query.rows(own_rows),
            key=self.key.rows(shared_rows),
            value=self.value.rows(shared_rows),
            out=Affine(self.out.columns(own_rows).T),
            past=self.past_of(heads),
        )

    def past_of(self, heads: Tensor) -> tuple[Tensor, Tensor] | None:
        """The `past`, with a key and a value for each of these heads."""
        shared = heads // self.sharing
        return self.past and (self.past[0][:, :, shared], self.past[1][:, :, shared])

    def _placed(self, projected: Tensor, norm: Norm | None, start: int) -> Tensor:
        heads = projected.unflatten(-1, (-1, self.width))
        heads = heads if norm is None else norm(heads)
        if self.rotation is None:
            return heads
        cos, sin = (table[start : start + heads.shape[1], None] for table in self.rotation)
        turning, rest = heads[..., : cos.shape[-1]], heads[..., cos.shape[-1] :]
        first, second = turning.chunk(2, dim=-1)
        turned = turning * cos + torch.cat([-second, first], dim=-1) * sin
        return torch.cat([turned, rest], dim=-1) if rest.shape[-1] else turned


class Fired(NamedTuple):
    """What an MLP computed."""

    units: Tensor
    linear_part: Tensor  # (batch, positions, neurons): the output of `MLP.into`


@dataclass(frozen=True, kw_only=True)
class MLP:
    """A neuron is ``activation(into(x))``, or with a gate ``activation(gate(x)) * into(x)``."""

    norm: Norm
    into: Affine
    activation: Callable[[Tensor], Tensor]
    out: Affine
    gate: Affine | None = None
    post_norm: Norm | None = None
    width: int = 1
    is_parallel: bool = False
    """Whether it reads what its layer's attention reads, and so not what that writes."""

    def read(self, stream: Tensor) -> Fired:
        linear_part = self.into(normed := self.norm(stream))
        if self.gate is None:
            return Fired(self.activation(linear_part)[..., None], linear_part)
        return Fired((self.activation(self.gate(normed)) * linear_part)[..., None], linear_part)

    def only(self, neurons: Tensor) -> Self:
        """This sublayer with only these neurons, and no output bias."""
        return replace(
            self,
            into=self.into.rows(neurons),
            gate=self.gate and self.gate.rows(neurons),
            out=Affine(self.out.columns(neurons).T),
        )


def unit_rows(units: Tensor, width: int) -> Tensor:
    """The entries that these units take up when all units are laid end to end.

    >>> unit_rows(torch.tensor([0, 2]), 2).tolist()
    [0, 1, 4, 5]
    """
    return (units[:, None] * width + torch.arange(width, device=units.device)).flatten()
