"""A batch as one sequence that holds each shared segment once, and no padding.

The model's other layers treat each token by itself, so they never notice. Attention goes through
the segments in the order of their tree, each against the keys of its own ancestors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from spectral_trust.attention.listener import LayerCapture, Layout, Wanted
from spectral_trust.attention.scores import AttentionCall, Scores
from spectral_trust.models.anatomy import Past
from spectral_trust.models.examples import Example
from spectral_trust.models.prefixes import Segment, prefix_order
from spectral_trust.precision import widened


@dataclass
class SegmentLayer:
    """A shared segment in one layer: all that later tokens and the results need of it."""

    key: Tensor  # (1, key heads, length, width)
    value: Tensor
    column_sums: Tensor | None = None  # (heads, stop): the attention that its rows pay
    diagonal: Tensor | None = None  # (heads, length)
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

    def inputs(self) -> dict[str, Tensor]:
        """The packed ids and their positions. Without a mask, transformers would cut them apart."""
        ids, positions = torch.tensor([[self.ids], [self.positions]], device=self.device)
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
        _, heads, length, _ = scores.query.shape
        output = value.new_empty((1, length, heads, value.shape[-1]))
        captured = self._blank(layer, scores.query) if self.wanted.reads(layer) else None
        sums = captured is not None and self.wanted.column_sums
        # No later layer looks at this one's output for the rows that are not wanted.
        is_last = layer == self.wanted.last and layer not in self.wanted.all_hidden
        # The path from the root to the current piece. A sibling overwrites the piece before it.
        keys, values = (
            x.new_empty((*x.shape[:2], self.longest, x.shape[3])) for x in (scores.key, value)
        )
        for piece in self.pieces:
            kept = self._kept(piece, layer, scores, value, sums)
            keys[:, :, piece.start : piece.stop] = kept.key
            values[:, :, piece.start : piece.stop] = kept.value
            if piece.place is not None:
                # Rows from `cut` on are read, and SDPA computes those before it.
                cut = piece.start if sums else self._first_row(piece) if captured else piece.stop
                read = partial(self._read, piece, kept, captured, cut)
                for start, stop in [(piece.start, cut), (cut, piece.stop)]:
                    shift = piece.place.start - piece.start
                    place = slice(start + shift, stop + shift)
                    if start == stop or (is_last and start < cut):
                        output[:, place] = 0
                        continue
                    mask = None if scores.mask is None else scores.mask[..., start:stop, :stop]
                    part = replace(
                        scores, query=scores.query[:, :, place], key=keys[:, :, :stop], mask=mask
                    )
                    if start < cut:
                        output[:, place] = part.fused_output(values[:, :, :stop])
                    else:
                        part.output(values[:, :, :stop], read, out=output[:, place])
            if captured is not None:
                _add_sums(captured, piece, kept)
        return output, captured

    def wanted_states(self, hidden: Tensor) -> Tensor:
        """Hidden states at each example's wanted rows, ``(batch, R, d)``."""
        ends = {p.members[0]: p.place.stop for p in self.pieces if p.place and not p.branch}
        states = [hidden[0, ends[i] - len(e.rows) : ends[i]] for i, e in enumerate(self.examples)]
        return pad_sequence(states, batch_first=True)

    def all_states(self, layer: int, hidden: Tensor) -> Tensor:
        """Hidden states at each example's positions, ``(batch, T, d)``."""
        states = hidden.new_zeros((len(self.examples), self.longest, hidden.shape[-1]))
        for piece in self.pieces:
            own = _earlier(piece, layer).hidden if piece.place is None else hidden[0, piece.place]
            assert own is not None
            for member in piece.members:  # a list as an index would wait for the device
                states[member, piece.start : piece.stop] = own
            if piece.keep is not None:
                piece.keep[layer].hidden = own.clone()
        return states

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

    def _first_row(self, piece: _Piece) -> int:
        return piece.stop if piece.branch else self.examples[piece.members[0]].rows[0]

    def _blank(self, layer: int, query: Tensor) -> LayerCapture:
        batch, heads, zeros = len(self.examples), query.shape[1], widened(query[:0]).new_zeros
        rows = zeros((batch, 1 if self.wanted.mean_heads else heads, self.most_rows, self.longest))
        sums = zeros((2, batch, heads, self.longest)) if self.wanted.column_sums else (None, None)
        return LayerCapture(layer, rows, *sums)

    def _kept(
        self, piece: _Piece, layer: int, scores: Scores, value: Tensor, sums: bool
    ) -> SegmentLayer:
        if piece.place is None:
            return _earlier(piece, layer)
        kept = SegmentLayer(scores.key[:, :, piece.place], value[:, :, piece.place])
        if sums:
            heads, zeros = scores.query.shape[1], widened(value[:0]).new_zeros
            kept.column_sums = zeros((heads, piece.stop))
            kept.diagonal = zeros((heads, piece.stop - piece.start))
        if piece.keep is not None:  # copies, where views would hold the whole batch
            kept = piece.keep[layer] = replace(kept, key=kept.key.clone(), value=kept.value.clone())
        return kept

    def _read(
        self,
        piece: _Piece,
        kept: SegmentLayer,
        captured: LayerCapture | None,
        cut: int,
        offset: int,
        chunk: Tensor,
    ) -> None:
        """Take a chunk of a piece's rows, ``(1, heads, rows, keys)``, from ``cut + offset`` on."""
        start, stop, chunk = cut + offset, chunk.shape[-1], chunk[0]
        if kept.column_sums is not None and kept.diagonal is not None:
            kept.column_sums[:, :stop] += chunk.sum(1)
            kept.diagonal[:, start - piece.start : stop - piece.start] = chunk.diagonal(start, 1, 2)
        if captured is not None and stop > (first := self._first_row(piece)):
            rows = chunk[:, max(first - start, 0) :]
            rows = rows.mean(0, keepdim=True) if self.wanted.mean_heads else rows
            captured.rows[piece.members[0], :, max(start - first, 0) : stop - first, :stop] = rows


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


def _add_sums(captured: LayerCapture, piece: _Piece, kept: SegmentLayer) -> None:
    if captured.column_sums is None or captured.diagonal is None:
        return
    assert kept.column_sums is not None
    assert kept.diagonal is not None
    for member in piece.members:
        captured.column_sums[member, :, : piece.stop] += kept.column_sums
        captured.diagonal[member, :, piece.start : piece.stop] = kept.diagonal
