"""A batch as a rectangle of tokens, one example to a row. Every model can run that.

Padding goes on the right, where causal attention cannot see it. So no mask or position ids are
needed, and SDPA keeps its fastest kernel.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from spectral_trust.attention.listener import LayerCapture, Layout, Wanted
from spectral_trust.attention.scores import AttentionCall, future_bias, take_rows
from spectral_trust.errors import ModelError
from spectral_trust.models.examples import Example
from spectral_trust.precision import WIDE, widened
from spectral_trust.transfers import to_device


def _pad_right(sequences: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """The sequences as one tensor, each filled up with its own last item."""
    longest = max(map(len, sequences))
    return to_device([[*s, *[s[-1]] * (longest - len(s))] for s in sequences], device)


class _Positions:
    """Index tensors of a batch on one device, made once for all layers."""

    def __init__(self, examples: Sequence[Example], device: torch.device) -> None:
        lengths = [len(example.ids) for example in examples]
        self.shortest = min(lengths)
        self.rows = _pad_right([example.rows for example in examples], device)
        self.real_rows = _real([len(example.rows) for example in examples], device)
        self.real_tokens = _real(lengths, device)
        self.every_row = all(example.rows == range(len(example.ids)) for example in examples)
        self.causal_bias = None if self.every_row else future_bias(self.rows, max(lengths))


def _real(counts: list[int], device: torch.device) -> Tensor | None:
    """Ones and zeros, ``(batch, 1, longest, 1)``, or ``None`` if nothing is padding."""
    if min(counts) == max(counts):
        return None
    real = torch.arange(max(counts)) < torch.tensor(counts)[:, None]
    return to_device(real[:, None, :, None].float(), device)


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
            self.sums[..., :stop].add_(chunk.sum(-2))
            self.diagonal[..., start:stop] = chunk.diagonal(start, -2, -1)
        if self.wants_whole:
            chunk = chunk.mean(1, keepdim=True) if self.mean else chunk
            if stop - start == self.length:
                self.rows = chunk
                return
            if self.rows is None:
                self.rows = chunk.new_zeros((*chunk.shape[:2], self.length, self.length))
            self.rows[..., start:stop, :stop] = chunk


class Padded(Layout):
    """The ``Layout`` in which each example is computed whole."""

    def __init__(self, examples: Sequence[Example], wanted: Wanted, device: torch.device) -> None:
        super().__init__(wanted)
        self.examples, self.device = examples, device
        self.longest = max(len(example.ids) for example in examples)
        self._positions: dict[torch.device, _Positions] = {}

    def inputs(self) -> dict[str, Tensor]:
        """The padded token ids."""
        return {"input_ids": _pad_right([example.ids for example in self.examples], self.device)}

    def attend(self, layer: int, call: AttentionCall) -> tuple[Tensor, LayerCapture | None]:
        """A layer's attention output and, if the layer is wanted, what is read of it."""
        scores, value = call.parts(self.longest)
        if not self.wanted.reads(layer):
            return scores.fused_output(value), None
        sweep, output = self._sweep(value.device, value.shape[2]), None
        if sweep.wants_sums or sweep.wants_whole:
            # Probabilities that are needed anyway also give the output, except in half precision,
            # where SDPA is faster and closer to what the model does by itself.
            if value.dtype in WIDE or not scores.fusable:
                output = scores.output(value, sweep.add)
            else:
                for start, chunk in scores.sweep():
                    sweep.add(start, chunk)
        output = scores.fused_output(value) if output is None else output
        at = sweep.at
        return output, self._captured(layer, sweep, lambda: scores.rows(at.rows, at.causal_bias))

    def read_weights(self, layer: int, weights: Tensor) -> LayerCapture | None:
        """What is read of a layer whose whole attention matrix the model has formed."""
        # The first layer tells, and asking every layer would wait for the device each time.
        if not self._positions and weights[:, :, 0, 1:].gt(0).any():
            raise ModelError("the model's attention looks both ways; expected a causal model")
        if not self.wanted.reads(layer):
            return None
        sweep = self._sweep(weights.device, weights.shape[-1])
        if sweep.wants_sums or sweep.wants_whole:
            sweep.add(0, widened(weights))
        return self._captured(layer, sweep, lambda: widened(take_rows(weights, sweep.at.rows)))

    def wanted_states(self, hidden: Tensor) -> Tensor:
        """Hidden states at each example's wanted rows, ``(batch, R, d)``."""
        at = self._at(hidden.device)
        return hidden.clone() if at.every_row else take_rows(hidden[:, None], at.rows)[:, 0]

    def _captured(self, layer: int, sweep: _Sweep, chosen: Callable[[], Tensor]) -> LayerCapture:
        if (rows := sweep.rows) is None:
            rows = chosen().mean(1, keepdim=True) if sweep.mean else chosen()
            if sweep.at.real_rows is not None:
                rows.mul_(sweep.at.real_rows)
        return LayerCapture(layer, rows, sweep.sums, sweep.diagonal)

    def _sweep(self, device: torch.device, length: int) -> _Sweep:
        at = self._at(device)
        return _Sweep(at, length, self.wanted.column_sums, at.every_row, self.wanted.mean_heads)

    def _at(self, device: torch.device) -> _Positions:
        if device not in self._positions:
            self._positions[device] = _Positions(self.examples, device)
        return self._positions[device]
