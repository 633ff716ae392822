"""A model made linear around one prompt.

With attention patterns, norm scales and activation gates held at the values they took on the
prompt, every step is affine. Each part here gives the transpose of its linear map (``back``), so a
backward pass is a few matrix products with no autograd tape, and the constant that it adds.

A gradient is ``(targets, positions, width)``, and may cover only the first positions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from graph_skel.models.sublayers import MLP, Affine, Attended, Attention, Fired, Norm
from graph_skel.models.transformer import Run, SublayerRun, Transformer


@dataclass(frozen=True)
class FrozenNorm:
    """A layer or RMS norm that divides by the size its input had on the prompt."""

    gain: Tensor  # (positions, width), the division included
    shift: Tensor  # (width,)
    centres: bool

    def back(self, gradient: Tensor, positions: Tensor | slice | None = None) -> Tensor:
        gradient = (
            gradient * self.gain[slice(gradient.shape[1]) if positions is None else positions]
        )
        return gradient.sub_(gradient.mean(-1, keepdim=True)) if self.centres else gradient


@dataclass(frozen=True)
class FrozenAttention:
    """An attention sublayer, norms included, that moves values by a fixed pattern."""

    norm: FrozenNorm
    value: Affine
    pattern: Tensor  # (heads, queries, keys)
    out: Affine
    post_gain: Tensor | None  # (positions, width), of a norm on the output

    @property
    def head_shape(self) -> tuple[int, int, int]:
        """Value heads, query heads that share each, and the width of a head."""
        width = self.out.weight.shape[1] // len(self.pattern)
        value_heads = len(self.value.weight) // width
        return value_heads, len(self.pattern) // value_heads, width

    def back(self, gradient: Tensor) -> Tensor:
        return self.back_from_heads(self.back_to_heads(gradient))

    def back_to_heads(self, gradient: Tensor) -> Tensor:
        """The gradient at the heads' outputs, ``(targets, positions, *head_shape)``."""
        if self.post_gain is not None:
            gradient = gradient * self.post_gain[: gradient.shape[1]]
        return torch.unflatten(self.out.back(gradient), -1, self.head_shape)

    def back_from_heads(self, at_heads: Tensor) -> Tensor:
        count = at_heads.shape[1]
        pattern = self.pattern[:, :count, :count].unflatten(0, self.head_shape[:2])
        values = torch.einsum("tqvsw,vsqk->tkvw", at_heads, pattern).flatten(2)
        return self.norm.back(self.value.back(values))

    def constant(self) -> Tensor:
        """What the sublayer writes when its input is zero. A pattern's rows sum to one."""
        value_heads, sharing, width = self.head_shape
        values = self.value(self.norm.shift).view(value_heads, 1, width)
        written = self.out(values.expand(-1, sharing, -1).flatten())
        return written if self.post_gain is None else written * self.post_gain


