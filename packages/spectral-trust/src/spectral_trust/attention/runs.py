"""Runs of tokens in a packed batch, in groups whose attention is one padded call.

A call for each run would leave a GPU waiting for the host.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from spectral_core import full_matmul
from spectral_trust.attention.scores import (
    FEWEST_CHUNK_ROWS,
    Scores,
    chunk_entries,
    future_bias,
    take_rows,
)
from spectral_trust.padding import similar_shapes
from spectral_trust.precision import widened
from spectral_trust.transfers import to_device

# The scores of padding, over all heads, that take about as long as the calls of one more group.
_CPU_PADDING, _GPU_PADDING = 1 << 19, 1 << 25


@dataclass(frozen=True)
class Run:
    """Positions ``start`` to ``stop`` of the batch's ``example``, and so of all that share them.

    Attributes:
        is_read: Whether its attention is needed, and not only its output.
        first_row: The position of the example's first wanted row.
    """

    example: int
    start: int
    stop: int
    is_read: bool
    first_row: int


def grouped(runs: Sequence[Run], sources: NDArray[np.int64], query: Tensor) -> list["RunGroup"]:
    """``runs`` in groups of similar shape, for queries with the heads and device of ``query``."""
    heads, device = query.shape[1], query.device
    padding = (_CPU_PADDING if query.is_cpu else _GPU_PADDING) / heads

    def fits(count: int, start: int, length: int) -> bool:
        return count * heads * FEWEST_CHUNK_ROWS * (start + length) <= chunk_entries(device)

    groups = []
    for is_read in (True, False):
        chosen = [run for run in runs if run.is_read == is_read]
        shapes = [(run.start, run.stop - run.start) for run in chosen]
        for group in similar_shapes(shapes, lambda start, n: n * (start + n), padding, fits):
            groups.append(RunGroup([chosen[at] for at in group], sources, device))
    return groups


class RunGroup:
    """G runs of up to Q tokens, each against the keys of its example, which keep their positions.

    ``sources`` says where each position of each example lies among the tokens of the pass and
    those kept from earlier ones. Index tensors are made once, for all layers on ``device``.
    """

    def __init__(
        self, runs: Sequence[Run], sources: NDArray[np.int64], device: torch.device
    ) -> None:
        self.runs, self.device, self.is_read = runs, device, runs[0].is_read
        places = np.array([(run.example, run.start, run.stop) for run in runs])
        examples, starts, stops = places.T[..., None]
        self.count = int((stops - starts).max())  # Q
        self._earliest, self.length = int(starts.min()), int(starts.max()) + self.count  # T
        self._is_aligned = self._earliest + self.count == self.length
        self._positions = starts + np.arange(self.count)  # (G, Q)
        self.is_real = self._positions < stops
        # Padding repeats a run's last token.
        self.queries = sources[examples, np.minimum(self._positions, stops - 1)]
        self._keys = sources[examples, np.minimum(np.arange(self.length), stops - 1)]
        self._made: dict[tuple[Any, ...], Tensor] = {}

    def take(self, scores: Scores, value: Tensor) -> tuple[Scores, Tensor]:
        """This group's part of the ``scores`` and values of all tokens, which are contiguous."""
        query = self._tokens(scores.query, "queries", self.queries)
        key, value = (self._tokens(x, "keys", self._keys) for x in (scores.key, value))
        return replace(scores, query=query, key=key, mask=self._mask(scores)), value

    def add_sums(self, sums: Tensor, start: int, chunk: Tensor) -> None:
        """Add a chunk of rows from ``start`` on to column sums and diagonals, ``(G, 2, H, T)``.

        The diagonal is not zero past a run's end.
        """
        (_, heads, count, seen), rows = chunk.shape, slice(start, start + chunk.shape[2])
        if self.is_real[:, rows].all():
            sums[:, 0, :, :seen].add_(chunk.sum(2))
        else:
            if (kind := ("real", heads, chunk.dtype)) not in self._made:
                real = to_device(self.is_real, self.device)[:, None, None]
                self._made[kind] = real.repeat(1, heads, 1, 1).to(chunk.dtype)
            sums[:, :1, :, :seen].add_(
                full_matmul(self._made[kind][..., rows], chunk).transpose(1, 2)
            )
        if self._is_aligned:
            sums[:, 1, :, seen - count : seen] = chunk.diagonal(seen - count, 2, 3)
        else:
            own = self._sent_positions[:, None, rows].expand(-1, heads, -1)
            sums[:, 1].scatter_(2, own, chunk.gather(3, own[..., None])[..., 0])

    def copy_rows(self, wanted: Tensor, start: int, chunk: Tensor, mean_heads: bool) -> None:
        """Copy those of a chunk's rows that are ``wanted``, ``(batch, heads, R, T)``."""
        (_, heads, count, seen), (_, kept_heads, most_rows, longest) = chunk.shape, wanted.shape
        if (kind := ("rows", start, count)) not in self._made:
            rows = slice(start, start + count)
            examples, firsts = np.array([(run.example, run.first_row) for run in self.runs]).T
            places = self._positions[:, rows] - firsts[:, None]
            run, row = np.nonzero(self.is_real[:, rows] & (places >= 0))
            head = np.arange(heads)[:, None]
            sources = (run * heads + head) * count + row
            targets = (examples[run] * kept_heads + head) * most_rows + places[run, row]
            self._made[kind] = to_device(np.stack([sources, targets]), self.device)
        if self._made[kind].numel():
            sources, targets = self._made[kind]
            found = chunk.view(-1, seen).index_select(0, sources.flatten())[:, :longest]
            found = found.unflatten(0, sources.shape).mean(0) if mean_heads else found
            targets = targets[:kept_heads].flatten()
            wanted.view(-1, longest)[:, :seen].index_copy_(0, targets, found)

    @cached_property
    def _sent_positions(self) -> Tensor:
        return to_device(self._positions, self.device)

    def _tokens(self, tensor: Tensor, name: str, tokens: NDArray[np.int64]) -> Tensor:
        """``(1, heads, all tokens, width) -> (G, heads, n, width)``, for ``(G, n)`` tokens."""
        _, heads, count, width = tensor.shape
        if (kind := (name, heads, count)) not in self._made:
            firsts = torch.arange(0, heads * count, count, device=self.device)[:, None]
            self._made[kind] = (to_device(tokens, self.device)[:, None] + firsts).flatten()
        chosen = tensor.view(-1, width).index_select(0, self._made[kind])
        return chosen.view(len(tokens), heads, -1, width)

    def _mask(self, scores: Scores) -> Tensor | None:
        """From that of one whole example, which is ``None`` unless a window cuts it."""
        if (whole := scores.mask) is not None:
            if (missing := self.length - whole.shape[-1]) > 0:
                hidden = False if whole.dtype == torch.bool else -torch.inf
                whole = pad(whole, (0, missing), value=hidden)
            elif self._is_aligned:
                return whole[..., self._earliest : self.length, : self.length]
            rows = self._sent_positions.clamp(max=whole.shape[2] - 1)
            return take_rows(whole[..., : self.length], rows)
        if self._is_aligned:
            return None
        is_swept = self.is_read or not scores.fusable
        dtype = widened(scores.query[:0]).dtype if is_swept else scores.query.dtype
        if (kind := ("mask", is_swept, dtype)) not in self._made:
            skipped = self._earliest if is_swept else 0
            bias = future_bias(self._sent_positions - skipped, self.length - skipped)
            self._made[kind] = bias.to(dtype)
        return self._made[kind]
