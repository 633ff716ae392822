"""Lookback ratio and attention score: how far the answer attends to itself."""

import torch

from spectral_trust.families.pooling import Pooled, averaged
from spectral_trust.families.reading import Reading

# Keeps a logarithm or a ratio finite where attention underflows.
_FLOOR = 1e-30


def lookback(reading: Reading) -> Pooled:
    """c / (c + g), for the mean attention c to a prompt token and g to an answer token so far."""
    within = reading.within
    context = reading.prompt / reading.start
    generated = within.sum(-1) / torch.arange(1, within.shape[-1] + 1, device=within.device)
    return averaged((context / (context + generated + _FLOOR))[..., None, :])


def attention_score(reading: Reading) -> Pooled:
    """The mean of log A_jj over the answer."""
    return averaged(reading.within.diagonal(0, -2, -1).clamp(min=_FLOOR).log()[..., None, :])
