"""Softmax attention for chosen query rows, without ever forming the whole matrix."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from spectral_core import full_matmul
from spectral_trust.errors import ModelError
from spectral_trust.precision import WIDE, widened

# Scores held at once in a sweep over all rows: near the cache on a CPU, few launches on a GPU.
_CPU_CHUNK = 1 << 21
_GPU_CHUNK = 1 << 26
FEWEST_CHUNK_ROWS = 16
# A chunk also computes the future within it, half a square, which a CPU notices past this.
_MOST_CPU_ROWS = 128
# The options in which sparse attention names the keys that it chose.
_CHOSEN_KEYS = ("indices", "block_indices")


def chunk_entries(device: torch.device) -> int:
    """How many scores a sweep holds at once."""
    return _CPU_CHUNK if device.type == "cpu" else _GPU_CHUNK


def take_rows(tensor: Tensor, rows: Tensor) -> Tensor:
    """Each example's rows, ``(batch or 1, heads, T, k), (batch, R) -> (batch, heads, R, k)``."""
    examples = torch.arange(len(rows), device=rows.device)[:, None]
    return tensor.expand(len(rows), -1, -1, -1).transpose(1, 2)[examples, rows].transpose(1, 2)


def future_bias(rows: Tensor, length: int) -> Tensor:
    """The additive causal mask of the given query rows, ``(batch, R) -> (batch, 1, R, T)``."""
    future = torch.arange(length, device=rows.device) > rows[:, None, :, None]
    return torch.where(future, -torch.inf, 0.0)


