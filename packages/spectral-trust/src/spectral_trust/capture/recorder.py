"""What is kept of each layer during one pass."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from spectral_trust.capture.batching import Example, pad_right
from spectral_trust.capture.scores import Scores, future_bias, take_rows
from spectral_trust.errors import ModelError
from spectral_trust.precision import WIDE, widened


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


class Finished(Exception):
    """Ends the forward pass once the last wanted layer is read."""


class _Positions:
    """Index tensors of a batch on one device, made once for all layers."""

    def __init__(self, examples: Sequence[Example], device: torch.device) -> None:
        lengths = [len(example.ids) for example in examples]
        self.shortest = min(lengths)
        self.rows = pad_right([example.rows for example in examples], device)
        self.real_rows = _real([len(example.rows) for example in examples], device)
        self.real_tokens = _real(lengths, device)
        self.every_row = all(example.rows == range(len(example.ids)) for example in examples)
        self.causal_bias = None if self.every_row else future_bias(self.rows, max(lengths))


def _real(counts: list[int], device: torch.device) -> Tensor | None:
    """Ones and zeros, ``(batch, 1, longest, 1)``, or ``None`` if nothing is padding."""
    if min(counts) == max(counts):
        return None
    real = torch.arange(max(counts)) < torch.tensor(counts)[:, None]
    return real[:, None, :, None].to(device, torch.float32)


class _Sweep:
    """Gathers column sums, the diagonal and whole matrices from a layer's chunks of rows."""

    def __init__(self, at: _Positions, length: int, sums: bool, whole: bool, mean: bool) -> None:
        self.at, self.length = at, length
        self.wants_sums, self.wants_whole, self.mean = sums, whole, mean
        self.rows: Tensor | None = None
        self.sums: Tensor | None = None
        self.diagonal: Tensor | None = None

    def add(self, start: int, chunk: Tensor) -> None:
        stop = chunk.shape[-1]
        if self.at.real_tokens is not None and stop > self.at.shortest:
            chunk.mul_(self.at.real_tokens[:, :, start:stop])
        if self.wants_sums:
            if self.sums is None or self.diagonal is None:
                self.sums, self.diagonal = chunk.new_zeros((2, *chunk.shape[:2], self.length))
            self.sums[..., :stop] += chunk.sum(-2)
            self.diagonal[..., start:stop] = chunk.diagonal(start, -2, -1)
        if self.wants_whole:
            chunk = chunk.mean(1, keepdim=True) if self.mean else chunk
            if stop - start == self.length:
                self.rows = chunk
                return
            if self.rows is None:
                self.rows = chunk.new_zeros((*chunk.shape[:2], self.length, self.length))
            self.rows[..., start:stop, :stop] = chunk


@dataclass
class Recorder:
    """The state of one pass: which block is running, and what was read from it so far."""

    examples: Sequence[Example]
    on_layer: Callable[[LayerCapture], None]
    column_sums: bool
    hidden: bool
    mean_heads: bool
    layers: Collection[int] | None

    def __post_init__(self) -> None:
        self.layer = 0
        self.last_read: int | None = None
        self._pending: LayerCapture | None = None
        self._positions: dict[torch.device, _Positions] = {}

    @property
    def wanted(self) -> bool:
        """Whether the running block is to be read."""
        return self.layers is None or self.layer in self.layers

    def read_scores(self, scores: Scores, value: Tensor) -> Tensor | None:
        """Read a layer from its queries and keys; return its output if that was a by-product."""
        at = self._at(value.device)
        sweep = _Sweep(at, value.shape[2], self.column_sums, at.every_row, self.mean_heads)
        output = None
        if at.every_row or self.column_sums:
            # Probabilities that are needed anyway also give the output, except in half precision,
            # where SDPA is faster and closer to what the model does by itself.
            if value.dtype in WIDE or not scores.fusable:
                output = scores.output(value, sweep.add)
            else:
                for start, chunk in scores.sweep():
                    sweep.add(start, chunk)
        self._keep(sweep, lambda: scores.rows(at.rows, at.causal_bias))
        return output

    def read_weights(self, weights: Tensor) -> None:
        """Read a layer whose whole attention matrix the model has formed."""
        at = self._at(weights.device)
        sweep = _Sweep(at, weights.shape[-1], self.column_sums, at.every_row, self.mean_heads)
        if at.every_row or self.column_sums:
            sweep.add(0, widened(weights))
        self._keep(sweep, lambda: widened(take_rows(weights, at.rows)))

    def leave_block(self, layer: int, output: Tensor) -> None:
        """Hand over what waited for the block's output, and move on to the next block."""
        pending, self._pending, self.layer = self._pending, None, layer + 1
        if pending is not None:
            if output.ndim != 3:
                raise ModelError(f"layer {layer} has several residual streams; use analyze_heads")
            at = self._at(output.device)
            hidden = output.clone() if at.every_row else take_rows(output[:, None], at.rows)[:, 0]
            self.on_layer(replace(pending, hidden=hidden))
        if self.layers is not None and layer >= max(self.layers, default=0):
            raise Finished

    def _keep(self, sweep: _Sweep, chosen_rows: Callable[[], Tensor]) -> None:
        if self.last_read == self.layer:
            raise ModelError(f"layer {self.layer} attends more than once, which is not supported")
        self.last_read = self.layer
        if (rows := sweep.rows) is None:
            rows = chosen_rows().mean(1, keepdim=True) if self.mean_heads else chosen_rows()
            if sweep.at.real_rows is not None:
                rows.mul_(sweep.at.real_rows)
        captured = LayerCapture(self.layer, rows, sweep.sums, sweep.diagonal)
        if self.hidden:
            self._pending = captured
        else:
            self.on_layer(captured)  # now, so that the rows are gone before the MLP's peak

    def _at(self, device: torch.device) -> _Positions:
        if device not in self._positions:
            self._positions[device] = _Positions(self.examples, device)
        return self._positions[device]
