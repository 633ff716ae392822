"""Metrics of a whole layer: its heads merged into one graph, with the residual stream on it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spectral_core import count_components, eigh, laplacian, spectral_masses
from spectral_trust.errors import NonFiniteAttentionError
from spectral_trust.graphs import symmetric, without_loops
from spectral_trust.metrics.definitions import METRIC_FAMILIES
from spectral_trust.metrics.formulas import (
    Array,
    ratio,
    signal_metrics,
    spectral_radius,
    spectrum_metrics,
)
from spectral_trust.metrics.heads import graph_spectra
from spectral_trust.precision import widened
from spectral_trust.settings import AnalysisSettings, GraphSettings

# Below this share of the largest eigenvalue, float32 leaves too few digits of the second.
WEAKLY_CONNECTED = 1e-3


@dataclass(eq=False)
class SpectralDiagnostics:
    """One layer's metrics; ``families`` says which read attention alone.

    ``spectral_radius`` is that of the directed Laplacian if ``directed`` is on, and otherwise the
    largest of ``eigenvalues``. ``max_imaginary`` and ``eigenvectors`` are ``None`` by default.
    ``first_token_share`` is the share of tr(X^T X) that the text's first token holds, and 0 if that
    token is not in the graph. ``metrics/formulas.py`` defines the others.
    """

    layer: int
    energy: float
    smoothness_index: float
    spectral_entropy: float
    hfer: float
    eigenvalues: Array = field(repr=False)
    eigenvectors: Array | None = field(repr=False)
    spectral_masses: Array = field(repr=False)
    fiedler_value: float
    connectivity: bool
    spectral_radius: float | None = None
    max_imaginary: float | None = None
    eig_energy: float | None = None
    eig_spectral_entropy: float | None = None
    eig_hfer: float | None = None
    families: dict[str, str] = field(default_factory=METRIC_FAMILIES.copy, repr=False)
    first_token_share: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """The metrics that were computed, and their families, as JSON values."""
        values = {name: getattr(self, name) for name in (*METRIC_FAMILIES, "first_token_share")}
        computed = {name: np.asarray(x).tolist() for name, x in values.items() if x is not None}
        return {"layer": self.layer, **computed, "families": dict(self.families)}


def diagnose_layers(
    layers: Sequence[int],
    graphs: Sequence[Tensor],
    signals: Sequence[Tensor],
    nodes: Sequence[Sequence[int]],
    settings: AnalysisSettings,
) -> list[list[SpectralDiagnostics]]:
    """For each text, a record for each of the ``layers``.

    A text has directed graphs ``(layers, n, n)``, hidden states ``(layers, n, d)`` as signals, and
    the n token positions that are its nodes.
    """
    results = []
    spectra = signal_spectra(graphs, signals, settings.graph)
    for graph, signal, positions, spectrum in zip(graphs, signals, nodes, spectra, strict=True):
        columns = layer_columns(graph, *spectrum, settings.graph)
        sizes = torch.linalg.vector_norm(widened(signal), dim=-1).numpy(force=True).astype(float)
        first = np.vecdot(sizes**2, np.equal(positions, 0))
        columns["first_token_share"] = ratio(first, np.vecdot(sizes, sizes))
        if settings.directed:
            columns |= directed_metrics(laplacian(without_loops(graph, settings.graph), "rw"))
        if settings.eigenvectors:
            matrices, _ = symmetric_problem(graph, signal[..., :0], settings.graph)
            columns["eigenvectors"] = eigh(matrices)[1].numpy(force=True)
        results.append(split_layers(layers, columns))
    return results


def layer_columns(
    graph: Tensor, eigenvalues: Tensor, masses: Tensor, settings: GraphSettings
) -> dict[str, Array]:
    """The undirected metrics of a stack of graphs, each an array with the layers first."""
    spectrum, mass = eigenvalues.numpy(force=True), masses.numpy(force=True)
    # A clearly positive second eigenvalue proves one piece; otherwise only the edges can tell.
    connected = spectrum[:, 1] > WEAKLY_CONNECTED * spectrum[:, -1]
    for position in np.flatnonzero(~connected):
        connected[position] = int(count_components(symmetric(graph[position]))) == 1
    wide = spectrum.astype(np.float64)
    return {
        "eigenvalues": spectrum,
        "spectral_masses": mass,
        "connectivity": connected,
        "spectral_radius": spectral_radius(wide),
        **spectrum_metrics(wide),
        **signal_metrics(wide, mass.astype(np.float64), settings.hfer_cutoff_ratio),
    }


def split_layers(layers: Sequence[int], columns: dict[str, Array]) -> list[SpectralDiagnostics]:
    """One record for each layer, with plain Python numbers for its scalars."""
    lists = {name: x.tolist() if x.ndim == 1 else list(x) for name, x in columns.items()}
    lists.setdefault("eigenvectors", [None] * len(layers))
    return [
        SpectralDiagnostics(layer, **{name: values[position] for name, values in lists.items()})
        for position, layer in enumerate(layers)
    ]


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
    return problem_spectra(graphs, [m for m, _ in problems], [x for _, x in problems], settings)


def problem_spectra(
    graphs: Sequence[Tensor],
    laplacians: Sequence[Tensor],
    signals: Sequence[Tensor],
    settings: GraphSettings,
) -> list[tuple[Tensor, Tensor]]:
    """``signal_spectra``, given each graph's ``symmetric_problem``."""
    if not (solved := spectral_masses(list(laplacians), list(signals))):
        return []
    second, last = (torch.cat([x[..., at].flatten() for x, _ in solved]) for at in (1, -1))
    weak = second <= WEAKLY_CONNECTED * last.clamp(min=0)
    sizes = [values[..., 0].numel() for values, _ in solved]
    again = [at for at, own in enumerate(weak.cpu().split(sizes)) if own.numpy().any()]
    exact = dict(zip(again, graph_spectra([graphs[at] for at in again], settings), strict=True))
    results = []
    for at, ((values, masses), is_weak) in enumerate(zip(solved, weak.split(sizes), strict=True)):
        # Exactly 0: the first mass is large, and would carry any rounding into the energy.
        values = values.clamp(min=0)
        values[..., 0].zero_()
        if at in exact:
            values = exact[at].where(is_weak.view(*values.shape[:-1], 1), values)
        results.append((values, masses))
    return results


def directed_metrics(laplacians: Tensor) -> dict[str, Array]:
    """Two metrics of directed Laplacians by name, each ``(..., n, n) -> (...)``.

    Over the complex eigenvalues l, ``spectral_radius`` is max |l| and ``max_imaginary`` is
    max |Im l| (spectral-trust 0.3.0).

    >>> print(directed_metrics(torch.tensor([[0.0, 0.0], [-0.75, 0.75]]))["spectral_radius"])
    0.75
    """
    if not laplacians.isfinite().all():
        raise NonFiniteAttentionError("the directed Laplacian holds NaN or infinity")
    if laplacians.triu(1).any() and laplacians.tril(-1).any():
        eigenvalues = torch.linalg.eigvals(laplacians.cpu().double())
    else:  # causal attention is triangular, so its eigenvalues stand on the diagonal
        eigenvalues = laplacians.diagonal(0, -2, -1).cpu().to(torch.complex128)
    return {
        "spectral_radius": eigenvalues.abs().amax(-1).numpy(force=True),
        "max_imaginary": eigenvalues.imag.abs().amax(-1).numpy(force=True),
    }
