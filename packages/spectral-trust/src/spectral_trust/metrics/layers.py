"""Metrics of a whole layer: its heads merged into one graph, with the residual stream on it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spectral_core import count_components, eigh, laplacian
from spectral_trust.graphs import symmetric, without_loops
from spectral_trust.metrics.definitions import METRIC_FAMILIES
from spectral_trust.metrics.directed import directed_metrics
from spectral_trust.metrics.formulas import (
    Array,
    ratio,
    signal_metrics,
    spectral_radius,
    spectrum_metrics,
)
from spectral_trust.metrics.signals import WEAKLY_CONNECTED, signal_spectra, symmetric_problem
from spectral_trust.precision import widened
from spectral_trust.settings import AnalysisSettings, GraphSettings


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
