"""Key and value caches for a batch whose rows come and go while it generates."""

import inspect
from typing import Any, TypeAlias

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

from spectral_trust.models.anatomy import Model

# One sequence's past: each layer's keys, then its values, as (heads, tokens, width).
Past: TypeAlias = list[Tensor]

# Free columns after the newest token. When they run out, the buffers are laid out anew.
_SPARE_COLUMNS = 64


class _Layer(DynamicLayer):  # type: ignore[misc]
    """A layer of transformers' cache that hands new keys and values to its owner."""

    def __init__(self, owner: "Continuation | Slots", index: int) -> None:
        super().__init__()
        self.owner, self.index, self.is_initialized = owner, index, True

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        extend = self.owner.extend
        return extend(2 * self.index, keys), extend(2 * self.index + 1, values)

    def get_seq_length(self) -> int:
        return self.owner.length


def cache_arguments(model: Model, owner: "Continuation | Slots", layers: int) -> dict[str, Any]:
    """The arguments that make a forward pass of ``model`` use ``owner`` as its cache.

    Every layer keeps all tokens. The model's own mask applies any sliding window.
    """
    # transformers has renamed this argument.
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    cache = Cache(layers=[_Layer(owner, index) for index in range(layers)])
    return {name: cache, "use_cache": True}


class Continuation:
    """One pass in which every row continues the same ``prefix``. It keeps only what is new."""

    def __init__(self, prefix: Past) -> None:
        self.prefix = prefix
        self.length = prefix[0].shape[1] if prefix else 0
        self.added: dict[int, Tensor] = {}

    def extend(self, index: int, new: Tensor) -> Tensor:
        """The prefix's tensor ``index`` followed by ``new``, ``(rows, heads, tokens, width)``."""
        self.added[index] = new
        if not self.prefix:
            return new
        return torch.cat([self.prefix[index].expand(len(new), -1, -1, -1), new], 2)

    def past(self, row: int, tokens: int) -> Past:
        """The prefix and the first ``tokens`` that ``row`` added to it."""
        new = [self.added[index][row, :, :tokens] for index in sorted(self.added)]
        if not self.prefix or not new:
            return new or self.prefix
        return [torch.cat(pair, 1) for pair in zip(self.prefix, new, strict=True)]


class Slots:
    """The pasts of the rows that are generating, written in place.

    All rows end in the same column, as in a batch padded on the left. So the model's own masks
    are right, a step writes one column, and a new row takes a finished one's place.
    """

    def __init__(self) -> None:
        self.buffers: list[Tensor] = []  # each (rows, heads, columns, width)
        self.lengths: list[int] = []
        self.end = 0

    @property
    def length(self) -> int:
        """The tokens of the longest row."""
        return max(self.lengths, default=0)

    def add(self, past: Past, rows: int) -> None:
        """Append a row. If the buffers must grow, they make room for ``rows``."""
        row, tokens = len(self.lengths), past[0].shape[1]
        if not self.buffers or row == len(self.buffers[0]) or tokens > self.end:
            self.buffers = self.buffers or [part.new_zeros(0, *part.shape) for part in past]
            self._lay_out(max(rows, row + 1), max(tokens, self.length))
        for buffer, part in zip(self.buffers, past, strict=True):
            buffer[row, :, : self.end - tokens] = 0  # a mask would not hide an earlier row's NaN
            buffer[row, :, self.end - tokens : self.end] = part
        self.lengths.append(tokens)

    def remove(self, row: int) -> None:
        """Drop ``row``, and move the last row into its place."""
        last = len(self.lengths) - 1
        for buffer in self.buffers if row < last else ():
            buffer[row] = buffer[last]
        self.lengths[row] = self.lengths[last]
        self.lengths.pop()

    def extend(self, index: int, new: Tensor) -> Tensor:
        """Write this step's keys or values, and return them after those of the earlier tokens."""
        used = self.buffers[index][: len(new), :, self.end - self.length : self.end + 1]
        used[:, :, -1:] = new
        return used

    def advance(self) -> None:
        """Count the column that a step has written."""
        self.end += 1
        self.lengths = [length + 1 for length in self.lengths]
        if self.end == self.buffers[0].shape[2]:
            self._lay_out(len(self.lengths), self.length)

    def _lay_out(self, rows: int, end: int) -> None:
        kept, tokens = len(self.lengths), self.length
        for index, old in enumerate(self.buffers):  # one at a time, so memory never doubles
            new = old.new_zeros(rows, old.shape[1], end + _SPARE_COLUMNS, old.shape[3])
            new[:kept, :, end - tokens : end] = old[:kept, :, self.end - tokens : self.end]
            self.buffers[index] = new
        self.end = end