@dataclass(frozen=True)
class Scores:
    """What one layer hands its attention function. Without a mask, attention is causal.

    The Q queries belong to the last Q of the T keys; the earlier keys come from a cache. In a
    sweep, a mask may be narrower than T: it then covers the newest keys, and hides no others.
    """

    query: Tensor  # (batch, heads, Q, width)
    key: Tensor  # (batch, key heads, T, width)
    mask: Tensor | None  # boolean (True attends) or additive, (batch or 1, heads or 1, Q, T)
    scaling: float
    softcap: float | None = None
    sinks: Tensor | None = None  # (heads,): a learned logit that takes a share of every row
    bias: Tensor | None = None  # (batch or 1, heads, Q, T)
    output_sinks: Tensor | None = None  # sinks that take their share of the output, not of the rows
    # Causal masks made so far, by shape, dtype and device. A pass may share them among its layers.
    causal_masks: dict[tuple[Any, ...], Tensor] = field(default_factory=dict)

    def up_to(self, length: int) -> "Scores":
        """Without the keys from ``length`` on, which a static cache has yet to fill."""
        mask, bias = (None if m is None else m[..., :length] for m in (self.mask, self.bias))
        return replace(self, key=self.key[:, :, :length], mask=mask, bias=bias)

    @property
    def fusable(self) -> bool:
        """Whether SDPA can compute the output: it knows neither soft caps nor sinks."""
        return self.softcap is None and self.sinks is None and self.output_sinks is None

    def rows(self, rows: Tensor, causal_bias: Tensor | None) -> Tensor:
        """Attention of each example's ``rows`` to all keys, ``(batch, heads, R, T)``."""
        mask = causal_bias if self.mask is None else take_rows(self.mask, rows)
        masks = [] if mask is None else [mask]
        if self.bias is not None:
            masks.append(take_rows(self.bias, rows))
        return self._softmax(take_rows(self.query, rows), widened(self.key), masks)

    def whole(self) -> Tensor:
        """Attention of all queries to all keys, ``(batch, heads, Q, T)``."""
        length = self.key.shape[2]
        return torch.cat([pad(rows, (0, length - rows.shape[-1])) for _, rows in self.sweep()], 2)

    def sweep(self) -> Iterator[tuple[int, Tensor]]:
        """All rows in chunks: the first row's number, and the rows up to their last key."""
        batch, heads, length, _ = self.query.shape
        budget = chunk_entries(self.query.device) // (batch * heads)
        query, key, stop = self.query.contiguous(), _in_rows(self.key), 0
        while (start := stop) < length:
            # The most rows n for which n (before + n) scores are within the budget.
            before = key.shape[2] - length + start
            step = max(FEWEST_CHUNK_ROWS, (math.isqrt(before**2 + 4 * budget) - before) // 2)
            stop = min(start + (min(step, _MOST_CPU_ROWS) if query.is_cpu else step), length)
            seen = before + stop - start
            masks = [
                mask[..., start:stop, : seen - max(key.shape[2] - mask.shape[-1], 0)]
                for mask in (self.mask, self.bias)
                if mask is not None
            ]
            if self.mask is None:
                masks.append(self._causal_mask(stop - start, stop - start, key))
            yield start, self._softmax(query[:, :, start:stop], key[:, :, :seen], masks)

    def output(
        self,
        value: Tensor,
        on_chunk: Callable[[int, Tensor], None] | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """The attention output, ``(batch, T, heads, width)``, from a sweep over all rows."""
        if self.output_sinks is not None:
            if on_chunk is not None:
                for start, chunk in self.sweep():
                    on_chunk(start, chunk)
            return replace(self, sinks=self.output_sinks, output_sinks=None).output(value, out=out)
        batch, heads, length, _ = self.query.shape
        output = value.new_empty((batch, length, heads, value.shape[-1])) if out is None else out
        wide = _in_rows(value)
        for start, chunk in self.sweep():
            weighed = _weighed(chunk, wide[:, :, : chunk.shape[-1]])
            output[:, start : start + chunk.shape[-2]].view(weighed.shape).copy_(weighed)
            if on_chunk is not None:
                on_chunk(start, chunk)
        return output

    def fused_output(self, value: Tensor) -> Tensor:
        """The attention output where no row is wanted: from SDPA, if that can compute it."""
        if not self.fusable:
            return self.output(value)
        query, key, mask = self.query, self.key, self.mask
        count, cached = query.shape[2], key.shape[2] - query.shape[2]
        if mask is None and (cached > count or self.bias is not None):
            mask = self._causal_mask(count, key.shape[2], query)
        elif mask is None and cached:  # SDPA's causal kernel aligns the first query and key
            query = pad(query, (0, 0, cached, 0))
        if mask is not None and self.bias is not None:
            least = torch.finfo(query.dtype).min
            bias = self.bias.where(mask, least) if mask.dtype == torch.bool else self.bias + mask
            mask = bias.to(query.dtype)
        groups = query.shape[1] // key.shape[1]
        # On a GPU, only flash attention takes grouped keys, and it takes no mask or float32.
        if groups > 1 and not query.is_cpu and (mask is not None or query.dtype in WIDE):
            key, value = (x.repeat_interleave(groups, 1) for x in (key, value))
        output = scaled_dot_product_attention(
            *(query, key, value, mask),
            is_causal=mask is None,
            scale=self.scaling,
            enable_gqa=key.shape[1] != query.shape[1],
        )
        return output[:, :, -count:].transpose(1, 2).contiguous()

    def _causal_mask(self, queries: int, keys: int, like: Tensor) -> Tensor:
        """The additive mask of ``queries`` that belong to the last of ``keys``."""
        kind = queries, keys, like.dtype, like.device
        if kind not in self.causal_masks:
            hidden = like.new_full((queries, keys), -torch.inf)
            self.causal_masks[kind] = hidden.triu_(keys - queries + 1)
        return self.causal_masks[kind]

    def _softmax(self, query: Tensor, key: Tensor, masks: list[Tensor]) -> Tensor:
        scores = _grouped_matmul(widened(query) * self.scaling, key.mT)
        if self.softcap is not None:
            scores.div_(self.softcap).tanh_().mul_(self.softcap)
        for mask in masks:
            covered = scores[..., -mask.shape[-1] :]  # a narrow mask covers only the newest keys
            if mask.dtype == torch.bool:
                covered.masked_fill_(~mask, -torch.inf)
            else:
                covered.add_(mask)
        if self.sinks is None:
            return torch.softmax(scores, -1, out=scores)
        kept = torch.sigmoid(scores.logsumexp(-1, keepdim=True) - self.sinks[:, None, None])
        return torch.softmax(scores, -1, out=scores).mul_(kept)


@dataclass
class AttentionCall:
    """One call of an attention function, as transformers makes it."""

    module: Any
    tensors: tuple[Any, ...]  # query, key, value, and usually the mask
    options: dict[str, Any]
    weights: Tensor | None = None  # what the call returns beside its output

    def parts(self, most_keys: int | None = None) -> tuple[Scores, Tensor]:
        """The scores and the values. More keys than ``most_keys`` are not those of tokens."""
        (query, key, value, *rest), option = self.tensors, self.options.get
        mask, name = rest[0] if rest else option("attention_mask"), type(self.module).__name__
        if mask is None and not getattr(self.module, "is_causal", True):
            raise ModelError(f"{name} looks both ways; expected a causal model")
        if mask is None and any(option(chosen) is not None for chosen in _CHOSEN_KEYS):
            raise ModelError(
                f"{name} leaves its sparse attention to a kernel, which cannot be read"
            )
        if most_keys is not None and key.shape[2] > most_keys:
            raise ModelError(f"{name} attends to keys that are not tokens, such as compressed ones")
        scaling = option("scaling") or query.shape[-1] ** -0.5
        scores = Scores(query, key, mask, scaling, option("softcap"), bias=option("position_bias"))
        if (sinks := option("s_aux")) is None:
            return scores, value
        if name.startswith("Granite"):  # its eager attention reports rows that sum to 1
            return replace(scores, output_sinks=sinks), value
        return replace(scores, sinks=sinks), value


def _in_rows(tensor: Tensor) -> Tensor:
    """Keys or values in full precision, with each head's rows next to one another."""
    tensor = widened(tensor)
    return tensor if tensor.stride(2) == tensor.shape[3] else tensor.contiguous()


def _weighed(rows: Tensor, value: Tensor) -> Tensor:
    """``rows @ value`` as ``(batch, rows, key heads, heads that share one, width)``."""
    grouped = rows.reshape(*value.shape[:2], -1, rows.shape[-1])
    # With fewer columns than fill a CPU's vector, a product is twice as fast transposed.
    is_narrow = value.is_cpu and value.shape[-1] < 16
    product = full_matmul(value.mT, grouped.mT).mT if is_narrow else full_matmul(grouped, value)
    return torch.unflatten(product, 2, (-1, rows.shape[2])).permute(0, 3, 1, 2, 4)


def _grouped_matmul(by_head: Tensor, by_group: Tensor) -> Tensor:
    """``by_head @ by_group`` where several heads share a key or value, without repeating it."""
    batch, heads, rows, width = by_head.shape
    product = full_matmul(by_head.reshape(batch, by_group.shape[1], -1, width), by_group)
    return product.view(batch, heads, rows, -1)
