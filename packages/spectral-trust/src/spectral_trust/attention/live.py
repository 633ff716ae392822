"""Reading attention from the caller's own forward passes, with or without a cache."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from spectral_trust.attention.listener import LayerCapture, Layout, Listener, Wanted
from spectral_trust.attention.routing import process_wide
from spectral_trust.attention.scores import AttentionCall, Scores
from spectral_trust.attention.trials import require_readable
from spectral_trust.models.anatomy import Model
from spectral_trust.precision import widened

# A listener's state changes at every step, so a compiled pass would be compiled anew each time.
_without_compiling = process_wide(partial(torch.compiler.set_stance, "force_eager"))


class Live(Layout):
    """The ``Layout`` of the caller's passes, whose results it leaves as they are.

    The running pass has its queries at the positions from ``past`` on, and all are wanted.
    """

    def __init__(
        self, model: Model, on_layer: Callable[[LayerCapture], None], hidden: bool
    ) -> None:
        super().__init__(Wanted(hidden=hidden))
        require_readable(model)
        self.listener = Listener(model, self, on_layer)
        self.implementation = self.listener.anatomy.implementation
        self.drops_cap = False  # SDPA has no soft cap, and some transformers releases leave it out
        self.past, self.is_static = 0, False
        self.arguments: dict[str, Any] = {}

    @contextmanager
    def observing(self) -> Iterator[None]:
        """Listen to this thread's passes for the length of the block."""
        with _without_compiling(), self.listener.listening():
            yield

    def begin_pass(self, arguments: dict[str, Any]) -> None:
        """Note the decoder's keyword ``arguments``, and how many tokens their cache holds."""
        self.arguments = arguments
        self.past = int(arguments[name].get_seq_length()) if (name := self.cache_name) else 0
        self.is_static = getattr(arguments[name], "is_compileable", False) if name else False

    @property
    def cache_name(self) -> str | None:
        """The argument that holds the cache; transformers has renamed it."""
        return next((k for k, v in self.arguments.items() if hasattr(v, "get_seq_length")), None)

    def mask(self, **arguments: Any) -> Tensor | None:
        """The mask that the model would have made by itself."""
        from transformers.masking_utils import eager_mask, sdpa_mask

        usual = eager_mask if self.implementation == "eager" else sdpa_mask
        mask: Tensor | None = usual(**arguments)
        return mask

    def attend(self, layer: int, call: AttentionCall) -> tuple[Tensor, LayerCapture | None]:
        """Read a layer, and compute it as the model would have; flash attention becomes SDPA."""
        from transformers.integrations.sdpa_attention import sdpa_attention_forward

        length = self.past + call.tensors[0].shape[2]
        scores, value = call.parts(None if self.is_static else length)
        if self.implementation == "sdpa" and scores.softcap is not None:
            scores, self.drops_cap = replace(scores, softcap=None), True
        filled = scores.up_to(length) if scores.key.shape[2] > length else scores
        captured = self.read(layer, filled, length)
        if self.implementation == "eager":
            usual = sys.modules[type(call.module).__module__].eager_attention_forward
        elif self.implementation == "sdpa" or scores.fusable:
            usual = sdpa_attention_forward
        else:
            return scores.output(value).nan_to_num(), captured  # padding attends to nothing
        output, call.weights = usual(call.module, *call.tensors, **call.options)
        return output, captured

    def read_weights(self, layer: int, weights: Tensor) -> LayerCapture | None:
        """Read a layer of a model with attention code of its own."""
        length = self.past + weights.shape[2]
        return self.read(layer, weights.detach()[..., :length], length)

    @torch.no_grad()
    def read(self, layer: int, attention: Scores | Tensor, length: int) -> LayerCapture | None:
        """Take a layer's scores or weights. Their last key is at position ``length - 1``."""
        weights = attention.whole() if isinstance(attention, Scores) else widened(attention)
        rows = on_all_keys(weights, length)
        if (real := self.real_queries(attention)) is not None:
            rows = rows.where(real[:, None, :, None].to(rows.device), 0)
        return LayerCapture(layer, rows)

    def wanted_states(self, hidden: Tensor) -> Tensor:
        """The hidden states of all the pass's tokens."""
        return hidden.detach().clone()

    def real_queries(self, attention: Scores | Tensor) -> Tensor | None:
        """Which of the pass's tokens are not padding, ``(batch, queries)``; ``None`` if all."""
        count = (attention.query if isinstance(attention, Scores) else attention).shape[2]
        given = self.arguments.get("attention_mask")
        if isinstance(given, Tensor) and given.ndim == 2:
            return given[:, self.past : self.past + count].bool()
        if isinstance(attention, Tensor) or attention.mask is None:
            return None
        itself = attention.mask[:, 0, :, -count:].diagonal(0, 1, 2)  # padding is hidden from itself
        return itself if itself.dtype == torch.bool else itself == 0


def on_all_keys(weights: Tensor, length: int, fill: float = 0.0) -> Tensor:
    """Weights on the newest keys as weights on all ``length``: a sliding cache drops the oldest."""
    return nn.functional.pad(weights, (length - weights.shape[-1], 0), value=fill)


@contextmanager
def record_attention(
    model: Model, on_layer: Callable[[LayerCapture], None] | None = None, *, hidden: bool = False
) -> Iterator[list[LayerCapture]]:
    """Read the attention of every pass that this thread makes through ``model`` in the block.

    The passes give their usual results, and other threads are not affected.

    Args:
        model: A causal model, with any attention implementation.
        on_layer: Gets each layer of each pass. Without it, they gather in the yielded list.
        hidden: Also give each block's output.

    Yields:
        A list of ``LayerCapture``. The ``rows`` are ``(batch, heads, Q, T)``: the pass's Q tokens
        against all T so far, cached ones included, padded as the caller padded them.
    """
    layers: list[LayerCapture] = []
    with Live(model, on_layer or layers.append, hidden).observing():
        yield layers
