"""A baseline without attention: the answer's mean hidden state."""

from typing import TYPE_CHECKING

from spectral_trust.families.family import Family
from spectral_trust.families.reading import Readings
from spectral_trust.metrics.formulas import Array

if TYPE_CHECKING:
    from torch import Tensor


def mean_state(readings: Readings) -> "Tensor":
    """The residual stream after each layer, averaged over the answer, ``(B, L, d)``."""
    assert readings.hidden is not None
    real = readings.in_answer().mT
    return (readings.hidden * real).sum(2) / real.sum(2)


def middle_and_last(states: Array) -> Array:
    """The two layers that the probe reads, ``(L, d) -> (2, d)``."""
    return states[[(len(states) - 1) // 2, -1]]


FAMILY = Family(
    "hidden_probe",
    mean_state,
    kind="baseline",
    per="layer",
    needs=["hidden"],
    title="Hidden-state probe",
    across_layers=middle_and_last,
    batched=True,
)
