"""The hybrid layer metrics of spectral-trust: hidden states as a signal on the answer's graph."""

from collections.abc import Sequence

import numpy as np

from spectral_trust.families.family import Family
from spectral_trust.families.reading import Reading, answer_graph
from spectral_trust.metrics.formulas import Array, signal_metrics
from spectral_trust.settings import GraphSettings


def hybrid(readings: Sequence[Reading]) -> list[Array]:
    """Four metrics of each answer's hidden states on its head-averaged subgraph, ``(L, 4)``."""
    from torch.nn.functional import pad

    from spectral_trust.metrics.layers import signal_spectra

    settings = GraphSettings()
    graphs = [answer_graph(reading.within.mean(1)) for reading in readings]
    states = [reading.hidden for reading in readings if reading.hidden is not None]
    signals = [pad(hidden, (0, 0, 0, 1)) if hidden.shape[1] == 1 else hidden for hidden in states]
    features = []
    for solved in signal_spectra(graphs, signals, settings):
        values, masses = (part.numpy(force=True) for part in solved)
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
