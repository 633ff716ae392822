"""A batch as one sequence that holds each shared segment once, and no padding.

The model's other layers treat each token by itself, so they never notice. In attention, each
segment has the keys of its own ancestors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spectral_core import full_matmul
from spectral_trust.attention.listener import LayerCapture, Layout, Wanted
from spectral_trust.attention.runs import Run, RunGroup, grouped
from spectral_trust.attention.scores import AttentionCall
from spectral_trust.models.anatomy import Past
from spectral_trust.models.examples import Example
from spectral_trust.models.prefixes import Segment, prefix_order
from spectral_trust.padding import stacked
from spectral_trust.precision import widened
from spectral_trust.transfers import to_device


@dataclass
class SegmentLayer:
    """A shared segment in one layer: all that later tokens and the results need of it."""

    key: Tensor  # (1, key heads, length, width)
    value: Tensor
    sums: Tensor | None = None  # (2, heads, stop): the column sums of its rows, and their diagonal
    hidden: Tensor | None = None  # (length, d)


@dataclass
class Branch:
    """A shared segment, the examples that have yet to use it, and its layers once computed."""

    segment: Segment
    waiting: set[int]
    layers: dict[int, SegmentLayer] = field(default_factory=dict)
    past: Past = field(default_factory=list)  # for generation: its part of the model's cache


@dataclass
class _Piece:
    """Positions ``start`` to ``stop`` of the batch's examples ``members``."""

    start: int
    stop: int
    members: list[int]
    branch: Branch | None  # None for the end of an example, which holds its wanted rows
    place: slice | None = None  # in the packed sequence; None if an earlier batch computed it
    keep: dict[int, SegmentLayer] | None = None  # its layers, if a later batch will need them


@dataclass(frozen=True)
class _Plan:
    """How the attention of a layer is computed.

    Attributes:
        slots: For each packed token, its place among all groups' padded queries, from 1; 0 if its
            output is not needed.
        pieces: With column sums, the piece of each run in the groups' order, then earlier pieces.
        members: Which of those pieces each example has, ``(batch, pieces)``.
        inside: Which positions lie before each one's end, ``(pieces, 1, 1, T or more)``.
    """

    groups: list[RunGroup]
    slots: Tensor
    pieces: list[_Piece]
    members: Tensor
    inside: Tensor


