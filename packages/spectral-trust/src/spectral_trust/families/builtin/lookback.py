"""The lookback ratio (Lookback Lens, Chuang et al. 2024): attention to the prompt or the answer."""

from spectral_trust.families.family import Family
from spectral_trust.families.pooling import Pooled, averaged
from spectral_trust.families.reading import Reading

# Keeps the ratio finite where attention underflows.
_FLOOR = 1e-30


def lookback(reading: Reading) -> Pooled:
    """The answer's mean of c / (c + g), ``(L, H, 1)``.

    c is the mean attention to a prompt token, and g that to a token of the answer so far.
    """
    within = reading.within
    context = reading.prompt / reading.start
    generated = within.sum(-1) / within.new_ones(within.shape[-1]).cumsum(0)
    return averaged((context / (context + generated + _FLOOR))[..., None, :])


FAMILY = Family("lookback", lookback, ["ratio"], title="Lookback", published=True)
