"""A model made linear around one prompt.

With attention patterns, norm scales and activation gates held at the values they took on the
prompt, every step is affine. Each part here gives the transpose of its linear map (``back``), so a
backward pass is a few matrix products with no autograd tape, and the constant that it adds.

A gradient is ``(targets, positions, width)``, and may cover only the first positions.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from graph_skel.errors import GraphSkelError
from graph_skel.tracing.layouts import Affine, Block, affine, find_layout

#: The input and output of each module in the forward pass.
_Calls = dict[nn.Module, tuple[Tensor, Any]]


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
    def _heads(self) -> tuple[int, int, int]:
        """Value heads, query heads that share each, and the width of a head."""
        width = self.out.weight.shape[1] // len(self.pattern)
        value_heads = len(self.value.weight) // width
        return value_heads, len(self.pattern) // value_heads, width

    def back(self, gradient: Tensor) -> Tensor:
        count = gradient.shape[1]
        if self.post_gain is not None:
            gradient = gradient * self.post_gain[:count]
        mixed = (gradient @ self.out.weight).unflatten(-1, self._heads)
        pattern = self.pattern[:, :count, :count].unflatten(0, self._heads[:2])
        values = torch.einsum("tqvsw,vsqk->tkvw", mixed, pattern).flatten(2)
        return self.norm.back(values @ self.value.weight)

    def constant(self) -> Tensor:
        """What the sublayer writes when its input is zero. A pattern's rows sum to one."""
        value_heads, sharing, width = self._heads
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

    def write(self, activations: Tensor, positions: Tensor | slice = slice(None)) -> Tensor:
        """What rows of activations, at these positions, add to the residual stream."""
        return self._scaled(activations @ self.out.weight.T, positions)

    def outputs(self, positions: Tensor, neurons: Tensor) -> Tensor:
        """What each of these neurons adds to the residual stream, ``(neurons, width)``."""
        rows = self.out.weight.T[neurons] * self.activations[positions, neurons, None]
        return self._scaled(rows, positions)

    def readouts(self, positions: Tensor, neurons: Tensor) -> tuple[Tensor, Tensor]:
        """``(w, b)`` for which each of these neurons is ``w . x + b`` of the residual stream."""
        gates = self.gates[positions, neurons]
        weights = self.norm.back(self.into.weight[neurons] * gates[:, None], positions)
        return weights, self.into(self.norm.shift)[neurons] * gates

    def back_to_neurons(self, gradient: Tensor) -> Tensor:
        return self._scaled(gradient, slice(None)) @ self.out.weight

    def back_from_neurons(self, gradient: Tensor) -> Tensor:
        return self.norm.back((gradient * self.gates) @ self.into.weight)

    def constant(self) -> Tensor:
        """The output bias, and all that the first position writes, which no prompt changes."""
        written = torch.zeros_like(self.norm.gain)
        written[:1] = self.write(self.activations[:1], slice(1))
        if self.out.bias is not None:
            written += self._scaled(self.out.bias, slice(None))
        return written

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
    unembedding: Tensor  # (vocabulary, width)
    final_state: Tensor  # (width,), after the final norm, at the last position
    probabilities: Tensor  # (vocabulary,), of the next token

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

    def logit_readouts(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """``(w, b)`` for which each logit is ``w . x + b`` of the last residual stream."""
        directions = logit_directions(self.unembedding, tokens)
        return self.final_norm.back(directions, slice(-1, None)), directions @ self.final_norm.shift

    def back_from_logits(self, readouts: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Each layer, last first, with the gradient at its neurons along all paths.

        Zeroing an entry before taking the next layer holds that neuron fixed.
        """
        gradient = readouts.new_zeros(len(readouts), *self.embeddings.shape)
        gradient[:, -1] = readouts
        for layer, mlp in reversed(list(enumerate(self.mlps))):
            at_neurons = mlp.back_to_neurons(gradient)
            yield layer, at_neurons
            gradient += mlp.back_from_neurons(at_neurons)
            gradient += self.attentions[layer].back(gradient)


def logit_directions(unembedding: Tensor, tokens: Tensor) -> Tensor:
    """Rows that read each token's logit less the mean logit, which the softmax ignores."""
    return unembedding[tokens] - unembedding.mean(0)


@torch.no_grad()
def linearise(model: PreTrainedModel, token_ids: Sequence[int]) -> LinearModel:
    """Run the model once and freeze it. It must use eager attention, which gives its patterns."""
    layout = find_layout(model)
    calls: _Calls = {}

    def record(module: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> None:
        calls[module] = (inputs[0][0] if inputs else torch.empty(0), output)

    watched = [module for block in layout.blocks for module in vars(block).values() if module]
    with ExitStack() as hooks:
        for module in [*watched, layout.final_norm]:
            hooks.enter_context(module.register_forward_hook(record))
        ids = torch.tensor([token_ids], device=model.device)
        logits = model(ids, use_cache=False, logits_to_keep=1).logits[0, -1]
    if not logits.isfinite().all():
        raise GraphSkelError("the model's logits on this prompt are not finite")

    stream = calls[layout.blocks[0].attention_norm][0]
    table = layout.position_embeddings
    positions = torch.zeros_like(stream) if table is None else table[: len(stream)]
    return LinearModel(
        embeddings=stream - positions,
        position_embeddings=positions,
        attentions=[_freeze_attention(block, calls) for block in layout.blocks],
        mlps=[_freeze_mlp(block, calls) for block in layout.blocks],
        final_norm=_freeze_norm(layout.final_norm, calls),
        unembedding=layout.unembedding,
        final_state=calls[layout.final_norm][1][0, -1],
        probabilities=logits.softmax(-1),
    )


def _freeze_norm(norm: nn.Module, calls: _Calls) -> FrozenNorm:
    x = calls[norm][0]
    if isinstance(norm, nn.LayerNorm):
        scale = (x.var(-1, correction=0, keepdim=True) + norm.eps).rsqrt()
        return FrozenNorm(scale * norm.weight, norm.bias, centres=True)
    # RMS norms differ in how they store the gain (Gemma's is 1 + weight), so ask the module:
    # an input of all ones comes out as the gain over sqrt(1 + eps).
    eps = getattr(norm, "variance_epsilon", None) or getattr(norm, "eps")  # noqa: B009
    gain = norm.forward(torch.ones_like(x[0])) * (1 + eps) ** 0.5
    scale = (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    return FrozenNorm(scale * gain, torch.zeros_like(gain), centres=False)


def _post_gain(norm: nn.Module | None, calls: _Calls) -> Tensor | None:
    return None if norm is None else _freeze_norm(norm, calls).gain


def _freeze_attention(block: Block, calls: _Calls) -> FrozenAttention:
    return FrozenAttention(
        norm=_freeze_norm(block.attention_norm, calls),
        value=block.value_map,
        pattern=calls[block.attention][1][1][0],
        out=affine(block.attention_out),
        post_gain=_post_gain(block.attention_post_norm, calls),
    )


def _freeze_mlp(block: Block, calls: _Calls) -> FrozenMLP:
    activations, linear_part = calls[block.mlp_out][0], calls[block.mlp_in][1][0]
    return FrozenMLP(
        norm=_freeze_norm(block.mlp_norm, calls),
        into=affine(block.mlp_in),
        gates=torch.where(linear_part == 0, 0, activations / linear_part),
        activations=activations,
        out=affine(block.mlp_out),
        post_gain=_post_gain(block.mlp_post_norm, calls),
    )
