"""A batch as one sequence that holds each shared segment once, and no padding.

The model's other layers treat each token by itself, so they never notice. Attention goes through
the segments in the order of their tree, each against the keys of its own ancestors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from spectral_trust.attention.recorder import LayerCapture, Wanted
from spectral_trust.attention.scores import Scores
from spectral_trust.attention.sharing import Branch, Kept, SharedPrefixes
from spectral_trust.errors import ModelError
from spectral_trust.models.examples import Example
from spectral_trust.models.prefixes import prefix_order
from spectral_trust.precision import widened


@dataclass
class _Piece:
    """Positions ``start`` to ``stop`` of the batch's examples ``members``."""

    start: int
    stop: int
    members: list[int]
    branch: Branch | None  # None for the end of an example, which holds its wanted rows
    place: slice | None = None  # in the packed sequence; None if an earlier batch computed it
    keep: dict[int, Kept] | None = None  # its layers, if a later batch will need them


class Packed:
    """The ``Layout`` that shares prefixes. Each example's wanted rows must run to its end."""

    def __init__(
        self,
        examples: Sequence[Example],
        wanted: Wanted,
        device: torch.device,
        shared: SharedPrefixes,
    ) -> None:
        self.examples, self.wanted, self.device = examples, wanted, device
        self.longest = max(len(example.ids) for example in examples)
        self.most_rows = max(len(example.rows) for example in examples)
        self.pieces = _pieces(examples, shared)
        self.ids: list[int] = []
        self.positions: list[int] = []
        here = set(map(id, examples))
        for piece in self.pieces:
            if piece.branch and piece.branch.layers:
                continue
            piece.place = slice(len(self.ids), len(self.ids) + piece.stop - piece.start)
            self.ids += examples[piece.members[0]].ids[piece.start : piece.stop]
            self.positions += range(piece.start, piece.stop)
            if shared.keeps and piece.branch and piece.branch.waiting - here:
                piece.keep = {}

    def inputs(self) -> dict[str, Tensor]:
        """The packed ids and their positions. Without a mask, transformers would cut them apart."""
        ids, positions = torch.tensor([[self.ids], [self.positions]], device=self.device)
        return {"input_ids": ids, "position_ids": positions, "attention_mask": torch.ones_like(ids)}

    def mask(self, **arguments: Any) -> Tensor | None:
        """The mask of one whole example, by position; ``None`` unless a window cuts it."""
        from transformers.masking_utils import sdpa_mask

        whole = {"q_length": self.longest, "kv_length": self.longest, "attention_mask": None}
        mask: Tensor | None = sdpa_mask(**arguments | whole)
        return mask

    def attend(
        self, layer: int, scores: Scores, value: Tensor
    ) -> tuple[Tensor, LayerCapture | None]:
        """A layer's attention output and, if the layer is wanted, what is read of it."""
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
                    seen = values[:, :, :stop]
                    output[:, place] = (
                        part.unread_output(seen) if start < cut else part.output(seen, read)
                    )
            if captured is not None:
                _add_sums(captured, piece, kept)
        return output, captured

    def read_weights(self, layer: int, weights: Tensor) -> LayerCapture:
        """Never called: a model with attention code of its own is not packed."""
        raise ModelError("a model with attention code of its own cannot share prefixes")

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
            states[piece.members, piece.start : piece.stop] = own
            if piece.keep is not None:
                piece.keep[layer].hidden = own.clone()
        return states

    def commit(self) -> None:
        """After a pass that succeeded: keep what later batches need, and drop what they do not."""
        for piece in self.pieces:
            if branch := piece.branch:
                branch.waiting -= {id(self.examples[index]) for index in piece.members}
                branch.layers = (piece.keep or branch.layers) if branch.waiting else {}

    def _first_row(self, piece: _Piece) -> int:
        return piece.stop if piece.branch else self.examples[piece.members[0]].rows[0]

    def _blank(self, layer: int, query: Tensor) -> LayerCapture:
        batch, heads, zeros = len(self.examples), query.shape[1], widened(query[:0]).new_zeros
        rows = zeros((batch, 1 if self.wanted.mean_heads else heads, self.most_rows, self.longest))
        sums = zeros((2, batch, heads, self.longest)) if self.wanted.column_sums else (None, None)
        return LayerCapture(layer, rows, *sums)

    def _kept(self, piece: _Piece, layer: int, scores: Scores, value: Tensor, sums: bool) -> Kept:
        if piece.place is None:
            return _earlier(piece, layer)
        kept = Kept(scores.key[:, :, piece.place], value[:, :, piece.place])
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
        kept: Kept,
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


def _pieces(examples: Sequence[Example], shared: SharedPrefixes) -> list[_Piece]:
    """The batch's tree, depth first: each piece follows its parent or one of its relatives."""
    pieces: dict[Any, _Piece] = {}
    for index in prefix_order([example.ids[: example.rows[0]] for example in examples]):
        start = 0
        for branch in shared.path(examples[index]):
            start = branch.segment.stop
            piece = _Piece(branch.segment.start, start, [], branch)
            pieces.setdefault(branch.segment, piece).members.append(index)
        pieces[index] = _Piece(start, len(examples[index].ids), [index], None)
    return list(pieces.values())


def _earlier(piece: _Piece, layer: int) -> Kept:
    assert piece.branch is not None
    return piece.branch.layers[layer]


def _add_sums(captured: LayerCapture, piece: _Piece, kept: Kept) -> None:
    if captured.column_sums is None or captured.diagonal is None:
        return
    assert kept.column_sums is not None
    assert kept.diagonal is not None
    for member in piece.members:
        captured.column_sums[member, :, : piece.stop] += kept.column_sums
        captured.diagonal[member, :, piece.start : piece.stop] = kept.diagonal
