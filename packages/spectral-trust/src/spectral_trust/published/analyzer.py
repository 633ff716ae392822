"""The layer metrics one at a time, for a Laplacian that you have built yourself."""

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from spectral_core import eigh
from spectral_trust.errors import InputError
from spectral_trust.graphs import select_nodes
from spectral_trust.metrics import formulas
from spectral_trust.metrics.formulas import Array
from spectral_trust.metrics.layers import SpectralDiagnostics, layer_columns, split_layers
from spectral_trust.published.config import GSPConfig

Matrix: TypeAlias = Tensor | Array

_SYMMETRY_TOLERANCE = 1e-5
# Makes the singular system for a random walk's degrees solvable, far below float32's precision.
_SHIFT = 1e-11


@dataclass
class SpectralAnalyzer:
    """Takes tensors or arrays: a Laplacian ``(n, n)`` and signals ``(n, d)``.

    The metrics are spectral-trust 0.3.0's; ``metrics/formulas.py`` has their sources. Below, l are
    the eigenvalues ``(n,)``, U the eigenvectors ``(n, n)``, X the signals, and m the masses: the
    row sums of (U^T X)^2. H(w) is -sum p ln p, with p = w / sum w.

    A random-walk Laplacian fixes its degrees only up to scale. They are taken to average 1, as
    those of whole attention do; only ``energy`` and ``spectral_masses`` depend on that.

    >>> path = np.array([[1.0, -1.0], [-1.0, 1.0]])
    >>> round(SpectralAnalyzer().compute_dirichlet_energy(np.array([[0.0], [3.0]]), path), 6)
    9.0
    """

    config: GSPConfig = field(default_factory=GSPConfig)

    def analyze_layer(
        self, signals: Matrix, laplacian: Matrix, layer_idx: int = 0
    ) -> SpectralDiagnostics:
        """Every undirected metric of ``signals`` on ``laplacian``, as layer ``layer_idx``."""
        matrix, root_degrees = _symmetric_form(laplacian)
        eigenvalues, vectors = _decomposed(matrix)
        masses = (vectors.mT @ _weighted(signals, root_degrees)).square().sum(-1)
        edges = matrix.abs().fill_diagonal_(0)
        settings = self.config.graph_settings()
        columns = layer_columns(edges[None], eigenvalues[None], masses[None], settings)
        columns["eigenvectors"] = vectors[None].numpy(force=True)
        return split_layers([layer_idx], columns)[0]

    def compute_eigendecomposition(self, laplacian: Matrix) -> tuple[Array, Array]:
        """Eigenvalues ``(n,)``, ascending and clamped at 0, and eigenvectors ``(n, n)``."""
        matrix, root_degrees = _symmetric_form(laplacian)
        eigenvalues, vectors = _decomposed(matrix)
        return eigenvalues.numpy(force=True), (vectors / root_degrees).numpy(force=True)

    @staticmethod
    def compute_eig_energy(eigenvalues: Matrix) -> float:
        """sum l / n, the mean of the ``eigenvalues``, ``(n,)``."""
        return _of_spectrum("eig_energy", eigenvalues)

    @staticmethod
    def compute_eig_spectral_entropy(eigenvalues: Matrix) -> float:
        """H(l) / ln n, the entropy of the ``eigenvalues``, ``(n,)``, from 0 to 1."""
        return _of_spectrum("eig_spectral_entropy", eigenvalues)

    @staticmethod
    def compute_eig_hfer(eigenvalues: Matrix) -> float:
        """The share of the sum of the ``eigenvalues``, ``(n,)``, from index n // 2 up."""
        return _of_spectrum("eig_hfer", eigenvalues)

    def compute_dirichlet_energy(self, signals: Matrix, laplacian: Matrix) -> float:
        """tr(X^T L X), of ``signals`` X ``(n, d)`` on the ``laplacian`` L ``(n, n)``."""
        return self.analyze_layer(signals, laplacian).energy

    def compute_smoothness_index(self, signals: Matrix, laplacian: Matrix) -> float:
        """tr(X^T L X) / tr(X^T X), of ``signals`` X ``(n, d)`` on the ``laplacian`` L."""
        return self.analyze_layer(signals, laplacian).smoothness_index

    def compute_spectral_entropy(self, signals: Matrix, eigenvectors: Matrix) -> float:
        """H(m) in nats, of ``signals`` ``(n, d)`` along the ``eigenvectors`` ``(n, n)``."""
        return float(formulas.entropy(_masses(signals, eigenvectors)))

    def compute_hfer(
        self, signals: Matrix, eigenvectors: Matrix, eigenvalues: Matrix, cutoff_ratio: float
    ) -> float:
        """The share of sum m from index int((1 - ``cutoff_ratio``) n) up.

        ``signals`` are ``(n, d)``; the ``eigenvalues`` ``(n,)`` put the ``eigenvectors`` in order.
        """
        ascending = np.argsort(_double(eigenvalues).numpy(force=True), stable=True)
        return float(formulas.hfer(_masses(signals, eigenvectors)[ascending], cutoff_ratio))


def _double(values: Matrix) -> Tensor:
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    if not tensor.isfinite().all():
        raise InputError("the input holds NaN or infinity")
    return (tensor[0] if tensor.ndim == 3 and len(tensor) == 1 else tensor).detach().double()


def _of_spectrum(name: str, eigenvalues: Matrix) -> float:
    spectrum = _double(eigenvalues).clamp(min=0).sort().values.numpy(force=True)
    select_nodes(len(spectrum))
    return float(formulas.spectrum_metrics(spectrum)[name])


def _decomposed(matrix: Tensor) -> tuple[Tensor, Tensor]:
    eigenvalues, vectors = eigh(matrix)
    return eigenvalues.clamp(min=0), vectors


def _weighted(signals: Matrix, root_degrees: Tensor) -> Tensor:
    signal = _double(signals).to(root_degrees.device)
    if len(signal) != len(root_degrees):
        raise InputError(f"the signals have {len(signal)} rows for {len(root_degrees)} nodes")
    return root_degrees * signal.reshape(len(signal), -1)


def _masses(signals: Matrix, eigenvectors: Matrix) -> Array:
    basis = _double(eigenvectors)
    signal = _weighted(signals, torch.ones_like(basis[:, :1]))
    # Solved for, not projected: a random walk's eigenvectors are not orthogonal.
    coefficients: Tensor = torch.linalg.lstsq(basis, signal).solution
    return coefficients.square().sum(-1).numpy(force=True)


def _symmetric_form(laplacian: Matrix) -> tuple[Tensor, Tensor]:
    """The symmetric matrix D^1/2 L D^-1/2, and the diagonal of D^1/2 as a column."""
    matrix = _double(laplacian)
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
        raise InputError(f"the Laplacian has shape {tuple(matrix.shape)}; expected (n, n)")
    select_nodes(len(matrix))
    ones = torch.ones_like(matrix[:, :1])
    tolerance = _SYMMETRY_TOLERANCE * matrix.abs().max()
    if (matrix - matrix.T).abs().max() <= tolerance:
        return matrix, ones
    # The degrees are the walk's stationary distribution, which solves L^T d = 0.
    steps = matrix.clone().fill_diagonal_(0)
    shifted = steps + torch.diag(_SHIFT - steps.sum(-1))
    root_degrees = torch.linalg.solve(shifted.T, _SHIFT * ones).sqrt()
    matrix = root_degrees * matrix / root_degrees.T
    if not (matrix - matrix.T).abs().max() <= tolerance:
        raise InputError("this Laplacian is of a directed graph; use DirectedTopologist")
    return matrix, root_degrees
