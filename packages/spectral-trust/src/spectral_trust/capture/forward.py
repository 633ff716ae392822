"""One forward pass that hands each layer's attention to a callback, then drops it."""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from spectral_trust.capture.anatomy import Anatomy, Model, inference
from spectral_trust.capture.batching import Example, check_length
from spectral_trust.capture.rows import Scores, future_bias, grouped_matmul, take_rows, widened
from spectral_trust.errors import InputError, ModelError

# transformers treats any name that holds "sdpa" or "flash" as one of its own.
_IMPLEMENTATION = "spectral_trust"


@dataclass(frozen=True)
class LayerCapture:
    """One layer of a batch, padded on the right; attention is zero wherever there is padding.

    ``R`` is the most rows that an example wants, and ``T`` the longest example.
    """

    layer: int
    rows: Tensor  # (batch, heads, R, T): the wanted queries against all keys
    column_sums: Tensor | None = None  # (batch, heads, T), over all of an example's rows
    diagonal: Tensor | None = None  # (batch, heads, T)
    hidden: Tensor | None = None  # (batch, R, d): the block's output at the wanted rows


def capture(
    model: Model,
    examples: Sequence[Example],
    on_layer: Callable[[LayerCapture], None],
    *,
    column_sums: bool = False,
    hidden: bool = False,
    layers: Collection[int] | None = None,
) -> Tensor | None:
    """Run the examples as one batch, calling ``on_layer`` for each layer that has attention.

    Returns the final hidden state, ``(batch, T, d)``. With ``layers``, only those are read, the
    pass stops after the last of them, and nothing is returned. No logits or cache are made.
    """
    anatomy = Anatomy.of(model)
    embeddings = model.get_input_embeddings().weight
    for example in examples:
        check_length(model, len(example.ids))
        if not example.rows or min(example.rows) < 0 or max(example.rows) >= len(example.ids):
            raise InputError(f"the wanted rows are not among the {len(example.ids)} tokens")
        if min(example.ids) < 0 or max(example.ids) >= len(embeddings):
            raise InputError("a token id is outside the model's vocabulary; is this its tokenizer?")
    # Padding goes on the right, where causal attention cannot see it. So no mask or position ids
    # are needed, and SDPA keeps its fastest kernel.
    ids = _padded([example.ids for example in examples], _input_device(embeddings))
    recorder = _Recorder(examples, on_layer, column_sums, hidden, layers)
    final = None
    with inference(model), _recording(anatomy, recorder), suppress(_Finished):
        final = anatomy.decoder(
            input_ids=ids,
            use_cache=False,
            output_attentions=False,
            output_hidden_states=False,
        )[0]
    if not recorder.delivered:
        raise ModelError(f"{type(model).__name__} has no softmax attention in the layers asked for")
    return final


def _input_device(embeddings: Tensor) -> torch.device:
    return torch.device("cpu") if embeddings.is_meta else embeddings.device


def _padded(sequences: Sequence[Sequence[int]], device: torch.device | None = None) -> Tensor:
    longest = max(map(len, sequences))
    return torch.tensor([[*s, *[s[-1]] * (longest - len(s))] for s in sequences], device=device)


class _Finished(Exception):
    """Ends the forward pass once the last wanted layer is read."""


class _Positions:
    """Index tensors of a batch on one device, made once for all layers."""

    def __init__(self, examples: Sequence[Example], device: torch.device) -> None:
        self.rows = _padded([example.rows for example in examples], device)
        self.lengths = [len(example.ids) for example in examples]
        self.real_rows = self._real([len(example.rows) for example in examples])
        self.real_tokens = self._real(self.lengths)
        self.every_row = all(example.rows == range(max(self.lengths)) for example in examples)

    @cached_property
    def causal_bias(self) -> Tensor:
        return future_bias(self.rows, max(self.lengths))

    def _real(self, counts: list[int]) -> Tensor | None:
        """Ones and zeros, ``(batch, 1, longest, 1)``, or ``None`` if nothing is padding."""
        if min(counts) == max(counts):
            return None
        real = torch.arange(max(counts)) < torch.tensor(counts)[:, None]
        return real[:, None, :, None].to(self.rows.device, torch.float32)


