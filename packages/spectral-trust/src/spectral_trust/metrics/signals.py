"""The residual stream as a signal on a layer's graph: its mass at each graph frequency."""

from collections.abc import Sequence

import torch
from torch import Tensor

from spectral_core import laplacian, spectral_masses
from spectral_trust.graphs import symmetric, without_loops
from spectral_trust.metrics.heads import graph_spectra
from spectral_trust.settings import GraphSettings

# Below this share of the largest eigenvalue, float32 leaves too few digits of the second.
WEAKLY_CONNECTED = 1e-3


def symmetric_problem(
    graph: Tensor, signal: Tensor, settings: GraphSettings
) -> tuple[Tensor, Tensor]:
    """The symmetric Laplacian and the signal that give the hybrid metrics of a directed graph.

    The random-walk Laplacian is symmetric under the degree-weighted inner product, so its
    metrics are those of ``sym`` on D^1/2 X.
    """
    weights = symmetric(without_loops(graph, settings))
    signal = signal.to(weights)
    if settings.normalization == "rw":
        return laplacian(weights, "sym"), weights.sum(-1, keepdim=True).sqrt() * signal
    return laplacian(weights, settings.normalization), signal


def signal_spectra(
    graphs: Sequence[Tensor], signals: Sequence[Tensor], settings: GraphSettings
) -> list[tuple[Tensor, Tensor]]:
    """Eigenvalues and spectral masses, for graphs ``(..., n, n)`` and signals ``(..., n, d)``."""
    problems = [symmetric_problem(*pair, settings) for pair in zip(graphs, signals, strict=True)]
    solved = spectral_masses([matrix for matrix, _ in problems], [x for _, x in problems])
    results = []
    for graph, (eigenvalues, masses) in zip(graphs, solved, strict=True):
        eigenvalues = eigenvalues.clamp(min=0)
        # Exactly 0: the first mass is large, and would carry any rounding into the energy.
        eigenvalues[..., 0] = 0
        weak = eigenvalues[..., 1] <= WEAKLY_CONNECTED * eigenvalues[..., -1]
        if torch.any(weak):
            eigenvalues[weak] = graph_spectra([graph[weak]], settings)[0]
        results.append((eigenvalues, masses))
    return results
