"""Switching attention heads off."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from torch import Tensor, nn

from spectral_trust.errors import InputError, ModelError
from spectral_trust.models.anatomy import Anatomy, Model


@contextmanager
def ablated(model: Model, heads: Collection[tuple[int, int]]) -> Iterator[None]:
    """Zero the output of each ``(layer, head)`` while the block runs, in this thread only.

    The head still attends, so its own metrics stay; its block's output and later layers change.
    Other threads that run the ``model`` meanwhile get its usual output.
    """
    if not heads:
        yield
        return
    anatomy = Anatomy.of(model)
    count = anatomy.decoder.config.get_text_config().num_attention_heads
    by_layer = defaultdict(list)
    for layer, head in heads:
        if not (0 <= layer < len(anatomy.blocks) and 0 <= head < count):
            raise InputError(
                f"there is no head {layer}:{head}; the model has layers 0 to "
                f"{len(anatomy.blocks) - 1} and heads 0 to {count - 1}"
            )
        by_layer[layer].append(head)
    with ExitStack() as hooks:
        for layer, silenced in by_layer.items():
            found = anatomy.attention(layer)
            if found is None:
                raise InputError(f"layer {layer} has no attention heads to ablate")
            attention, projection = found
            if getattr(attention, "slow_but_exact", False) and attention.pretraining_tp != 1:
                raise ModelError("heads cannot be ablated with slow_but_exact; switch it off")
            hook = partial(_zero_heads, silenced, count, threading.get_ident())
            hooks.enter_context(projection.register_forward_pre_hook(hook))
        yield


def _zero_heads(
    heads: list[int], count: int, thread: int, _: nn.Module, inputs: tuple[Tensor, ...]
) -> tuple[Tensor, ...]:
    if threading.get_ident() != thread:
        return inputs
    by_head = inputs[0].unflatten(-1, (count, -1)).clone()
    by_head[..., heads, :] = 0
    return (by_head.flatten(-2), *inputs[1:])
