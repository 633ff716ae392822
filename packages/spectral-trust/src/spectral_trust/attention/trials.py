"""Trying a model once on a few tokens, to see that what is read of it is what it computes."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, nn

from spectral_trust.attention.listener import LayerCapture, Listener, Wanted
from spectral_trust.attention.packed import Branch, Packed
from spectral_trust.attention.padded import Padded
from spectral_trust.attention.routing import listener_of, routed
from spectral_trust.errors import ModelError, first_line, is_out_of_memory
from spectral_trust.models.anatomy import (
    Anatomy,
    Model,
    context_limit,
    inference,
    input_device,
    uncompiled,
)
from spectral_trust.models.examples import Example
from spectral_trust.models.prefixes import Segment

# The tests compare each with its eager attention, padded and packed, so these need no trial.
TESTED_TYPES = (
    *("gpt2", "gpt_neox", "gptj", "gpt_oss", "opt", "llama", "smollm3", "granite"),
    *("mistral", "mixtral", "ministral", "ministral3", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe"),
    *("gemma", "gemma2", "gemma3_text", "phi", "phi3", "olmo2", "olmo3", "cohere2", "starcoder2"),
)
_TRIAL_TOKENS = 10
# How far a result may lie from the model's own, as a share of its size. In half precision the
# model's own rounding comes to several percent.
_TOLERANCE, _HALF_TOLERANCE = 0.01, 0.25
# Two copies of a text round alike, in any precision.
_COPY_TOLERANCE = 1e-4
# How a model fails when it is handed masks or positions in a form that it does not expect.
_MISFITS = RuntimeError, TypeError, AttributeError, IndexError, KeyError
# What the trials have found so far.
_READABLE: WeakSet[nn.Module] = WeakSet()
_PACKABLE: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()


def require_readable(model: Model) -> None:
    """Refuse a model whose attention or final states, as they are read, are not its own."""
    if model in _READABLE or (_is_tested(Anatomy.of(model)) and _is_stock(uncompiled(model))):
        return
    if fault := _fault(_reading_fault, model):
        raise ModelError(f"cannot read the attention of {type(model).__name__}: {fault}")
    _READABLE.add(model)


def can_pack(model: Model) -> bool:
    """Whether tokens meet only in softmax attention, and are placed by position ids alone."""
    anatomy = Anatomy.of(model)
    if not anatomy.pluggable or getattr(anatomy.config, "use_bidirectional_attention", False):
        return False
    if _is_tested(anatomy):
        return True
    if model not in _PACKABLE:
        # Llama 4 scales its queries by their place in the tensor, but only in a very long text.
        is_plain = not getattr(anatomy.config, "attn_temperature_tuning", False)
        trials = [_packing_fault] if model in _READABLE else [_packing_fault, _reading_fault]
        _PACKABLE[model] = (
            is_plain and anatomy.has_plain_cache and not any(_fault(t, model) for t in trials)
        )
    return _PACKABLE[model]


def _is_tested(anatomy: Anatomy) -> bool:
    return anatomy.config.model_type in TESTED_TYPES and _is_stock(anatomy.blocks[0])


def _is_stock(module: nn.Module) -> bool:
    return type(module).__module__.startswith("transformers.models.")


def _fault(trial: Callable[[Model], str], model: Model) -> str:
    """What ``trial`` finds wrong, or an empty text."""
    try:
        return trial(model)
    except ModelError as error:
        return str(error)
    except _MISFITS as error:
        if is_out_of_memory(error):
            raise
        return f"its code fails when attention is read from it ({first_line(error)})"


def _reading_fault(model: Model) -> str:
    example, layers = _trial_example(model), list[LayerCapture]()
    layout = Padded([example], Wanted(), input_device(model))
    final = Listener(model, layout, layers.append).run()
    if not layers:
        return "it has no softmax attention"
    if len({layer.layer for layer in layers}) < len(layers):
        return "a layer attends more than once"
    weights, own_final = _own_pass(model, layout.inputs()["input_ids"])
    pairs = [(layer.rows, weights[layer.layer]) for layer in layers if layer.layer in weights]
    is_rounded = model.dtype.itemsize < 4 or torch.is_autocast_enabled(layout.device.type)
    tolerance = _HALF_TOLERANCE if is_rounded else _TOLERANCE
    if any(_differ(*pair, tolerance) for pair in [*pairs, (final, own_final)]):
        return "what is read differs from the model's own output"
    return ""


def _packing_fault(model: Model) -> str:
    """Of two copies that share a prefix, only the first lies where it would lie alone."""
    ids = _trial_example(model).ids
    shared = Branch(Segment(0, len(ids) // 2, (0, 1)), set())
    copies = [Example(ids, range(shared.segment.stop, len(ids)))] * 2
    layout = Packed(copies, Wanted(), input_device(model), [[shared]] * 2)
    final = Listener(model, layout, lambda _: None).run()
    assert final is not None
    if not final.isfinite().all() or _differ(final[1], final[0], _COPY_TOLERANCE):
        return "its tokens know where they lie"
    decoder, tokens = Anatomy.of(model).decoder, torch.tensor([ids], device=layout.device)
    with inference(model), routed(Anatomy.of(model).config, "eager"):
        usual, counted = (
            decoder(input_ids=tokens, position_ids=positions, use_cache=False)[0]
            for positions in (None, torch.arange(len(ids), device=layout.device)[None])
        )
    return "its positions do not count from 0" if _differ(counted, usual, _COPY_TOLERANCE) else ""


def _trial_example(model: Model) -> Example:
    """Tokens from the vocabulary's first half, away from the control tokens at either end."""
    count = min(_TRIAL_TOKENS, context_limit(model) or _TRIAL_TOKENS)
    size = model.get_input_embeddings().num_embeddings
    return Example(torch.linspace(size // 8, size // 2, count).long().tolist(), range(count))


def _own_pass(model: Model, ids: Tensor) -> tuple[dict[int, Tensor], Tensor | None]:
    """The eager attention by layer, and the decoder's final states, when the model is called.

    Hooks take them, since ``output_attentions`` would leave hooks of its own behind.
    """
    anatomy, mine = Anatomy.of(model), object()
    weights: dict[int, Tensor] = {}
    finals: list[Tensor] = []

    def keep_weights(module: nn.Module, _: Any, output: Any) -> None:
        found = output[-1] if listener_of(anatomy.config) is mine else None
        if isinstance(found, Tensor) and found.ndim == 4:
            weights[layers[module]] = found

    def keep_final(_: nn.Module, __: Any, output: Any) -> None:
        if listener_of(anatomy.config) is mine:
            finals.append(output[0])

    attention = {layer: anatomy.attention(layer) for layer in range(len(anatomy.blocks))}
    layers = {found[0]: layer for layer, found in attention.items() if found}
    with inference(model), routed(anatomy.config, "eager", mine), ExitStack() as hooks:
        hooks.enter_context(anatomy.decoder.register_forward_hook(keep_final))
        for module in layers:
            hooks.enter_context(module.register_forward_hook(keep_weights))
        uncompiled(model)(input_ids=ids, use_cache=False)
    return weights, finals[-1] if finals else None


def _differ(ours: Tensor | None, own: Tensor | None, tolerance: float) -> bool:
    """NaN is no difference: whoever uses the result names the layer that overflowed."""
    if ours is None or own is None or ours.shape != own.shape:
        return True
    ours, own = ours.float(), own.to(ours.device, torch.float32)
    return bool((ours - own).abs().sum() > tolerance * own.abs().sum())
