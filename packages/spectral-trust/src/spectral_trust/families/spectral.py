"""Laplacian spectra of graphs on the answer's tokens."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from spectral_trust.config import GSPConfig
from spectral_trust.families.reading import Reading
from spectral_trust.metrics.formulas import Array, head_values, signal_metrics, spectrum_metrics
from spectral_trust.metrics.heads import graph_spectra
from spectral_trust.metrics.signals import signal_spectra

_CONFIG = GSPConfig()


def per_head(readings: Sequence[Reading]) -> list[Array]:
    """The five per-head metrics of the answer's subgraph."""
    return [head_values(values) for values in _spectra([_subgraph(r.within) for r in readings])]


def with_layer_deltas(values: Array) -> Array:
    """Append each value's change since the layer before, which is 0 in the first."""
    return np.concatenate([values, np.diff(values, axis=0, prepend=values[:1])], -1)


def anchored(readings: Sequence[Reading]) -> list[Array]:
    """The same metrics with two more nodes: the first token, and the rest of the prompt."""
    graphs = []
    for reading in readings:
        graph = pad(reading.within, (2, 0, 2, 0))
        graph[..., 2:, 0] = reading.first
        graph[..., 2:, 1] = (reading.prompt - reading.first).clamp(min=0)
        graphs.append(graph)
    return [head_values(values) for values in _spectra(graphs)]


def head_averaged(readings: Sequence[Reading]) -> list[Array]:
    """The attention-only layer metrics of the answer's subgraph."""
    spectra = _spectra([_subgraph(reading.within.mean(1)) for reading in readings])
    return [np.stack(list(spectrum_metrics(values).values()), -1) for values in spectra]


def hybrid(readings: Sequence[Reading]) -> list[Array]:
    """The hybrid layer metrics of the answer's subgraph and its hidden states."""
    graphs = [_subgraph(reading.within.mean(1)) for reading in readings]
    states = [reading.hidden for reading in readings if reading.hidden is not None]
    signals = [pad(hidden, (0, 0, 0, int(hidden.shape[1] == 1))) for hidden in states]
    features = []
    for solved in signal_spectra(graphs, signals, _CONFIG):
        values, masses = (part.numpy(force=True) for part in solved)
        metrics = signal_metrics(values, masses, _CONFIG.hfer_cutoff_ratio)
        features.append(np.stack(list(metrics.values()), -1))
    return features


def _subgraph(within: Tensor) -> Tensor:
    """An answer of one token gains a lone node, so that its metrics exist and are 0."""
    return within if within.shape[-1] > 1 else pad(within, (0, 1, 0, 1))


def _spectra(graphs: Sequence[Tensor]) -> list[Array]:
    return [values.numpy(force=True) for values in graph_spectra(graphs, _CONFIG)]
