"""The little that the families need of each layer, taken as the forward pass goes by."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from spectral_core import full_matmul
from spectral_trust.attention import LayerCapture
from spectral_trust.families.reading import Reading
from spectral_trust.families.words import Words


@dataclass(frozen=True)
class _Lookups:
    """Where a batch's rows are summed and read. Its B exchanges have up to T tokens, R answered."""

    weights: Tensor  # (B, 3, T): the prompt, relevance, and relevance of the words taken
    answer: Tensor  # (B, 1, 1, R): the answer's columns
    same: Tensor  # (B, 1, R, M): for each answer token, the columns of its copies in the prompt
    is_same: Tensor  # (B, 1, R, M): 0 where it has fewer than M copies

    def to(self, device: torch.device) -> "_Lookups":
        return _Lookups(*(tensor.to(device) for tensor in vars(self).values()))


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

    def take(self) -> list[Reading]:
        """Each exchange in the layers read since the last call, without padding."""
        layers, self.layers, self.held = self.layers, [], 0
        stacked = {
            name: torch.stack([layer.pop(name) for layer in layers], 1) for name in list(layers[0])
        }
        readings = []
        for index, words in enumerate(self.batch):
            answer, whole = slice(len(words.news)), slice(len(words.keys))
            cuts = {
                "within": (answer, answer),
                "rows": (answer, whole),
                "hidden": (answer, slice(None)),
                "column_sums": (whole,),
                "diagonal": (whole,),
            }
            cut = {k: v[index][(..., *cuts.get(k, (answer,)))] for k, v in stacked.items()}
            readings.append(Reading(words, **cut))
        return readings


def _lookups(batch: Sequence[Words], starts: Sequence[int]) -> _Lookups:
    weights, answers, prompts, columns = [], [], [], []
    for words, start in zip(batch, starts, strict=True):
        keys, relevance = torch.from_numpy(words.keys), torch.from_numpy(words.relevance)
        in_prompt = torch.arange(len(keys)) < start
        taken = relevance * torch.from_numpy(words.taken)
        weights.append(torch.stack([in_prompt.float(), relevance, taken], -1))
        answers.append(keys[start:])
        prompts.append(keys[:start])
        columns.append(torch.arange(start, len(keys)))
    equal = pad_sequence(answers, True, -2)[:, :, None] == pad_sequence(prompts, True, -1)[:, None]
    is_same, same = equal.float().topk(max(int(equal.sum(-1).max()), 1), sorted=False)
    return _Lookups(
        pad_sequence(weights, True).mT.contiguous(),
        pad_sequence(columns, True)[:, None, None],
        same[:, None],
        is_same[:, None],
    )
