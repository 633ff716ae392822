"""The attention score (LLM-Check, 2024): how far the answer's tokens attend to themselves."""

from spectral_trust.families.family import Family
from spectral_trust.families.pooling import Pooled, averaged
from spectral_trust.families.reading import Readings

# Keeps the logarithm finite where attention underflows.
_FLOOR = 1e-30


def attention_score(readings: Readings) -> Pooled:
    """The answer's mean of log A_jj, ``(B, L, H, 1)``."""
    logs = readings.within.diagonal(0, -2, -1).clamp(min=_FLOOR).log()
    return averaged(logs[..., None, :], readings.in_answer()[..., None, :])


FAMILY = Family(
    "attention_score",
    attention_score,
    ["log_self"],
    title="Attention score",
    published=True,
    batched=True,
)
