"""Metrics of a whole layer: its heads merged into one graph, with the residual stream on it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from spectral_core import count_components, eigh, laplacian
from spectral_trust.config import GSPConfig
from spectral_trust.graphs import symmetric, without_loops
from spectral_trust.metrics.definitions import METRIC_FAMILIES
from spectral_trust.metrics.directed import directed_metrics
from spectral_trust.metrics.formulas import Array, signal_metrics, spectrum_metrics
from spectral_trust.metrics.signals import WEAKLY_CONNECTED, signal_spectra, symmetric_problem


@dataclass(eq=False)
class SpectralDiagnostics:
    """One layer's metrics; ``families`` says which read attention alone.

    ``spectral_radius`` is that of the directed Laplacian if ``directed`` is on, and otherwise the
    largest of ``eigenvalues``. ``max_imaginary`` and ``eigenvectors`` are ``None`` by default.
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

    def to_dict(self) -> dict[str, Any]:
        """The metrics that were computed, and their families, as JSON values."""
        values = {name: getattr(self, name) for name in METRIC_FAMILIES}
        computed = {name: np.asarray(x).tolist() for name, x in values.items() if x is not None}
        return {"layer": self.layer, **computed, "families": dict(self.families)}


def diagnose_layers(
    layers: Sequence[int], graphs: Sequence[Tensor], signals: Sequence[Tensor], config: GSPConfig
) -> list[list[SpectralDiagnostics]]:
    """Each text's metrics, from its graphs ``(layers, n, n)`` and signals ``(layers, n, d)``."""
    results = []
    spectra = signal_spectra(graphs, signals, config)
    for graph, signal, (eigenvalues, masses) in zip(graphs, signals, spectra, strict=True):
        columns = layer_columns(graph, eigenvalues, masses, config)
        if config.directed:
            columns |= directed_metrics(laplacian(without_loops(graph, config), "rw"))
        if config.eigenvectors:
            matrices, _ = symmetric_problem(graph, signal[..., :0], config)
            columns["eigenvectors"] = eigh(matrices)[1].numpy(force=True)
        results.append(split_layers(layers, columns))
    return results


def layer_columns(
    graph: Tensor, eigenvalues: Tensor, masses: Tensor, config: GSPConfig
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
        "spectral_radius": wide[:, -1],
        **spectrum_metrics(wide),
        **signal_metrics(wide, mass.astype(np.float64), config.hfer_cutoff_ratio),
    }


def split_layers(layers: Sequence[int], columns: dict[str, Array]) -> list[SpectralDiagnostics]:
    """One record for each layer, with plain Python numbers for its scalars."""
    lists = {name: x.tolist() if x.ndim == 1 else list(x) for name, x in columns.items()}
    lists.setdefault("eigenvectors", [None] * len(layers))
    return [
        SpectralDiagnostics(layer, **{name: values[position] for name, values in lists.items()})
        for position, layer in enumerate(layers)
    ]
