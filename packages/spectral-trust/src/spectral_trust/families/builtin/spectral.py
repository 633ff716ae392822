"""The per-head spectral metrics of the answer's subgraph, as published in spectral-trust."""

import numpy as np

from spectral_trust.families.family import Family
from spectral_trust.families.reading import Readings, eigenvalues_of
from spectral_trust.metrics.definitions import PER_HEAD_METRIC_NAMES
from spectral_trust.metrics.formulas import Array, head_values


def per_head(readings: Readings) -> list[Array]:
    """The five per-head metrics of attention among each answer's tokens, ``(L, H, 5)``."""
    spectra = eigenvalues_of(readings.graphs(readings.within))
    return [head_values(values) for values in spectra]


def with_layer_deltas(values: Array) -> Array:
    """Append each value's change since the layer before, which is 0 in the first."""
    return np.concatenate([values, np.diff(values, axis=0, prepend=values[:1])], -1)


FAMILY = Family(
    "spectral",
    per_head,
    [*PER_HEAD_METRIC_NAMES, *(f"{name}_delta" for name in PER_HEAD_METRIC_NAMES)],
    title="Spectral, per head",
    published=True,
    batched=True,
    across_layers=with_layer_deltas,
)
