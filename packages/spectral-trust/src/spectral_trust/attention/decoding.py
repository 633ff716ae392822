"""Keeping just enough of a generation to work out its attention afterwards.

A step adds one query and one key to each layer's notes. That costs next to nothing, and holds far
less than the attention rows would. The rows are computed in bulk when they are asked for.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from spectral_trust.attention.listener import LayerCapture
from spectral_trust.attention.live import Live, on_all_keys
from spectral_trust.attention.scores import Scores
from spectral_trust.models.anatomy import Model
from spectral_trust.precision import widened

_NO_ROWS = torch.empty(0)


@dataclass
class _LayerLog:
    """One layer's notes. The lists have the prompt's last token first, then each generated one."""

    settings: Scores | None = None  # the scaling, soft cap and sinks
    queries: list[Tensor] = field(default_factory=list)
    keys: list[Tensor] = field(default_factory=list)  # these begin with the whole prompt's
    masks: list[Tensor | None] = field(default_factory=list)
    rows: list[Tensor] = field(default_factory=list)  # in place of the above, if they cannot serve
    hidden: list[Tensor] = field(default_factory=list)
    prompt_sums: list[Tensor] = field(default_factory=list)  # for each sequence, (2, heads, prompt)


class DecodingLog(Live):
    """Notes on one generation that runs its left-padded prompts, then one token at a time.

    Attributes:
        width: The length of the padded prompts.
        is_usable: ``False`` once the passes have gone another way, as without a cache.
    """

    def __init__(self, model: Model, column_sums: bool, hidden: bool) -> None:
        super().__init__(model, self._note_hidden, hidden)
        self.decoder = self.listener.anatomy.decoder
        self.embeddings = model.get_input_embeddings()
        self.column_sums, self.hidden = column_sums, hidden
        self.width, self.is_usable = 0, True
        self.padding: list[int] = []
        self._layers: dict[int, _LayerLog] = defaultdict(_LayerLog)
        self._ids: list[Tensor] = []
        self._final: list[Tensor] = []
        self._fed: Tensor | None = None

    @contextmanager
    def observing(self) -> Iterator[None]:
        """Listen to this thread's passes for the length of the block."""
        with ExitStack() as hooks:
            hooks.enter_context(self.embeddings.register_forward_pre_hook(self._note_ids))
            hooks.enter_context(self.decoder.register_forward_hook(self._end_pass))
            hooks.enter_context(super().observing())
            yield

    def sequences(self) -> list[list[int]]:
        """The tokens that the model has read so far, padding included."""
        return torch.cat(self._ids, 1).tolist() if self._ids else []

    def read(self, layer: int, attention: Scores | Tensor, length: int) -> LayerCapture | None:
        """Note the last query of a pass, and its new keys. No rows are handed over yet."""
        skips = self._ids and length != self.width + len(self._ids)
        if skips or self.cache_name is None or self.drops_cap:
            self.is_usable = False
        if not self._ids and self.is_usable:
            self._read_prompts(layer, attention, length)
        if not self.is_usable:
            return None
        self._note(self._layers[layer], attention, length)
        return LayerCapture(layer, _NO_ROWS) if self.hidden else None

    def _note(self, notes: _LayerLog, attention: Scores | Tensor, length: int) -> None:
        if isinstance(attention, Tensor) or attention.bias is not None:
            weights = attention if isinstance(attention, Tensor) else attention.whole()
            notes.rows.append(on_all_keys(widened(weights[:, :, -1:]), length))
            return
        query = attention.query[:, :, -1:].clone() if self.past == 0 else attention.query
        notes.queries.append(query)
        notes.keys.append(attention.key[:, :, self.past - length :].clone())
        notes.masks.append(None if attention.mask is None else attention.mask[:, :, -1:])
        notes.settings = notes.settings or replace(
            attention, query=query, key=query, mask=None, causal_masks={}
        )

    def wanted_states(self, hidden: Tensor) -> Tensor:
        """The block's output for the last token."""
        return hidden[:, -1:].clone()

    @torch.no_grad()
    def read_last(self, tokens: Tensor) -> None:
        """Run the last ``tokens``, ``(batch,)``, which ``generate`` chooses but never reads.

        That takes a copy of the cache, so the caller's stays as it was. A static one has no room.
        """
        name, mask = self.cache_name, self.arguments.get("attention_mask")
        if not name or self.is_static:
            return
        arguments = {name: copy.deepcopy(self.arguments[name]), "use_cache": True}
        if mask is not None:
            arguments["attention_mask"] = torch.nn.functional.pad(mask, (0, 1), value=1)
        if (positions := self.arguments.get("position_ids")) is not None:
            arguments["position_ids"] = positions[..., -1:] + 1
        with nullcontext() if self.listener.is_active else self.observing():
            self.decoder(input_ids=tokens[:, None].to(self._ids[0].device), **arguments)

    @torch.no_grad()
    def replay(self, index: int, wanted: range, on_layer: Callable[[LayerCapture], None]) -> Tensor:
        """Do what ``capture`` would for sequence ``index``, unpadded and cut off after ``wanted``.

        ``wanted`` counts generated tokens. The row before its first is handed over too.
        """
        count, own = wanted.stop + 1, slice(index, index + 1)
        columns = slice(self.padding[index], self.width + wanted.stop)
        masks: dict[Any, Tensor] = {}
        for layer, notes in self._layers.items():
            if notes.settings is None:
                rows = _stacked([row[own] for row in notes.rows[:count]], 0.0)[..., columns]
            else:
                given, mask = notes.masks[:count], None
                if any(row is not None for row in given):
                    kind = tuple(row is not None and row.data_ptr() for row in given)
                    if kind not in masks:  # layers of one kind share their masks
                        masks[kind] = self._whole_mask(given, index)[..., columns]
                    mask = masks[kind]
                query, key = _joined(notes.queries, 2)[own, :, :count], _joined(notes.keys, 2)
                rows = replace(
                    notes.settings,
                    query=query,
                    key=key[own, :, columns],
                    mask=mask,
                    causal_masks={},
                ).whole()
            sums = _with_answer(notes.prompt_sums[index], rows) if self.column_sums else [None] * 2
            hidden = _joined(notes.hidden, 1)[own, wanted.start : count] if self.hidden else None
            on_layer(LayerCapture(layer, rows[:, :, wanted.start :], sums[0], sums[1], hidden))
        return _joined(self._final, 1)[own, wanted.start : count]

    def _read_prompts(self, layer: int, attention: Scores | Tensor, length: int) -> None:
        if not self.padding:
            batch = len(attention.query if isinstance(attention, Scores) else attention)
            real = self.real_queries(attention)
            real = torch.ones(batch, length, dtype=torch.bool) if real is None else real
            self.width, self.padding = length, (~real).sum(1).tolist()
            self.is_usable = self.past == 0 and bool((real[:, 1:] >= real[:, :-1]).all())
        if self.column_sums and self.is_usable:
            sums = [_prompt_sums(attention, *place) for place in enumerate(self.padding)]
            self._layers[layer].prompt_sums = sums

    def _whole_mask(self, rows: list[Tensor | None], index: int) -> Tensor:
        """One sequence's additive mask, ``(1, heads or 1, rows, keys)``, from each step's."""
        device = next(row.device for row in rows if row is not None)
        additive = []
        for length, given in enumerate(rows, self.width):
            row = torch.zeros((1, 1, 1, length), device=device) if given is None else given
            row = row[min(index, len(row) - 1), None]
            row = torch.where(row, 0.0, -torch.inf) if row.dtype == torch.bool else row.float()
            additive.append(on_all_keys(row, length, -torch.inf))
        return _stacked(additive, -torch.inf)

    def _note_hidden(self, captured: LayerCapture) -> None:
        assert captured.hidden is not None
        self._layers[captured.layer].hidden.append(captured.hidden)

    def _note_ids(self, _: Any, inputs: tuple[Tensor, ...]) -> None:
        if self.listener.is_active:
            self._fed = inputs[0]

    def _end_pass(self, _: Any, __: Any, output: Any) -> None:
        if self.listener.is_active and self.is_usable:
            fed, self._fed = self._fed, None
            expected = (len(self.padding), 1 if self._ids else self.width)
            self.is_usable = fed is not None and fed.shape == expected
            if fed is not None and self.is_usable:
                self._ids.append(fed.clone())
                self._final.append(output[0][:, -1:].clone())


