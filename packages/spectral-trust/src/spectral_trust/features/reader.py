"""The little that the families need of each layer, taken as the forward pass goes by."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from spectral_core import full_matmul
from spectral_trust.attention import LayerCapture
from spectral_trust.families.reading import Readings, cut
from spectral_trust.families.words import Words
from spectral_trust.padding import similar_shapes, stacked
from spectral_trust.transfers import to_device

# The padding in answers' graphs that takes about as long as the calls for one more set of them.
_CPU_PADDING, _GPU_PADDING = 1 << 22, 1 << 27


@dataclass(frozen=True)
class _Lookups:
    """Where a batch's rows are summed and read. Its B exchanges have up to T tokens, R answered."""

    weights: Tensor  # (B, 3, T): the prompt, relevance, and relevance of the words taken
    answer: Tensor  # (B, 1, 1, R): the answer's columns
    same: Tensor  # (B, 1, R, M): for each answer token, the columns of its copies in the prompt
    is_same: Tensor  # (B, 1, R, M): 0 where it has fewer than M copies

    def to(self, device: torch.device) -> "_Lookups":
        return _Lookups(*(to_device(tensor, device) for tensor in vars(self).values()))


class Reader:
    """Reduces the layers of a batch whose wanted rows are each answer's and the one before it."""

    def __init__(self, batch: Sequence[Words], whole_rows: bool) -> None:
        self.batch, self.whole_rows = batch, whole_rows
        self.starts = [len(words.keys) - len(words.news) for words in batch]
        self.layers: list[dict[str, Tensor]] = []
        self.held = 0  # how many numbers wait to be taken
        self._lookups: dict[torch.device, _Lookups] = {}

    def read(self, layer: LayerCapture) -> None:
        """Keep what the families need of ``layer``."""
        rows, device = layer.rows.float(), layer.rows.device
        if device not in self._lookups:
            self._lookups[device] = _lookups(self.batch, self.starts).to(device)
        at, own, choosing = self._lookups[device], rows[:, :, 1:], rows[:, :, :-1]
        sums = full_matmul(at.weights, rows.flatten(1, 2).mT).unflatten(2, rows.shape[1:3])
        # Up to the shortest prompt's end, every column is in the prompt, and needs no mask.
        sure, mixed = min(self.starts), slice(min(self.starts) - 1, max(self.starts))
        masked = own[..., mixed] * at.weights[:, :1, None, mixed]
        copies = choosing.gather(-1, at.same.expand(*own.shape[:3], -1))
        kept = {
            "within": own.gather(-1, at.answer.expand(*own.shape[:3], -1)),
            "first": own[..., 0].clone(),
            "prompt": sums[:, 0, :, 1:],
            "strongest": own[..., :sure].amax(-1).maximum(masked.amax(-1)),
            "relevant": sums[:, 1, :, 1:],
            "taken": sums[:, 2, :, :-1],
            "copied": copies.mul_(at.is_same).sum(-1),
            "rows": own if self.whole_rows else None,
            "column_sums": layer.column_sums,
            "diagonal": layer.diagonal,
            "hidden": None if layer.hidden is None else layer.hidden[:, 1:],
        }
        home = next(iter(self._lookups))  # a large model's layers lie on several devices
        self.layers.append({k: v.to(home, torch.float32) for k, v in kept.items() if v is not None})
        self.held += sum(tensor.numel() for tensor in self.layers[-1].values())

    def take(self) -> list[tuple[range, Readings]]:
        """The layers read since the last call, in sets of neighbours, each after its positions.

        A batch that is in order of its answers' lengths gives the fewest sets.
        """
        layers, self.layers, self.held = self.layers, [], 0
        first, counts = layers[0]["first"], [(len(words.news),) for words in self.batch]
        padding = (_CPU_PADDING if first.is_cpu else _GPU_PADDING) / len(layers) / first.shape[1]
        groups = similar_shapes(counts, lambda count: count**2, padding)
        group_of = {index: number for number, group in enumerate(groups) for index in group}
        runs = (list(run) for _, run in groupby(range(len(counts)), group_of.get))
        sets = {range(run[0], run[-1] + 1): dict[str, Tensor]() for run in runs}
        for name in list(layers[0]):
            tensors = [layer.pop(name) for layer in layers]
            for indices, own in sets.items():
                batch = self.batch[chosen := slice(indices.start, indices.stop)]
                sizes = max(len(w.news) for w in batch), max(len(w.keys) for w in batch)
                own[name] = torch.stack([cut(name, x[chosen], *sizes) for x in tensors], 1)
        for own in sets.values():
            own["within"].tril_()  # the columns of padding lie above the diagonal
        return [(at, Readings(self.batch[at.start : at.stop], **own)) for at, own in sets.items()]


def _lookups(batch: Sequence[Words], starts: Sequence[int]) -> _Lookups:
    pairs = list(zip(batch, starts, strict=True))
    in_prompt = stacked([np.arange(len(words.keys)) < start for words, start in pairs])
    relevance, taken = stacked([w.relevance for w in batch]), stacked([w.taken for w in batch])
    answers = torch.from_numpy(stacked([words.keys[start:] for words, start in pairs], -2))
    prompts = torch.from_numpy(stacked([words.keys[:start] for words, start in pairs], -1))
    columns = stacked([np.arange(start, len(words.keys)) for words, start in pairs])
    equal = answers[:, :, None] == prompts[:, None]
    is_same, same = equal.float().topk(max(int(equal.sum(-1).max()), 1), sorted=False)
    return _Lookups(
        torch.from_numpy(np.stack([in_prompt, relevance, relevance * taken], 1)),
        torch.from_numpy(columns)[:, None, None],
        same[:, None],
        is_same[:, None],
    )
