"""The entailment model with what was fitted on top: a low-rank adapter and output layers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor, nn
from torch.nn import functional

from spectral_trust.entailment.deberta import Encoder
from spectral_trust.entailment.pairs import Pair
from spectral_trust.heads.verdict import Status
from spectral_trust.transfers import to_device

STATUSES: tuple[Status, ...] = ("supported", "unsupported", "contradicted", "no_claim")


@dataclass(frozen=True)
class States:
    """What the output layers read of one pair, each ``2 * width`` wide.

    Attributes:
        sentence: The whole sentence.
        tokens: Each of its tokens.
        candidates: Each statement that could be its evidence.
    """

    sentence: Tensor
    tokens: Tensor
    candidates: Tensor


class Outputs(nn.Module):
    """Linear layers from ``States`` of the given ``size`` to logits."""

    def __init__(self, size: int) -> None:
        super().__init__()
        with torch.random.fork_rng([]):  # new layers draw from the caller's generator
            self.status, self.wrong = nn.Linear(size, len(STATUSES)), nn.Linear(size, 1)
            self.decides, self.nothing_decides = nn.Linear(size, 1), nn.Linear(size, 1)

    def forward(self, states: States) -> tuple[Tensor, Tensor, Tensor]:
        """Logits of each status; that each token is wrong; of each candidate, and last of none."""
        evidence = [self.decides(states.candidates)[:, 0], self.nothing_decides(states.sentence)]
        return self.status(states.sentence), self.wrong(states.tokens)[:, 0], torch.cat(evidence)


def wrong_odds(status: Tensor) -> Tensor:
    """The log-odds of unsupported or contradicted, from logits ``(..., 4)``."""
    return status[..., 1:3].logsumexp(-1) - status[..., ::3].logsumexp(-1)


class Network:
    """``encoder`` with an ``adapter``, and the embeddings of ``cues`` added at layer ``first``."""

    def __init__(
        self, encoder: Encoder, first: int, cues: Tensor, adapter: Mapping[str, Tensor]
    ) -> None:
        self.encoder, self.first, self.cues, self.adapter = encoder, first, cues, adapter
        # A pair's padding depends on its own length alone, so its neighbours change no rounding.
        is_cpu = encoder.device.type == "cpu"
        self._step, self._batch_tokens = (8, 1024) if is_cpu else (64, 32_768)

    def batches(self, pairs: Sequence[Pair]) -> Iterator[list[int]]:
        """The indices of ``pairs``, in batches of one padded length."""
        order = sorted(range(len(pairs)), key=lambda index: len(pairs[index].ids))
        for length, alike in groupby(order, lambda index: self._length([pairs[index]])):
            indices, size = list(alike), max(self._batch_tokens // length, 1)
            yield from (indices[at : at + size] for at in range(0, len(indices), size))

    def frozen_states(self, pairs: Sequence[Pair]) -> Tensor:
        """The states that enter layer ``first``, on which nothing fitted has any effect."""
        ids = self._padded(pairs, [pair.ids for pair in pairs], 0)
        return self.encoder.forward(self.encoder.embed(ids), ids > 0, slice(self.first), {})

    def __call__(self, pairs: Sequence[Pair]) -> list[States]:
        """The states of each of ``pairs``, which are read as one batch."""
        present = self._padded(pairs, [pair.ids for pair in pairs], 0) > 0
        cues = self._padded(pairs, [pair.cues for pair in pairs], 0)
        owners = self._padded(pairs, [pair.owners for pair in pairs], -1)
        # The last layers spread the verdict over all tokens; earlier ones still tell them apart.
        middle = (self.first + len(self.encoder.layers)) // 2
        states = self.frozen_states(pairs) + self.cues[cues]
        earlier = self.encoder(states, present, slice(self.first, middle), self.adapter)
        last = self.encoder(earlier, present, slice(middle, None), self.adapter)
        both = torch.cat([earlier, last], -1)
        pooled = functional.gelu(functional.linear(last[:, 0], *self.encoder.pooler))
        numbers = torch.arange(max(len(pair.candidates) for pair in pairs), device=owners.device)
        members = (owners[:, None] == numbers[:, None]).float()
        candidates = members @ both / members.sum(-1, keepdim=True).clamp_min(1)
        places = [
            row * both.shape[1] + token
            for row, pair in enumerate(pairs)
            for token in range(len(pair.ids) - 1 - len(pair.offsets), len(pair.ids) - 1)
        ]
        tokens = both.flatten(0, 1)[to_device(places, both.device)]
        # The output layers are small, and run on the host.
        by_pair = tokens.cpu().split([len(pair.offsets) for pair in pairs])
        return [
            States(
                torch.cat([whole, own[:, len(whole) :].mean(0)]), own, shown[: len(pair.candidates)]
            )
            for pair, whole, own, shown in zip(
                pairs, pooled.cpu(), by_pair, candidates.cpu(), strict=True
            )
        ]

    def _length(self, pairs: Sequence[Pair]) -> int:
        return -(-max(len(pair.ids) for pair in pairs) // self._step) * self._step

    def _padded(self, pairs: Sequence[Pair], rows: Sequence[list[int]], filler: int) -> Tensor:
        length = self._length(pairs)
        return to_device(
            [row + [filler] * (length - len(row)) for row in rows], self.encoder.device
        )
