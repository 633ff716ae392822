"""What ``capture`` keeps of each layer, and when it hands that over."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Protocol

from torch import Tensor, nn

from spectral_trust.attention.scores import Scores
from spectral_trust.errors import ModelError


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

    column_sums: bool
    hidden: bool
    all_hidden: Collection[int]
    mean_heads: bool
    layers: Collection[int] | None
    last: int  # the last layer that runs

    def reads(self, layer: int) -> bool:
        """Whether ``layer`` is handed over."""
        return self.layers is None or layer in self.layers


class Layout(Protocol):
    """How a batch of examples lies in the tensors of one pass."""

    def inputs(self) -> dict[str, Tensor]:
        """The model's arguments."""

    def mask(self, **arguments: Any) -> Tensor | None:
        """An attention mask, from the arguments of transformers' mask functions."""

    def attend(
        self, layer: int, scores: Scores, value: Tensor
    ) -> tuple[Tensor, LayerCapture | None]:
        """A layer's attention output and, if the layer is wanted, what is read of it."""

    def read_weights(self, layer: int, weights: Tensor) -> LayerCapture:
        """What is read of a layer whose whole attention matrix the model has formed."""

    def wanted_states(self, hidden: Tensor) -> Tensor:
        """Hidden states at each example's wanted rows, ``(batch, R, d)``."""

    def all_states(self, layer: int, hidden: Tensor) -> Tensor:
        """Hidden states at each example's positions, ``(batch, T, d)``."""


class Finished(Exception):
    """Ends the forward pass once the last wanted layer is read."""


class Recorder:
    """Listens to one pass: knows which block is running, and calls ``on_layer`` for it."""

    def __init__(
        self, layout: Layout, wanted: Wanted, on_layer: Callable[[LayerCapture], None]
    ) -> None:
        self.layout, self.wanted, self.on_layer = layout, wanted, on_layer
        self.layer = 0
        self.last_read: int | None = None
        self._pending: LayerCapture | None = None

    def mask(self, **arguments: Any) -> Tensor | None:
        """The layout's attention mask."""
        return self.layout.mask(**arguments)

    def attend(self, module: nn.Module, *tensors: Any, **options: Any) -> tuple[Tensor, None]:
        """Compute a layer's attention output, reading the layer if it is wanted."""
        output, captured = self.layout.attend(self.layer, *Scores.of(module, *tensors, **options))
        if captured is not None:
            self._keep(captured)
        return output, None

    def read_weights(self, weights: Tensor) -> None:
        """Read a layer of a model with attention code of its own."""
        if weights[:, :, 0, 1:].gt(0).any():
            raise ModelError("the model's attention looks both ways; expected a causal model")
        if self.wanted.reads(self.layer):
            self._keep(self.layout.read_weights(self.layer, weights))

    def leave_block(self, layer: int, hidden: Tensor) -> None:
        """Hand over what waited for the block's output, and move on to the next block."""
        captured, self._pending, self.layer = self._pending, None, layer + 1
        if captured is not None:
            if hidden.ndim != 3:
                raise ModelError(f"layer {layer} has several residual streams; use analyze_heads")
            if self.wanted.hidden:
                captured = replace(captured, hidden=self.layout.wanted_states(hidden))
            if layer in self.wanted.all_hidden:
                captured = replace(captured, all_hidden=self.layout.all_states(layer, hidden))
            self.on_layer(captured)
        self._finish_after(layer)

    def _keep(self, captured: LayerCapture) -> None:
        if self.last_read == self.layer:
            raise ModelError(f"layer {self.layer} attends more than once, which is not supported")
        self.last_read = self.layer
        if self.wanted.hidden or self.layer in self.wanted.all_hidden:
            self._pending = captured
        else:
            self.on_layer(captured)  # now, so that the rows are gone before the MLP's peak
            self._finish_after(self.layer)

    def _finish_after(self, layer: int) -> None:
        if self.wanted.layers is not None and layer >= self.wanted.last:
            raise Finished
