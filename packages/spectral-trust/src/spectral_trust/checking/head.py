"""The fitted head: from a response's token features to log-odds, and from those to marks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from spectral_trust.checking.network import Tokens, WordNetwork, log_sum_exp
from spectral_trust.checking.projections import Projection
from spectral_trust.checking.responses import ReadResponse
from spectral_trust.checking.verdicts import Unsupported
from spectral_trust.precision import without_autocast
from spectral_trust.statistics.measures import Array
from spectral_trust.text.sentences import word_ranges

# The mean over a short response is noisy, so it is drawn towards zero as by this many more tokens.
_PRIOR_TOKENS = 40
# In a flagged response with no word at the threshold, words this near to the worst are marked.
_NEAR_WORST = 0.8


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


@dataclass(frozen=True)
class Head:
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

    @without_autocast()
    def odds(self, read: ReadResponse) -> tuple[Array, Array, float]:
        """The log-odds of each token, of each sentence and of the whole response."""
        return self.scales(raw_odds(self.networks, self.probe, self.projection(read)))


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


def marks(read: ReadResponse, probabilities: Array, threshold: float) -> list[Unsupported]:
    """The runs of whole words to mark in a flagged response, from its tokens' ``probabilities``.

    A word has its worst token's probability. No run crosses the end of a sentence.
    """
    characters = np.zeros(len(read.text))
    for (start, end), probability in zip(read.offsets.tolist(), probabilities, strict=True):
        np.maximum(characters[start:end], probability, out=characters[start:end])
    sentences = [
        [
            (first + start, first + end, float(characters[first + start : first + end].max()))
            for start, end in word_ranges(read.text[first:last]) or [(0, last - first)]
        ]
        for first, last in read.sentences
    ]
    worst = max(probability for words in sentences for _, _, probability in words)
    least = threshold if worst >= threshold else worst * _NEAR_WORST
    runs = (
        list(run)
        for words in sentences
        for is_marked, run in groupby(words, lambda word: word[2] >= least)
        if is_marked
    )
    spans = ((run[0][0], run[-1][1], max(word[2] for word in run)) for run in runs)
    return [Unsupported(start, end, read.text[start:end], peak) for start, end, peak in spans]
