"""The small network that gives each token its log-odds of being unsupported."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from spectral_trust.checking.responses import ReadResponse

# Chosen by cross-validation on RAGTruth. Wider, deeper or more dropout gained nothing.
_WIDTH, _DILATIONS = 48, (1, 3)
_WIDE_DROPOUT, _NARROW_DROPOUT, _FAMILY_DROPOUT, _INNER_DROPOUT = 0.3, 0.05, 0.15, 0.15
WIDE = {"attention": 256, "hidden": 384}  # the principal components kept of the large families


@dataclass(frozen=True)
class Tokens:
    """The tokens of several responses, end to end. ``responses`` and ``sentences`` number them."""

    features: dict[str, Tensor]
    responses: Tensor
    sentences: Tensor

    @classmethod
    def of(cls, read: Sequence[ReadResponse]) -> "Tokens":
        """One batch of the responses, in float32."""
        responses = torch.repeat_interleave(torch.tensor([len(one.owners) for one in read]))
        counts = torch.tensor([len(one.sentences) for one in read])
        return cls(
            {n: torch.cat([one.features[n] for one in read]).float() for n in read[0].features},
            responses,
            torch.cat([one.owners for one in read]) + (counts.cumsum(0) - counts)[responses],
        )


class WordNetwork(nn.Module):
    """Convolutions over the tokens, with one look at each whole sentence and whole response.

    ``sizes`` gives the number of features of each family.
    """

    def __init__(self, sizes: dict[str, int]) -> None:
        super().__init__()
        self.inputs = nn.ModuleDict({name: nn.Linear(n, _WIDTH) for name, n in sizes.items()})
        self.near = nn.ModuleList(nn.Linear(3 * _WIDTH, _WIDTH) for _ in _DILATIONS)
        self.sentence = nn.Linear(3 * _WIDTH, _WIDTH)
        self.last = nn.Linear(3 * _WIDTH, _WIDTH)
        self.output = nn.Linear(_WIDTH, 1)
        self.scale, self.shift = nn.Parameter(torch.tensor(1.0)), nn.Parameter(torch.tensor(-1.0))
        nn.init.constant_(self.output.bias, -3)  # about one token in twenty is unsupported

    def forward(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """The log-odds of each token, ``(tokens,)``, and of each response, ``(responses,)``."""
        responses, sentences = tokens.responses, tokens.sentences
        state = torch.zeros(len(responses), _WIDTH)
        for name, layer in self.inputs.items():
            rate = _WIDE_DROPOUT if name in WIDE else _NARROW_DROPOUT
            part = layer(self._dropped(tokens.features[name], rate, sentences))
            state += self._dropped(part, _FAMILY_DROPOUT * (name in WIDE), responses, whole=True)
        state = gelu(state)
        for layer, step in zip(self.near, _DILATIONS, strict=True):
            state = state + self._convolved(layer, state, step, tokens)
        soft_maximum = _means((2 * state.clamp(-8, 8)).exp(), sentences).log() / 2
        pooled = torch.cat([_means(state, sentences), soft_maximum, _means(state, responses)], 1)
        state = state + gelu(self.sentence(self._dropped(pooled, _INNER_DROPOUT, sentences)))
        state = state + self._convolved(self.last, state, 2, tokens)
        odds = self.output(state)[:, 0]
        return odds, self.scale * log_sum_exp(odds, responses) + self.shift

    def _convolved(self, layer: nn.Module, state: Tensor, step: int, tokens: Tokens) -> Tensor:
        """A convolution of width 3 that does not reach from one response into the next."""
        state, own = self._dropped(state, _INNER_DROPOUT, tokens.sentences), tokens.responses
        padded, owners = pad(state, (0, 0, step, step)), pad(own, (step, step), value=-1)
        left, right = (
            padded[side] * (owners[side] == own)[:, None]
            for side in (slice(-2 * step), slice(2 * step, None))
        )
        return gelu(layer(torch.cat([left, state, right], 1)))

    def _dropped(self, values: Tensor, rate: float, owners: Tensor, whole: bool = False) -> Tensor:
        """Dropout with one mask for the tokens of an owner, since neighbours are much alike."""
        if not (self.training and rate):
            return values
        kept = torch.rand(int(owners[-1]) + 1, 1 if whole else values.shape[1]) > rate
        return values * (kept / (1 - rate))[owners]


def log_sum_exp(odds: Tensor, owners: Tensor, count: int | None = None) -> Tensor:
    """The logarithm of each owner's summed odds, ``(tokens,) -> (owners,)``."""
    sums = odds.new_full((count or int(owners[-1]) + 1,), 1e-12)
    return sums.index_add(0, owners, odds.clamp(-30, 30).exp()).log()


def _means(values: Tensor, owners: Tensor) -> Tensor:
    """For each token, the mean of ``values`` over the tokens of its owner."""
    sums = values.new_zeros(int(owners[-1]) + 1, values.shape[1]).index_add(0, owners, values)
    return (sums / owners.bincount().clamp_min(1)[:, None]).index_select(0, owners)
