"""The attention-only layer metrics of spectral-trust: the control for per-head resolution."""

import numpy as np

from spectral_trust.families.family import Family
from spectral_trust.families.reading import Readings, eigenvalues_of
from spectral_trust.metrics.formulas import Array, spectrum_metrics


def head_averaged(readings: Readings) -> list[Array]:
    """Four metrics of each answer's subgraph with the heads averaged, ``(L, 4)``."""
    spectra = eigenvalues_of(readings.graphs(readings.within.mean(2)))
    return [np.stack(list(spectrum_metrics(values).values()), -1) for values in spectra]


FAMILY = Family(
    "head_averaged",
    head_averaged,
    ("fiedler_value", "eig_energy", "eig_spectral_entropy", "eig_hfer"),
    per="layer",
    title="Spectral, heads averaged",
    published=True,
    batched=True,
)