def _prompt_sums(attention: Scores | Tensor, index: int, padding: int) -> Tensor:
    """Column sums and diagonal of one prompt's attention, ``(2, heads, prompt)``."""

    def own(square: Tensor) -> Tensor:
        return square[min(index, len(square) - 1), None, :, padding:, padding:]

    if isinstance(attention, Tensor):
        weights = widened(own(attention))[0]
        return torch.stack([weights.sum(1), weights.diagonal(0, 1, 2)])
    query, key = (x[index, None, :, padding:] for x in (attention.query, attention.key))
    mask, bias = (None if m is None else own(m) for m in (attention.mask, attention.bias))
    sums = widened(query[:0]).new_zeros((2, *query.shape[1:3]))
    for start, rows in replace(attention, query=query, key=key, mask=mask, bias=bias).sweep():
        sums[0, :, : rows.shape[-1]] += rows[0].sum(1)
        sums[1, :, start : rows.shape[-1]] = rows[0].diagonal(start, 1, 2)
    return sums


def _with_answer(prompt_sums: Tensor, rows: Tensor) -> list[Tensor]:
    """The prompt's column sums and diagonal, extended by all ``rows`` but the prompt's last."""
    answer, start = rows[:, :, 1:], prompt_sums.shape[-1]
    sums = answer.sum(2)
    sums[..., :start] += prompt_sums[0]
    return [sums, torch.cat([prompt_sums[1:], answer.diagonal(start, 2, 3)], -1)]


def _stacked(rows: list[Tensor], fill: float) -> Tensor:
    """Rows of growing length, each ``(1, heads, 1, keys)``, as one matrix."""
    length = rows[-1].shape[-1]
    pad = torch.nn.functional.pad
    return torch.cat([pad(row, (0, length - row.shape[-1]), value=fill) for row in rows], 2)


def _joined(pieces: list[Tensor], axis: int) -> Tensor:
    """The pieces as one tensor, which replaces them so that the next call has less to join."""
    if len(pieces) > 1:
        pieces[:] = [torch.cat(pieces, axis)]
    return pieces[0]
