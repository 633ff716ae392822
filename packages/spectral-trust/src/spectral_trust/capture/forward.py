"""One forward pass that hands each layer's attention to a callback, then drops it."""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from torch import Tensor, nn

from spectral_trust.capture.anatomy import Anatomy, Model, inference, input_device
from spectral_trust.capture.batching import Example, check_length, pad_right
from spectral_trust.capture.recorder import Finished, LayerCapture, Recorder
from spectral_trust.capture.scores import Scores, take_rows
from spectral_trust.errors import InputError, ModelError

# transformers treats any name that holds "sdpa" or "flash" as one of its own.
_IMPLEMENTATION = "spectral_trust"
_ACTIVE: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def capture(
    model: Model,
    examples: Sequence[Example],
    on_layer: Callable[[LayerCapture], None],
    *,
    column_sums: bool = False,
    hidden: bool = False,
    mean_heads: bool = False,
    layers: Collection[int] | None = None,
) -> Tensor | None:
    """Run the examples as one batch, calling ``on_layer`` for each layer that has attention.

    Returns the final hidden state, ``(batch, T, d)``. With ``layers``, only those are read, the
    pass stops after the last of them, and nothing is returned. No logits or cache are made.
    ``mean_heads`` averages the rows over the heads as they are computed, leaving one head.
    """
    anatomy = Anatomy.of(model)
    vocabulary = model.get_input_embeddings().num_embeddings
    for example in examples:
        check_length(model, len(example.ids))
        if not example.rows or min(example.rows) < 0 or max(example.rows) >= len(example.ids):
            raise InputError(f"the wanted rows are not among the {len(example.ids)} tokens")
        if min(example.ids) < 0 or max(example.ids) >= vocabulary:
            raise InputError("a token id is outside the model's vocabulary; is this its tokenizer?")
    # Padding goes on the right, where causal attention cannot see it. So no mask or position ids
    # are needed, and SDPA keeps its fastest kernel.
    ids = pad_right([example.ids for example in examples], input_device(model))
    recorder = Recorder(examples, on_layer, column_sums, hidden, mean_heads, layers)
    final = None
    with inference(model), _recording(anatomy, recorder), suppress(Finished):
        final = anatomy.decoder(
            input_ids=ids,
            use_cache=False,
            output_attentions=False,
            output_hidden_states=False,
        )[0]
    if recorder.last_read is None:
        raise ModelError(f"{type(model).__name__} has no softmax attention in the layers asked for")
    if final is None:
        return None
    return take_rows(final[:, None], pad_right([e.rows for e in examples], final.device))[:, 0]


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **kwargs: Any
) -> tuple[Tensor, None]:
    """The attention function that the model calls while it is being read."""
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    recorder = _ACTIVE.get()
    scaling = kwargs.get("scaling") or query.shape[-1] ** -0.5
    extras = kwargs.get("softcap"), kwargs.get("s_aux"), kwargs.get("position_bias")
    scores = Scores(query, key, attention_mask, scaling, *extras)
    output = None
    if recorder is not None and recorder.wanted:
        if attention_mask is None and not getattr(module, "is_causal", True):
            raise ModelError(f"{type(module).__name__} looks both ways; expected a causal model")
        output = recorder.read_scores(scores, value)
    if output is None and scores.fusable:
        output, _ = sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
    return scores.output(value) if output is None else output, None


@cache
def _register() -> None:
    from transformers.masking_utils import AttentionMaskInterface, sdpa_mask
    from transformers.modeling_utils import AttentionInterface

    AttentionInterface.register(_IMPLEMENTATION, _attend)
    AttentionMaskInterface.register(_IMPLEMENTATION, sdpa_mask)  # or sliding windows vanish


@contextmanager
def _recording(anatomy: Anatomy, recorder: Recorder) -> Iterator[None]:
    def after_block(layer: int, _: nn.Module, __: Any, output: Any) -> None:
        if _ACTIVE.get() is recorder:
            recorder.leave_block(layer, anatomy.residual_stream(output))

    def ask_for_weights(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        return args, kwargs | {"output_attentions": True}

    def after_attention(module: nn.Module, _: Any, output: Any) -> Any:
        if _ACTIVE.get() is not recorder:
            return output
        weights = output[-1]
        if not isinstance(weights, Tensor) or weights.ndim != 4 or weights[:, :, 0, 1:].gt(0).any():
            raise ModelError(f"{type(module).__name__} does not return causal attention weights")
        if recorder.wanted:
            recorder.read_weights(weights)
        return type(output)([*output[:-1], None])  # or the model would keep every layer's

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
