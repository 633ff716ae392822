"""The hybrid layer metrics of spectral-trust: hidden states as a signal on the answer's graph."""

import numpy as np

from spectral_trust.families.family import Family
from spectral_trust.families.reading import Readings
from spectral_trust.metrics.formulas import Array, signal_metrics
from spectral_trust.settings import GraphSettings


def hybrid(readings: Readings) -> list[Array]:
    """Four metrics of each answer's hidden states on its head-averaged subgraph, ``(L, 4)``."""
    from torch.nn.functional import pad

    from spectral_trust.metrics.layers import problem_spectra, symmetric_problem
    from spectral_trust.transfers import to_host

    assert readings.hidden is not None
    settings, padded = GraphSettings(), readings.within.mean(2)
    # Padding is nodes without edges, which leave the Laplacian of the others as it is.
    laplacians, states = symmetric_problem(padded, readings.hidden, settings)
    signals = [
        own[:, :count] if count > 1 else pad(own[:, :1], (0, 0, 0, 1))
        for own, count in zip(states, readings.counts, strict=True)
    ]
    solved = problem_spectra(
        readings.graphs(padded), readings.graphs(laplacians), signals, settings
    )
    on_host = [part.numpy() for part in to_host([part for pair in solved for part in pair])]
    features = []
    for values, masses in zip(on_host[::2], on_host[1::2], strict=True):
        metrics = signal_metrics(values, masses, settings.hfer_cutoff_ratio)
        features.append(np.stack(list(metrics.values()), -1))
    return features


FAMILY = Family(
    "hybrid_spectral",
    hybrid,
    ("energy", "smoothness_index", "spectral_entropy", "hfer"),
    kind="hybrid",
    per="layer",
    needs=["hidden"],
    title="Hybrid spectral",
    published=True,
    batched=True,
)