class Packed(Layout):
    """The ``Layout`` that shares prefixes. Each example's wanted rows must run to its end.

    ``paths`` has the shared segments that each example begins with. With ``keeps``, those that
    other examples still wait for outlast the batch.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        wanted: Wanted,
        device: torch.device,
        paths: Sequence[Sequence[Branch]],
        keeps: bool = False,
    ) -> None:
        super().__init__(wanted)
        self.examples, self.device = examples, device
        self.longest = max(len(example.ids) for example in examples)
        self.most_rows = max(len(example.rows) for example in examples)
        self.drops_cap = False  # whether to leave out a soft cap, as SDPA does
        self._causal_masks: dict[tuple[Any, ...], Tensor] = {}
        self.pieces = _pieces(examples, paths)
        self.ids: list[int] = []
        self.positions: list[int] = []
        here = set(map(id, examples))
        for piece in self.pieces:
            if piece.branch and piece.branch.layers:
                continue
            piece.place = slice(len(self.ids), len(self.ids) + piece.stop - piece.start)
            self.ids += examples[piece.members[0]].ids[piece.start : piece.stop]
            self.positions += range(piece.start, piece.stop)
            if keeps and piece.branch and piece.branch.waiting - here:
                piece.keep = {}
        self._earlier = [piece for piece in self.pieces if piece.place is None]
        # Where each example's tokens lie among those of the pass, followed by the earlier pieces'.
        self._sources, end = np.zeros((len(examples), self.longest), np.int64), len(self.ids)
        for piece in self.pieces:
            place = piece.place or slice(end, end := end + piece.stop - piece.start)
            self._sources[piece.members, piece.start : piece.stop] = range(place.start, place.stop)
        self._rows: tuple[_Plan, Tensor] | None = None
        self._plans: dict[tuple[Any, ...], _Plan] = {}
        ends = zip(self._sources, examples, strict=True)
        self._wanted = to_device(stacked([own[list(e.rows)] for own, e in ends]), device)

    def inputs(self) -> dict[str, Tensor]:
        """The packed ids and their positions. Without a mask, transformers would cut them apart."""
        ids, positions = to_device([[self.ids], [self.positions]], self.device)
        return {"input_ids": ids, "position_ids": positions, "attention_mask": torch.ones_like(ids)}

    def mask(self, **arguments: Any) -> Tensor | None:
        """The mask of one whole example, by position; ``None`` unless a window cuts it."""
        whole = {"q_length": self.longest, "kv_length": self.longest, "attention_mask": None}
        return super().mask(**arguments | whole)

    def attend(self, layer: int, call: AttentionCall) -> tuple[Tensor, LayerCapture | None]:
        """A layer's attention output and, if the layer is wanted, what is read of it."""
        scores, value = call.parts(len(self.ids))
        softcap = None if self.drops_cap else scores.softcap
        scores = replace(scores, softcap=softcap, causal_masks=self._causal_masks)
        plan = self._plan(layer, scores.query)
        captured, sums = self._blank(layer, scores.query, plan)
        for piece in self.pieces:
            if piece.keep is not None:  # copies, where views would hold the whole batch
                own = (tensor[:, :, piece.place].clone() for tensor in (scores.key, value))
                piece.keep[layer] = SegmentLayer(*own)
        earlier = [_earlier(piece, layer) for piece in self._earlier]
        key = torch.cat([scores.key, *(kept.key for kept in earlier)], 2).contiguous()
        value = torch.cat([value, *(kept.value for kept in earlier)], 2).contiguous()
        scores = replace(scores, query=scores.query.contiguous(), key=key)

        sizes = [group.queries.size for group in plan.groups]
        outputs = value.new_empty((1 + sum(sizes), scores.query.shape[1], value.shape[-1]))
        outputs[0].zero_()
        done = 0
        for group, flat in zip(plan.groups, outputs[1:].split(sizes), strict=True):
            (part, values), out = group.take(scores, value), flat.unflatten(0, group.queries.shape)
            if captured is None or not group.is_read:
                out.copy_(part.fused_output(values))
                continue
            own_sums = None if sums is None else sums[done : (done := done + len(group.runs))]
            part.output(values, partial(self._read, group, captured.rows, own_sums), out=out)
        if captured is not None and sums is not None:
            captured = self._with_sums(captured, plan, sums)
        return outputs.index_select(0, plan.slots)[None], captured

    def wanted_states(self, hidden: Tensor) -> Tensor:
        """Hidden states at each example's wanted rows, ``(batch, R, d)``."""
        return hidden[0][to_device(self._wanted, hidden.device)]

    def all_states(self, layer: int, hidden: Tensor) -> Tensor:
        """Hidden states at each example's positions, ``(batch, T, d)``."""
        for piece in self.pieces:
            if piece.keep is not None:
                piece.keep[layer].hidden = hidden[0, piece.place].clone()
        earlier: list[Any] = [_earlier(piece, layer).hidden for piece in self._earlier]
        return torch.cat([hidden[0], *earlier])[to_device(self._sources, hidden.device)]

    def pasts(self, cached: Past) -> list[list[Past]]:
        """Each example's cache in its pieces, given what the pass ``cached``."""
        found: list[list[Past]] = [[] for _ in self.examples]
        for piece in self.pieces:
            if piece.place is not None:
                past = [tensor[:, piece.place] for tensor in cached]
                if piece.branch and piece.keep is not None:
                    piece.branch.past = [tensor.clone() for tensor in past]
            elif piece.branch:
                past = piece.branch.past
            for member in piece.members:
                found[member].append(past)
        return found

    def commit(self) -> None:
        """After a pass that succeeded: keep what later batches need, and drop what they do not."""
        for piece in self.pieces:
            if branch := piece.branch:
                branch.waiting -= {id(self.examples[index]) for index in piece.members}
                branch.layers = (piece.keep or branch.layers) if branch.waiting else {}
                branch.past = branch.past if branch.waiting else []

    def _plan(self, layer: int, query: Tensor) -> _Plan:
        is_read = self.wanted.reads(layer)
        # No later layer looks at this one's output for the rows that are not wanted.
        is_last = layer == self.wanted.last and layer not in self.wanted.all_hidden
        if (kind := (is_read, is_last, query.shape[1], query.device)) not in self._plans:
            self._plans[kind] = self._new_plan(is_read, is_last, query)
        return self._plans[kind]

    def _new_plan(self, is_read: bool, is_last: bool, query: Tensor) -> _Plan:
        owners: dict[Run, _Piece] = {}
        for piece in filter(lambda piece: piece.place, self.pieces):
            first = self.examples[example := piece.members[0]].rows[0]
            # Rows from `cut` on are read, and SDPA computes those before it.
            cut = piece.stop if piece.branch or not is_read else first
            cut = piece.start if is_read and self.wanted.column_sums else cut
            if piece.start < cut and not is_last:
                owners[Run(example, piece.start, cut, False, first)] = piece
            if cut < piece.stop:
                owners[Run(example, cut, piece.stop, True, first)] = piece
        groups = grouped(list(owners), self._sources, query)
        slots, end = np.zeros(len(self.ids), np.int64), 1
        for group in groups:
            slots[group.queries[group.is_real]] = end + np.flatnonzero(group.is_real)
            end += group.queries.size
        pieces = [*(owners[run] for group in groups for run in group.runs), *self._earlier]
        members = np.zeros((len(self.examples), len(pieces)), np.float32)
        for column, piece in enumerate(pieces):
            members[piece.members, column] = 1
        width = max([self.longest, *(group.length for group in groups)])
        inside = np.arange(width) < np.reshape([piece.stop for piece in pieces], (-1, 1, 1, 1))
        send = partial(to_device, device=query.device)
        return _Plan(groups, send(slots), pieces, send(members), send(inside.astype(np.float32)))

    def _blank(
        self, layer: int, query: Tensor, plan: _Plan
    ) -> tuple[LayerCapture | None, Tensor | None]:
        """Zeros for the wanted rows, and for each piece's column sums and diagonal."""
        if not self.wanted.reads(layer):
            return None, None
        batch, heads, zeros = len(self.examples), query.shape[1], widened(query[:0]).new_zeros
        size = batch, 1 if self.wanted.mean_heads else heads, self.most_rows, self.longest
        # Layers of one plan write the same entries, so the others are still zero.
        rows = self._rows[1] if self._rows and self._rows[0] is plan else zeros(size)
        self._rows = (plan, rows) if self.wanted.reuse_rows else None
        shape = len(plan.pieces), 2, heads, plan.inside.shape[-1]
        return LayerCapture(layer, rows), zeros(shape) if self.wanted.column_sums else None

    def _read(
        self, group: RunGroup, rows: Tensor, sums: Tensor | None, start: int, chunk: Tensor
    ) -> None:
        group.copy_rows(rows, start, chunk, self.wanted.mean_heads)
        if sums is not None:
            group.add_sums(sums, start, chunk)

    def _with_sums(self, captured: LayerCapture, plan: _Plan, sums: Tensor) -> LayerCapture:
        """``captured`` with each example's column sums and diagonal, from those of its pieces."""
        sums.mul_(plan.inside)
        for piece, own in zip(plan.pieces, sums, strict=True):
            if piece.place is None:
                own[..., : piece.stop] = _earlier(piece, captured.layer).sums
            elif piece.keep is not None:
                piece.keep[captured.layer].sums = own[..., : piece.stop].clone()
        joined = full_matmul(plan.members.to(sums.dtype), sums.flatten(1))
        column_sums, diagonal = joined.unflatten(1, sums.shape[1:])[..., : self.longest].unbind(1)
        return replace(captured, column_sums=column_sums, diagonal=diagonal)


def _pieces(examples: Sequence[Example], paths: Sequence[Sequence[Branch]]) -> list[_Piece]:
    """The batch's tree, depth first: each piece follows its parent or one of its relatives."""
    pieces: dict[Any, _Piece] = {}
    for index in prefix_order([example.ids[: example.rows[0]] for example in examples]):
        start = 0
        for branch in paths[index]:
            start = branch.segment.stop
            piece = _Piece(branch.segment.start, start, [], branch)
            pieces.setdefault(branch.segment, piece).members.append(index)
        pieces[index] = _Piece(start, len(examples[index].ids), [index], None)
    return list(pieces.values())


def _earlier(piece: _Piece, layer: int) -> SegmentLayer:
    assert piece.branch is not None
    return piece.branch.layers[layer]
