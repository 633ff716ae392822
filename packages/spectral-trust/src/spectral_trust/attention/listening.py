"""Attaching to a model's attention for the calling thread alone.

transformers picks the attention function by a name in the model's config, which all threads share.
So the config stays as it is, and only reading that name gives another answer to a listening thread.
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, Protocol

from torch import Tensor, nn

from spectral_trust.errors import ModelError
from spectral_trust.models.anatomy import Anatomy

# transformers treats any name that holds "sdpa" or "flash" as one of its own.
_IMPLEMENTATION = "spectral_trust"


class Listener(Protocol):
    """What a model calls while it is listened to."""

    def mask(self, **arguments: Any) -> Tensor | None:
        """Make an attention mask, from the arguments of transformers' mask functions."""

    def attend(self, module: nn.Module, *tensors: Any, **options: Any) -> tuple[Tensor, Any]:
        """Do the work of an attention function, given query, key, value and mask."""

    def read_weights(self, weights: Tensor) -> None:
        """Take the attention ``(batch, heads, queries, keys)`` of a model with code of its own."""

    def leave_block(self, layer: int, hidden: Tensor) -> None:
        """Take the residual stream after a block, ``(batch, queries, d)``."""


# For this thread, by the id of a config: the listener, and the name that the config then gives.
_LISTENERS: ContextVar[Mapping[int, tuple[Listener, str]]] = ContextVar("listeners")
# Has an entry for each open context of any thread. While it is empty, reading the name touches no
# ContextVar, which torch.compile could not trace.
_OPEN: set[object] = set()


def is_listening(anatomy: Anatomy, listener: Listener) -> bool:
    """Whether the pass that this thread is running belongs to ``listener``."""
    found = _LISTENERS.get({}).get(id(anatomy.config))
    return found is not None and found[0] is listener


@contextmanager
def listening(anatomy: Anatomy, listener: Listener, drop_weights: bool = False) -> Iterator[None]:
    """Send this thread's passes through the model to ``listener``. Other threads' are untouched.

    ``drop_weights`` frees the attention matrix of a model with code of its own once it is read.
    """
    mine = partial(is_listening, anatomy, listener)

    def after_block(layer: int, _: nn.Module, __: Any, output: Any) -> None:
        if mine():
            listener.leave_block(layer, anatomy.residual_stream(output))

    # While the hook is being added or removed, torch may call it in another thread without kwargs.
    def ask_for_weights(_: nn.Module, args: Any, kwargs: Any = None) -> Any:
        return (args, kwargs | {"output_attentions": True}) if mine() else None

    def after_attention(module: nn.Module, _: Any, output: Any) -> Any:
        if not mine():
            return None
        if not isinstance(weights := output[-1], Tensor) or weights.ndim != 4:
            raise ModelError(f"{type(module).__name__} does not return causal attention weights")
        listener.read_weights(weights)
        return type(output)([*output[:-1], None]) if drop_weights else None

    _register()
    entry = {id(anatomy.config): (listener, _IMPLEMENTATION if anatomy.pluggable else "eager")}
    with ExitStack() as undo:
        _OPEN.add(undo)
        undo.callback(_OPEN.discard, undo)
        undo.callback(_LISTENERS.reset, _LISTENERS.set({**_LISTENERS.get({}), **entry}))
        for layer, block in enumerate(anatomy.blocks):
            undo.enter_context(block.register_forward_hook(partial(after_block, layer)))
            if not anatomy.pluggable and (found := anatomy.attention(layer)):
                undo.enter_context(found[0].register_forward_hook(after_attention))
                if "output_attentions" in inspect.signature(found[0].forward).parameters:
                    asking = found[0].register_forward_pre_hook(ask_for_weights, with_kwargs=True)
                    undo.enter_context(asking)
        yield


@cache
def _register() -> None:
    from transformers import PreTrainedConfig
    from transformers.masking_utils import AttentionMaskInterface
    from transformers.modeling_utils import AttentionInterface

    def implementation(config: Any) -> Any:
        if _OPEN and (found := _LISTENERS.get({}).get(id(config))):
            return found[1]
        return stated.fget(config)

    def attend(module: Any, *tensors: Any, **options: Any) -> tuple[Tensor, Any]:
        return _LISTENERS.get()[id(module.config)][0].attend(module, *tensors, **options)

    def mask(**arguments: Any) -> Tensor | None:
        return _LISTENERS.get()[id(arguments["config"])][0].mask(**arguments)

    AttentionInterface.register(_IMPLEMENTATION, attend)
    AttentionMaskInterface.register(_IMPLEMENTATION, mask)  # or sliding windows vanish
    stated = vars(PreTrainedConfig)["_attn_implementation"]
    setattr(PreTrainedConfig, "_attn_implementation", stated.getter(implementation))  # noqa: B010