class _Recorder:
    """The state of one pass: which block is running, and what was read from it so far."""

    def __init__(
        self,
        examples: Sequence[Example],
        on_layer: Callable[[LayerCapture], None],
        column_sums: bool,
        hidden: bool,
        layers: Collection[int] | None,
    ) -> None:
        self.on_layer, self.column_sums, self.hidden = on_layer, column_sums, hidden
        self.layers = layers
        self.positions = cache(partial(_Positions, examples))
        self.layer = 0
        self.pending: LayerCapture | None = None
        self.delivered = 0

    @property
    def wanted(self) -> bool:
        return self.layers is None or self.layer in self.layers

    def read_scores(self, scores: Scores, value: Tensor, fusable: bool) -> Tensor | None:
        """Read a layer, and return its output if that came as a by-product."""
        at = self.positions(value.device)
        # Probabilities that are needed anyway also give the output, unless half-precision SDPA
        # would be faster, and closer to what the model does by itself.
        reuse = not fusable or widened(value[..., :0]).dtype == value.dtype
        if at.every_row:
            weights = scores.rows(at.rows, at.causal_bias)
            output = grouped_matmul(weights, widened(value)) if reuse else None
            self._keep(at, weights, [(0, weights)])
            return None if output is None else output.transpose(1, 2).to(value.dtype).contiguous()
        outputs: list[Tensor] = []
        chunks = _weighing(scores, value, outputs) if reuse else scores.sweep()
        self._keep(at, scores.rows(at.rows, at.causal_bias), chunks)
        return torch.cat(outputs, dim=1) if outputs else None

    def read_weights(self, weights: Tensor) -> None:
        """Read a layer whose whole attention matrix the model has formed."""
        at = self.positions(weights.device)
        self._keep(at, widened(take_rows(weights, at.rows)), [(0, weights)])

    def _keep(self, at: _Positions, rows: Tensor, chunks: Any) -> None:
        if self.pending is not None:
            raise ModelError(f"layer {self.layer} attends more than once, which is not supported")
        sums = diagonal = None
        if self.column_sums:
            sums, diagonal = rows.new_zeros((2, *rows.shape[:2], rows.shape[-1]))
            for start, chunk in chunks:
                stop, chunk = start + chunk.shape[-2], widened(chunk)
                if at.real_tokens is not None and stop > min(at.lengths):
                    chunk.mul_(at.real_tokens[:, :, start:stop])
                sums[..., :stop] += chunk.sum(-2)
                diagonal[..., start:stop] = chunk.diagonal(start, -2, -1)
        if at.real_rows is not None:
            rows.mul_(at.real_rows)
        self.pending = LayerCapture(self.layer, rows, sums, diagonal)
        if not self.hidden:
            self._deliver(self.pending)  # now, so that the rows are gone before the MLP's peak

    def _deliver(self, layer: LayerCapture) -> None:
        self.on_layer(layer)
        self.delivered += 1
        self.pending = replace(layer, rows=layer.rows.new_empty(0))

    def leave_block(self, layer: int, output: Tensor) -> None:
        if self.pending is not None and self.hidden:
            rows = self.positions(output.device).rows
            self._deliver(replace(self.pending, hidden=take_rows(output[:, None], rows)[:, 0]))
        self.layer, self.pending = layer + 1, None
        if self.layers is not None and layer >= max(self.layers, default=0):
            raise _Finished


_ACTIVE: ContextVar[_Recorder | None] = ContextVar("recorder", default=None)


def _weighing(scores: Scores, value: Tensor, outputs: list[Tensor]) -> Iterator[tuple[int, Tensor]]:
    """Sweep all rows, adding each chunk's share of the attention output to ``outputs``."""
    wide = widened(value).contiguous()
    for start, chunk in scores.sweep():
        weighed = grouped_matmul(chunk, wide[:, :, : chunk.shape[-1]])
        outputs.append(weighed.transpose(1, 2).to(value.dtype))
        yield start, chunk


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **kwargs: Any
) -> tuple[Tensor, None]:
    """The attention function that the model calls while it is being read."""
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    recorder = _ACTIVE.get()
    scaling = kwargs.get("scaling") or query.shape[-1] ** -0.5
    extras = kwargs.get("softcap"), kwargs.get("s_aux"), kwargs.get("position_bias")
    scores = Scores(query, key, attention_mask, scaling, *extras)
    fusable = scores.softcap is None and scores.sinks is None  # SDPA knows neither
    output = None
    if recorder is not None and recorder.wanted:
        if attention_mask is None and not getattr(module, "is_causal", True):
            raise ModelError(f"{type(module).__name__} looks both ways; expected a causal model")
        output = recorder.read_scores(scores, value, fusable)
    if output is None and fusable:
        output, _ = sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
    elif output is None:
        outputs: list[Tensor] = []
        for _ in _weighing(scores, value, outputs):
            pass
        output = torch.cat(outputs, dim=1)
    return output, None


@cache
def _register() -> None:
    from transformers.masking_utils import AttentionMaskInterface, sdpa_mask
    from transformers.modeling_utils import AttentionInterface

    AttentionInterface.register(_IMPLEMENTATION, _attend)
    AttentionMaskInterface.register(_IMPLEMENTATION, sdpa_mask)  # or sliding windows vanish


@contextmanager
def _recording(anatomy: Anatomy, recorder: _Recorder) -> Iterator[None]:
    def after_block(layer: int, _: nn.Module, __: Any, output: Any) -> None:
        if _ACTIVE.get() is recorder:
            recorder.leave_block(layer, output if isinstance(output, Tensor) else output[0])

    def ask_for_weights(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        return args, kwargs | {"output_attentions": True}

    def after_attention(_: nn.Module, __: Any, output: Any) -> Any:
        if _ACTIVE.get() is not recorder:
            return output
        if recorder.wanted:
            recorder.read_weights(output[-1])
        return (*output[:-1], None)

    _register()
    config = anatomy.decoder.config.get_text_config()
    with ExitStack() as undo:
        undo.callback(_ACTIVE.reset, _ACTIVE.set(recorder))
        # The public setter also rewrites every sub-config, which could not be undone exactly.
        undo.callback(setattr, config, "_attn_implementation_internal", config._attn_implementation)
        config._attn_implementation_internal = _IMPLEMENTATION if anatomy.pluggable else "eager"
        for layer, block in enumerate(anatomy.blocks):
            undo.enter_context(block.register_forward_hook(partial(after_block, layer)))
            if not anatomy.pluggable and (found := anatomy.attention(layer)):
                undo.enter_context(found[0].register_forward_hook(after_attention))
                if "output_attentions" in inspect.signature(found[0].forward).parameters:
                    asking = found[0].register_forward_pre_hook(ask_for_weights, with_kwargs=True)
                    undo.enter_context(asking)
        yield