@dataclass(frozen=True)
class FrozenMLP:
    """An MLP whose neuron is ``gate * into(norm(x))``, with the gate fixed.

    The gate is ``act(z) / z`` for a plain MLP and ``act(gate_proj(x))`` for a gated one.
    """

    norm: FrozenNorm
    into: Affine
    gates: Tensor  # (positions, neurons)
    activations: Tensor  # (positions, neurons)
    out: Affine
    post_gain: Tensor | None
    written: Tensor  # (positions, width): all that it adds to the residual stream
    is_parallel: bool

    def outputs(self, positions: Tensor, neurons: Tensor) -> Tensor:
        """What each of these neurons adds to the residual stream, ``(neurons, width)``."""
        rows = self.out.columns(neurons) * self.activations[positions, neurons, None]
        return self._scaled(rows, positions)

    def readouts(self, positions: Tensor, neurons: Tensor) -> tuple[Tensor, Tensor]:
        """``(w, b)`` for which each of these neurons is ``w . x + b`` of the residual stream."""
        gates = self.gates[positions, neurons]
        into = self.into.rows(neurons)
        weights = self.norm.back(into.weight * gates[:, None], positions)
        return weights, into(self.norm.shift) * gates

    def back_to_neurons(self, gradient: Tensor, positions: slice) -> Tensor:
        return self.out.back(self._scaled(gradient, positions))

    def back_from_neurons(self, gradient: Tensor, positions: slice) -> Tensor:
        return self.norm.back(self.into.back(gradient * self.gates[positions]), positions)

    def split(self, positions: Tensor, neurons: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What the MLP writes, in three parts.

        They are the `outputs` of these neurons, the sum of all others at each position, and a
        constant: the output bias, and all that the first position writes, which no prompt changes.
        """
        outputs = self.outputs(positions, neurons)
        constant = torch.zeros_like(self.written)
        if self.out.bias is not None:
            constant += self._scaled(self.out.bias, slice(None))
        constant[0] = self.written[0]
        return outputs, (self.written - constant).index_add(0, positions, -outputs), constant

    def _scaled(self, written: Tensor, positions: Tensor | slice) -> Tensor:
        return written if self.post_gain is None else written * self.post_gain[positions]


@dataclass(frozen=True)
class LinearModel:
    """The frozen sublayers, and what the real model computed on the prompt."""

    embeddings: Tensor  # (positions, width)
    position_embeddings: Tensor  # zero where the model has none
    attentions: list[FrozenAttention]
    mlps: list[FrozenMLP]
    final_norm: FrozenNorm
    final_state: Tensor  # (width,), after the final norm, at the last position

    @cached_property
    def activations(self) -> Tensor:
        """``(layers, positions, neurons)``."""
        return torch.stack([mlp.activations for mlp in self.mlps])

    def outputs(self, neurons: Tensor) -> Tensor:
        """What each row of layer, position and index adds to the residual stream."""
        written = self.embeddings.new_empty(len(neurons), self.embeddings.shape[1])
        for layer in neurons[:, 0].unique().tolist():
            rows = neurons[:, 0] == layer
            written[rows] = self.mlps[layer].outputs(neurons[rows, 1], neurons[rows, 2])
        return written

    def logit_readouts(self, directions: Tensor) -> tuple[Tensor, Tensor]:
        """``(w, b)`` for which each logit is ``w . x + b`` of the last residual stream.

        ``directions`` read the logits from the final state, ``(logits, width)``.
        """
        return self.final_norm.back(directions, slice(-1, None)), directions @ self.final_norm.shift

    def back_from_logits(self, readouts: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Each layer, last first, with the gradient at its neurons along all paths.

        Zeroing an entry before taking the next layer holds that neuron fixed. The first position
        counts as bias, and its gradient is left at zero.
        """
        gradient = readouts.new_zeros(len(readouts), *self.embeddings.shape)
        gradient[:, -1] = readouts
        for layer, mlp in reversed(list(enumerate(self.mlps))):
            # The last MLP reaches the logits only from the last position.
            live = slice(-1 if layer == len(self.mlps) - 1 else 1, None)
            at_neurons = readouts.new_zeros(len(readouts), *mlp.activations.shape)
            at_neurons[:, live] = mlp.back_to_neurons(gradient[:, live].contiguous(), live)
            yield layer, at_neurons
            if layer:
                at_attention = gradient.clone() if mlp.is_parallel else gradient
                gradient[:, live] += mlp.back_from_neurons(at_neurons[:, live], live)
                gradient += self.attentions[layer].back(at_attention)


def linearise(transformer: Transformer, run: Run) -> LinearModel:
    """Freeze the model at the first row of ``run``."""
    stream, table = run.steps[0].stream[0], transformer.position_embeddings
    positions = torch.zeros_like(stream) if table is None else table[: len(stream)]
    parts = list(zip(transformer.sublayers, run.steps, strict=True))
    return LinearModel(
        embeddings=stream - positions,
        position_embeddings=positions,
        attentions=[_freeze_attention(s, step) for s, step in parts if isinstance(s, Attention)],
        mlps=[_freeze_mlp(s, step) for s, step in parts if isinstance(s, MLP)],
        final_norm=_freeze_norm(transformer.final_norm, run.stream[0]),
        final_state=transformer.final_state(run)[0],
    )


def _freeze_norm(norm: Norm, x: Tensor) -> FrozenNorm:
    shift = torch.zeros_like(norm.gain) if norm.shift is None else norm.shift
    return FrozenNorm(norm.scale(x), shift, centres=norm.shift is not None)


def _freeze_attention(attention: Attention, step: SublayerRun) -> FrozenAttention:
    return FrozenAttention(
        norm=_freeze_norm(attention.norm, step.stream[0]),
        value=attention.value,
        pattern=cast(Attended, step.reading).pattern[0],
        out=attention.out,
        post_gain=attention.post_norm.scale(step.projected[0]) if attention.post_norm else None,
    )


def _freeze_mlp(mlp: MLP, step: SublayerRun) -> FrozenMLP:
    activations, linear_part = step.units[0, ..., 0], cast(Fired, step.reading).linear_part[0]
    post_gain = mlp.post_norm.scale(step.projected[0]) if mlp.post_norm else None
    return FrozenMLP(
        norm=_freeze_norm(mlp.norm, step.stream[0]),
        into=mlp.into,
        gates=torch.where(linear_part == 0, 0, activations / linear_part),
        activations=activations,
        out=mlp.out,
        post_gain=post_gain,
        written=step.projected[0] if post_gain is None else step.projected[0] * post_gain,
        is_parallel=mlp.is_parallel,
    )
