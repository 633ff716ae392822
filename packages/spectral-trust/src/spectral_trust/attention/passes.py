"""Reading attention from the caller's own forward passes, with or without a cache."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from spectral_trust.attention.listening import is_listening, listening
from spectral_trust.attention.recorder import LayerCapture
from spectral_trust.attention.scores import Scores
from spectral_trust.models.anatomy import Anatomy, Model
from spectral_trust.precision import widened


class Observer:
    """Listens to passes without changing their results. A subclass says what to keep.

    The running pass has its queries at the positions from ``past`` on.
    """

    def __init__(self, model: Model) -> None:
        self.anatomy = Anatomy.of(model)
        self.implementation = self.anatomy.config._attn_implementation_internal
        self.drops_cap = False  # SDPA has no soft cap, and some transformers releases leave it out
        self.layer = self.past = 0
        self.arguments: dict[str, Any] = {}

    def read(self, attention: Scores | Tensor, length: int) -> None:
        """Take a layer's scores or weights. Their last key is at position ``length - 1``."""
        raise NotImplementedError

    def leave_block(self, layer: int, hidden: Tensor) -> None:
        """Move on to the next block."""
        self.layer = layer + 1

    def begin_pass(self, arguments: dict[str, Any]) -> None:
        """Note the decoder's keyword ``arguments``, and how many tokens their cache holds."""
        self.arguments, self.layer = arguments, 0
        self.past = int(arguments[name].get_seq_length()) if (name := self.cache_name) else 0

    @property
    def cache_name(self) -> str | None:
        """The argument that holds the cache; transformers has renamed it."""
        return next((k for k, v in self.arguments.items() if hasattr(v, "get_seq_length")), None)

    @contextmanager
    def observing(self) -> Iterator[None]:
        """Listen to this thread's passes for the length of the block."""

        def before(_: nn.Module, __: Any, arguments: Any = None) -> None:
            if is_listening(self.anatomy, self):
                self.begin_pass(arguments)

        hook = self.anatomy.decoder.register_forward_pre_hook(before, with_kwargs=True)
        with hook, listening(self.anatomy, self):
            yield

    def mask(self, **arguments: Any) -> Tensor | None:
        """The mask that the model would have made by itself."""
        from transformers.masking_utils import eager_mask, sdpa_mask

        usual = eager_mask if self.implementation == "eager" else sdpa_mask
        mask: Tensor | None = usual(**arguments)
        return mask

    def attend(self, module: nn.Module, *tensors: Any, **options: Any) -> tuple[Tensor, Any]:
        """Read a layer, and compute it as the model would have; flash attention becomes SDPA."""
        from transformers.integrations.sdpa_attention import sdpa_attention_forward

        scores, value = Scores.of(module, *tensors, **options)
        if self.implementation == "sdpa" and scores.softcap is not None:
            scores, self.drops_cap = replace(scores, softcap=None), True
        length = self.past + scores.query.shape[2]
        self.read(scores.up_to(length) if scores.key.shape[2] > length else scores, length)
        if self.implementation == "eager":
            usual = sys.modules[type(module).__module__].eager_attention_forward
        elif self.implementation == "sdpa" or scores.fusable:
            usual = sdpa_attention_forward
        else:
            return scores.output(value).nan_to_num(), None  # padding attends to nothing
        output: tuple[Tensor, Any] = usual(module, *tensors, **options)
        return output

    def read_weights(self, weights: Tensor) -> None:
        """Read a layer of a model with attention code of its own."""
        length = self.past + weights.shape[2]
        self.read(weights.detach()[..., :length], length)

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


def placed(weights: Tensor, length: int, fill: float = 0.0) -> Tensor:
    """Weights on the newest keys as weights on all ``length``: a sliding cache drops the oldest."""
    return nn.functional.pad(weights, (length - weights.shape[-1], 0), value=fill)


class _Relay(Observer):
    """Hands every row of every pass to a callback."""

    def __init__(self, model: Model, on_layer: Callable[[LayerCapture], None], hidden: bool):
        super().__init__(model)
        self.on_layer, self.hidden = on_layer, hidden
        self._pending: LayerCapture | None = None

    @torch.no_grad()
    def read(self, attention: Scores | Tensor, length: int) -> None:
        weights = attention.whole() if isinstance(attention, Scores) else widened(attention)
        rows = placed(weights, length)
        if (real := self.real_queries(attention)) is not None:
            rows = rows.where(real[:, None, :, None].to(rows.device), 0)
        self._pending = LayerCapture(self.layer, rows)

    def leave_block(self, layer: int, hidden: Tensor) -> None:
        super().leave_block(layer, hidden)
        captured, self._pending = self._pending, None
        if captured is not None:
            self.on_layer(
                replace(captured, hidden=hidden.detach().clone() if self.hidden else None)
            )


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
    with _Relay(model, on_layer or layers.append, hidden).observing():
        yield layers
