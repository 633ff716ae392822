"""A model's logits for chosen final hidden states, without those of all its other tokens."""

import threading
from contextvars import Context
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from spectral_trust.errors import ModelError
from spectral_trust.models.anatomy import Anatomy, Model, inference, input_device, uncompiled

# For each model that has been tried: whether `_head_logits` gives its own logits.
_HAS_USUAL_HEAD: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()
# The size of the trial's states: large enough for a soft cap to show.
_TRIAL_SCALE = 4.0
# The model scales and caps its logits in its own precision, which rounds a few times.
_ROUNDINGS = 4


def output_logits(model: Model, final_hidden: Tensor) -> Tensor:
    """The model's float32 logits for chosen final hidden states, ``(..., d) -> (..., vocab)``.

    The first call compares the usual output head with the model's own code. Where they differ,
    that code is used, at the price of a pass over one token in each call.
    """
    if model.get_output_embeddings() is None:
        raise ModelError(f"{type(model).__name__} has no output head; use AutoModelForCausalLM")
    if model not in _HAS_USUAL_HEAD:
        _HAS_USUAL_HEAD[model] = _has_usual_head(model, final_hidden)
    return (_head_logits if _HAS_USUAL_HEAD[model] else _own_logits)(model, final_hidden)


def _has_usual_head(model: Model, like: Tensor) -> bool:
    head, width = model.get_output_embeddings(), like.shape[-1]
    if getattr(head, "in_features", width) != width:
        return False
    states = torch.randn((2, width), generator=torch.Generator().manual_seed(0)) * _TRIAL_SCALE
    ours, own = (logits(model, states.to(like)) for logits in (_head_logits, _own_logits))
    tolerance = max(_ROUNDINGS * torch.finfo(like.dtype).eps, 1e-5) * ours.abs().max()
    return ours.shape == own.shape and bool((ours - own.to(ours)).abs().max() <= tolerance)


def _head_logits(model: Model, final_hidden: Tensor) -> Tensor:
    config = model.config.get_text_config()
    with torch.no_grad():
        logits: Tensor = model.get_output_embeddings()(final_hidden).float()
    if config.model_type.startswith("cohere"):
        logits *= config.logit_scale
    if divisor := getattr(config, "logits_scaling", None):
        logits /= divisor
    if factor := getattr(config, "lm_head_multiplier", None):
        logits *= factor
    if cap := getattr(config, "final_logit_softcapping", getattr(config, "logits_soft_cap", None)):
        logits.div_(cap).tanh_().mul_(cap)
    return logits


def _own_logits(model: Model, final_hidden: Tensor) -> Tensor:
    """Call the model on one token, with ``final_hidden`` in place of its decoder's output."""
    thread, states = threading.get_ident(), final_hidden.reshape(1, -1, final_hidden.shape[-1])

    def swap(_: nn.Module, __: Any, output: Any) -> None:
        if threading.get_ident() == thread:
            output.last_hidden_state = states.to(output.last_hidden_state.device)

    ids = torch.zeros((1, 1), dtype=torch.long, device=input_device(model))
    with inference(model), Anatomy.of(model).decoder.register_forward_hook(swap):
        # In a context of its own, the pass is not heard by a listener of this thread.
        output = Context().run(uncompiled(model), input_ids=ids, use_cache=False, return_dict=True)
    logits: Tensor = output.logits
    if logits.shape[:-1] != states.shape[:-1]:
        raise ModelError(
            f"the logits of {type(model).__name__} do not follow from its final states"
        )
    return logits.float().reshape(*final_hidden.shape[:-1], -1)
