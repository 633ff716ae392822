"""The little that the families need of each layer, taken as the forward pass goes by."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from spectral_core import full_matmul
from spectral_trust.capture import LayerCapture
from spectral_trust.families.reading import Reading
from spectral_trust.families.words import Words


class Reader:
    """Reduces the layers of a batch whose wanted rows are each answer's and the one before it."""

    def __init__(self, batch: Sequence[Words], whole_rows: bool) -> None:
        self.batch, self.whole_rows = batch, whole_rows
        self.layers: list[dict[str, Tensor]] = []
        self.masks: dict[torch.device, tuple[Tensor, Tensor, Tensor]] = {}

    @property
    def held(self) -> int:
        """How many numbers wait to be taken."""
        return sum(tensor.numel() for layer in self.layers for tensor in layer.values())

    def read(self, layer: LayerCapture) -> None:
        """Keep what the families need of ``layer``."""
        rows, device = layer.rows.float(), layer.rows.device
        if device not in self.masks:
            weights, same, columns = (mask[:, None].to(device) for mask in _masks(self.batch))
            self.masks[device] = weights, same, columns[:, :, None]
        weights, same, columns = self.masks[device]
        own, choosing = rows[:, :, 1:], rows[:, :, :-1]
        sums = full_matmul(rows.flatten(1, 2), weights[:, 0]).unflatten(1, rows.shape[1:3])
        kept = {
            "within": own.gather(-1, columns.expand(*own.shape[:3], -1)),
            "first": own[..., 0].clone(),
            "prompt": sums[:, :, 1:, 0],
            "strongest": (own * weights[:, :, None, :, 0]).amax(-1),
            "relevant": sums[:, :, 1:, 1],
            "taken": sums[:, :, :-1, 2],
            "copied": (choosing * same).sum(-1),
            "rows": own if self.whole_rows else None,
            "column_sums": layer.column_sums,
            "diagonal": layer.diagonal,
            "hidden": None if layer.hidden is None else layer.hidden[:, 1:],
        }
        home = next(iter(self.masks))  # a large model's layers lie on several devices
        self.layers.append({k: v.to(home, torch.float32) for k, v in kept.items() if v is not None})

    def take(self) -> list[Reading]:
        """Each exchange in the layers read since the last call, without padding."""
        layers, self.layers = self.layers, []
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


def _masks(batch: Sequence[Words]) -> tuple[Tensor, Tensor, Tensor]:
    """Weights of keys ``(B, T, 3)``, equal tokens ``(B, R, T)`` and the answers' columns."""
    weights, answers, prompts, columns = [], [], [], []
    for words in batch:
        keys, relevance = torch.from_numpy(words.keys), torch.from_numpy(words.relevance)
        start = len(keys) - len(words.news)
        in_prompt = torch.arange(len(keys)) < start
        taken = relevance * torch.from_numpy(words.taken)
        weights.append(torch.stack([in_prompt.float(), relevance, taken], -1))
        answers.append(keys[start:])
        prompts.append(keys.where(in_prompt, -1))
        columns.append(torch.arange(start, len(keys)))
    same = pad_sequence(answers, True, -2)[:, :, None] == pad_sequence(prompts, True, -1)[:, None]
    return pad_sequence(weights, True), same.float(), pad_sequence(columns, True)
