"""The lookback ratio (Lookback Lens, Chuang et al. 2024): attention to the prompt or the answer."""

import numpy as np

from spectral_trust.families.family import Family
from spectral_trust.families.pooling import Pooled, averaged
from spectral_trust.families.reading import Readings
from spectral_trust.families.words import Words
from spectral_trust.metrics.formulas import Array

# Keeps the ratio finite where attention underflows.
_FLOOR = 1e-30


def lookback(readings: Readings) -> Pooled:
    """The answer's mean of c / (c + g), ``(B, L, H, 1)``.

    c is the mean attention to a prompt token, and g that to a token of the answer so far.
    """
    within = readings.within
    context = readings.prompt / readings.by_token(_prompt_length)
    generated = within.sum(-1) / within.new_ones(within.shape[-1]).cumsum(0)
    ratios = context / (context + generated + _FLOOR)
    return averaged(ratios[..., None, :], readings.in_answer()[..., None, :])


def _prompt_length(words: Words) -> Array:
    return np.array([len(words.keys) - len(words.news)])


FAMILY = Family("lookback", lookback, ["ratio"], title="Lookback", published=True, batched=True)
