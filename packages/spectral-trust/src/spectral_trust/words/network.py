"""From token features to log-odds: their projection, the small networks, and their scales."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from spectral_trust.statistics.measures import Array
from spectral_trust.words.responses import LabelledResponse, ReadResponse

# Chosen by cross-validation on RAGTruth. Wider, deeper or more dropout gained nothing.
_WIDTH, _DILATIONS = 48, (1, 3)
_WIDE_DROPOUT, _NARROW_DROPOUT, _FAMILY_DROPOUT, _INNER_DROPOUT = 0.3, 0.05, 0.15, 0.15
WIDE = {"attention": 256, "hidden": 384}  # the principal components kept of the large families
_SAMPLE_RESPONSES, _SAMPLE_TOKENS = 600, 40
# Added to a feature's deviation, so that one which hardly varies is not blown up.
_LEAST_DEVIATION = {"attention": 0.02, "hidden": 1e-3}
_USUAL_LEAST_DEVIATION = 0.05
# The mean over a short response is noisy, so it is drawn towards zero as by this many more tokens.
_PRIOR_TOKENS = 40


@dataclass(frozen=True)
class Projection:
    """For each family, ``(features - centre) @ matrix``."""

    centres: dict[str, Tensor]
    matrices: dict[str, Tensor]

    @classmethod
    def fit(cls, rows: Sequence[LabelledResponse], families: Sequence[str]) -> "Projection":
        """From a sample of the rows' tokens, drawn with torch's global generator."""
        samples: dict[str, list[Tensor]] = {name: [] for name in families}
        for index in torch.randperm(len(rows))[:_SAMPLE_RESPONSES].tolist():
            read = rows[index].read()
            tokens = torch.randperm(len(read.owners))[:_SAMPLE_TOKENS]
            for name in families:
                samples[name].append(read.features[name][tokens])
        fitted = {name: _fit(name, torch.cat(sample).float()) for name, sample in samples.items()}
        # Rounded as the file rounds them, so that a saved detector scores as it did.
        return cls(*({n: pair[i].half().float() for n, pair in fitted.items()} for i in (0, 1)))

    def __call__(self, read: ReadResponse) -> ReadResponse:
        """``read`` with its features reduced."""
        features = {
            name: ((read.features[name].float() - self.centres[name]) @ matrix).half()
            for name, matrix in self.matrices.items()
        }
        return replace(read, features=features)


def _fit(name: str, sample: Tensor) -> tuple[Tensor, Tensor]:
    centre = sample.mean(0)
    deviation = sample.std(0, correction=0) + _LEAST_DEVIATION.get(name, _USUAL_LEAST_DEVIATION)
    if name not in WIDE:
        return centre, torch.diag(1 / deviation)
    count = min(WIDE[name], *sample.shape)
    _, values, vectors = torch.svd_lowrank((sample - centre) / deviation, count, niter=3)
    # Halfway to whitened: the leading components stay larger, but do not drown the others.
    spreads = (values / len(sample) ** 0.5).clamp_min(1e-2)
    return centre, vectors / deviation[:, None] / (spreads * spreads.mean()).sqrt()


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


@dataclass(frozen=True)
class RawOdds:
    """A response's log-odds before calibration.

    ``whole`` holds two opinions on all of it: the networks', and a linear probe's.
    """

    tokens: Tensor
    sentences: Tensor
    whole: Tensor


@dataclass(frozen=True)
class Scales:
    """Logistic regressions, each as its slopes and then its shift, that calibrate ``RawOdds``."""

    tokens: Tensor
    sentences: Tensor
    whole: Tensor

    def __call__(self, raw: RawOdds) -> tuple[Array, Array, float]:
        """The log-odds of each token, of each sentence and of the response.

        The response is at least as doubtful as its worst token.
        """
        tokens = raw.tokens * self.tokens[0] + self.tokens[1]
        sentences = raw.sentences * self.sentences[0] + self.sentences[1]
        whole = raw.whole @ self.whole[:-1] + self.whole[-1]
        return tokens.numpy(), sentences.numpy(), float(whole.maximum(tokens.max()))


@torch.no_grad()
def raw_odds(networks: Sequence[WordNetwork], probe: Tensor, reduced: ReadResponse) -> RawOdds:
    """The networks' mean opinion on one response, and the probe's."""
    tokens, count = Tokens.of([reduced]), len(reduced.sentences)
    odds, whole = zip(*(network(tokens) for network in networks), strict=True)
    sentences = [log_sum_exp(one, reduced.owners, count) for one in odds]
    opinions = [torch.cat(whole).mean(), pooled(reduced) @ probe[:-1] + probe[-1]]
    return RawOdds(torch.stack(odds).mean(0), torch.stack(sentences).mean(0), torch.stack(opinions))


def pooled(reduced: ReadResponse) -> Tensor:
    """The mean of every feature over the response, ``(features,)``."""
    sums = [reduced.features[name].float().sum(0) for name in sorted(reduced.features)]
    return torch.cat(sums) / (len(reduced.owners) + _PRIOR_TOKENS)


@dataclass(frozen=True)
class Weights:
    """All that is fitted on top of the frozen reader.

    Attributes:
        projection: Makes the networks' inputs.
        networks: One for each fold, fitted without it. Their log-odds are averaged.
        probe: Weights for ``pooled`` features, and then a shift.
        scales: Fitted on each fold's held-out log-odds.
        word_threshold: The probability from which a word of a flagged response is marked.
    """

    projection: Projection
    networks: Sequence[WordNetwork]
    probe: Tensor
    scales: Scales
    word_threshold: float
