"""The residual stream as a signal on a layer's graph: its mass at each graph frequency."""

from collections.abc import Sequence

import torch
from torch import Tensor

from spectral_core import laplacian, spectral_masses
from spectral_trust.config import GSPConfig
from spectral_trust.graphs import symmetric, without_loops
from spectral_trust.metrics.heads import graph_spectra

# Below this share of the largest eigenvalue, float32 leaves too few digits of the second.
WEAKLY_CONNECTED = 1e-3


def symmetric_problem(graph: Tensor, signal: Tensor, config: GSPConfig) -> tuple[Tensor, Tensor]:
    """The symmetric Laplacian and the signal that give the hybrid metrics of a directed graph.

    The random-walk Laplacian is symmetric under the degree-weighted inner product, so its
    metrics are those of ``sym`` on D^1/2 X.
    """
    weights = symmetric(without_loops(graph, config))
    signal = signal.to(weights)
    if config.normalization == "rw":
        return laplacian(weights, "sym"), weights.sum(-1, keepdim=True).sqrt() * signal
    return laplacian(weights, config.normalization), signal


def signal_spectra(
    graphs: Sequence[Tensor], signals: Sequence[Tensor], config: GSPConfig
) -> list[tuple[Tensor, Tensor]]:
    """Eigenvalues and spectral masses, for graphs ``(..., n, n)`` and signals ``(..., n, d)``."""
    problems = [symmetric_problem(*pair, config) for pair in zip(graphs, signals, strict=True)]
    solved = spectral_masses([matrix for matrix, _ in problems], [x for _, x in problems])
    results = []
    for graph, (eigenvalues, masses) in zip(graphs, solved, strict=True):
        eigenvalues = eigenvalues.clamp(min=0)
        eigenvalues[..., 0] = 0  # exactly, or rounding would weigh the largest mass into energy
        weak = eigenvalues[..., 1] <= WEAKLY_CONNECTED * eigenvalues[..., -1]
        if torch.any(weak):
            eigenvalues[weak] = graph_spectra([graph[weak]], config)[0]
        results.append((eigenvalues, masses))
    return results
