"""Sink scores (SinkProbe): the tokens of prompt and answer that receive most attention."""

from typing import TYPE_CHECKING

from spectral_trust.families.family import Family
from spectral_trust.families.pooling import TOP_NAMES, top_values
from spectral_trust.families.reading import Readings

if TYPE_CHECKING:
    from torch import Tensor


def sink_scores(readings: Readings) -> "Tensor":
    """The ten largest of s_j = (sum over i of A_ij) / (T - j), ``(B, L, H, 10)``."""
    return top_values(readings.mean_received())


FAMILY = Family(
    "sink",
    sink_scores,
    TOP_NAMES,
    needs=["column_sums"],
    title="Sink scores",
    published=True,
    batched=True,
)
