"""The listener of a model's passes: what it keeps of each layer, and when it hands that over."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import Tensor, nn

from spectral_trust.attention.routing import LISTENED, listener_of, routed
from spectral_trust.attention.scores import AttentionCall
from spectral_trust.errors import ModelError
from spectral_trust.models.anatomy import Anatomy, Model, inference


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
    all_hidden: Tensor | None = None  # (batch, T, d): the block's output at every position


@dataclass(frozen=True)
class Wanted:
    """The options of ``capture`` that say what to read."""

    column_sums: bool = False
    hidden: bool = False
    all_hidden: Collection[int] = ()
    mean_heads: bool = False
    layers: Collection[int] | None = None
    last: int | None = None  # the last layer that runs, if the pass is ours
    reuse_rows: bool = False

    def reads(self, layer: int) -> bool:
        """Whether ``layer`` is handed over."""
        return self.layers is None or layer in self.layers


class Layout(ABC):
    """How sequences lie in the tensors of a pass: ``Padded``, ``Packed`` or ``Live``."""

    def __init__(self, wanted: Wanted) -> None:
        self.wanted = wanted

    def inputs(self) -> dict[str, Tensor]:
        """The decoder's arguments, where the layout makes the pass itself."""
        raise NotImplementedError

    def begin_pass(self, arguments: dict[str, Any]) -> None:  # noqa: B027
        """Note the keyword ``arguments`` that the decoder was called with."""

    def mask(self, **arguments: Any) -> Tensor | None:
        """An attention mask, from the arguments of transformers' mask functions."""
        from transformers.masking_utils import sdpa_mask

        mask: Tensor | None = sdpa_mask(**arguments)
        return mask

    @abstractmethod
    def attend(self, layer: int, call: AttentionCall) -> tuple[Tensor, LayerCapture | None]:
        """A layer's attention output and, if the layer is wanted, what is read of it."""

    def read_weights(self, layer: int, weights: Tensor) -> LayerCapture | None:
        """What is read of a layer whose whole attention matrix the model has formed."""
        raise NotImplementedError

    @abstractmethod
    def wanted_states(self, hidden: Tensor) -> Tensor:
        """Hidden states at each sequence's wanted rows, ``(batch, R, d)``."""

    def all_states(self, layer: int, hidden: Tensor) -> Tensor:
        """Hidden states at each sequence's positions, ``(batch, T, d)``."""
        return hidden.clone()


class _Finished(Exception):
    """Ends the forward pass once the last wanted layer is read."""


class Listener:
    """Knows which block is running, has ``layout`` read it, and calls ``on_layer``."""

    def __init__(
        self, model: Model, layout: Layout, on_layer: Callable[[LayerCapture], None]
    ) -> None:
        self.model, self.anatomy = model, Anatomy.of(model)
        self.layout, self.wanted, self.on_layer = layout, layout.wanted, on_layer
        self.layer, self.has_read = 0, False
        self._pending: LayerCapture | None = None

    @property
    def is_active(self) -> bool:
        """Whether the pass that this thread is running belongs to this listener."""
        return listener_of(self.anatomy.config) is self

    def run(self, **arguments: Any) -> Tensor | None:
        """Make the layout's own pass. Gives its final ``wanted_states``, unless it ends early."""
        plain = {"use_cache": False, "output_attentions": False, "output_hidden_states": False}
        with inference(self.model), self.listening(), suppress(_Finished):
            output = self.anatomy.decoder(**self.layout.inputs(), **plain | arguments)
            return self.layout.wanted_states(output[0])
        return None

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Hear this thread's passes through the model. Other threads' are untouched."""
        anatomy, pluggable = self.anatomy, self.anatomy.pluggable
        with ExitStack() as hooks:
            add = hooks.enter_context
            add(routed(anatomy.config, LISTENED if pluggable else "eager", self))
            add(anatomy.decoder.register_forward_pre_hook(self._begin_pass, with_kwargs=True))
            for layer, block in enumerate(anatomy.blocks):
                add(block.register_forward_pre_hook(partial(self._enter_block, layer)))
                add(block.register_forward_hook(partial(self._leave_block, layer)))
                if not pluggable and (found := anatomy.attention(layer)):
                    module = found[0]
                    add(module.register_forward_hook(self._read_weights))
                    if "output_attentions" in inspect.signature(module.forward).parameters:
                        add(module.register_forward_pre_hook(self._ask_weights, with_kwargs=True))
            yield

    def attend(self, module: nn.Module, *tensors: Any, **options: Any) -> tuple[Tensor, Any]:
        """The model's attention function: compute a layer's output, and read the layer."""
        call = AttentionCall(module, tensors, options)
        output, captured = self.layout.attend(self.layer, call)
        self._keep(captured)
        return output, call.weights

    # While a hook is being added or removed, torch may call it in another thread without kwargs.
    def _begin_pass(self, _: nn.Module, __: Any, arguments: Any = None) -> None:
        if self.is_active:
            self.layout.begin_pass(arguments)

    def _enter_block(self, layer: int, *_: Any) -> None:
        if self.is_active:
            self.layer = layer

    def _ask_weights(self, _: nn.Module, args: Any, kwargs: Any = None) -> Any:
        return (args, kwargs | {"output_attentions": True}) if self.is_active else None

    def _read_weights(self, module: nn.Module, _: Any, output: Any) -> Any:
        """Read a layer of a model with attention code of its own."""
        if not self.is_active:
            return None
        if not isinstance(weights := output[-1], Tensor) or weights.ndim != 4:
            raise ModelError(f"{type(module).__name__} does not return causal attention weights")
        self._keep(self.layout.read_weights(self.layer, weights))
        # In a pass of our own nobody else wants the matrix, so it is freed before the MLP.
        return None if self.wanted.last is None else type(output)([*output[:-1], None])

    def _leave_block(self, layer: int, _: nn.Module, __: Any, output: Any) -> None:
        """Hand over what waited for the block's output."""
        if not self.is_active:
            return
        captured, self._pending = self._pending, None
        if captured is not None:
            hidden = self.anatomy.residual_stream(output)
            if hidden.ndim != 3:
                raise ModelError(f"layer {layer} has several residual streams; use analyze_heads")
            if self.wanted.hidden:
                captured = replace(captured, hidden=self.layout.wanted_states(hidden))
            if layer in self.wanted.all_hidden:
                captured = replace(captured, all_hidden=self.layout.all_states(layer, hidden))
            self.on_layer(captured)
        self._finish_after(layer)

    def _keep(self, captured: LayerCapture | None) -> None:
        if captured is None:
            return
        self.has_read = True
        if self.wanted.hidden or self.layer in self.wanted.all_hidden:
            self._pending = captured
        else:
            self.on_layer(captured)  # now, so that the rows are gone before the MLP's peak
            self._finish_after(self.layer)

    def _finish_after(self, layer: int) -> None:
        if self.wanted.layers is not None and layer == self.wanted.last:
            raise _Finished
