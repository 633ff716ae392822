"""The steps of an analysis one at a time, on your own tensors: graph, Laplacian and metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from spectral_core import NonFiniteError, eigh, laplacian, second_eigenvalue
from spectral_trust.errors import InputError, NonFiniteAttentionError
from spectral_trust.graphs import (
    induced,
    merged_heads,
    rescaled,
    select_nodes,
    symmetric,
    without_loops,
)
from spectral_trust.metrics import formulas
from spectral_trust.metrics.formulas import Array
from spectral_trust.metrics.layers import (
    SpectralDiagnostics,
    directed_metrics,
    layer_columns,
    split_layers,
)
from spectral_trust.precision import widened
from spectral_trust.published.config import GSPConfig

Matrix: TypeAlias = Tensor | Array

_SYMMETRY_TOLERANCE = 1e-5
# Makes the singular system for a random walk's degrees solvable, far below float32's precision.
_SHIFT = 1e-11


@dataclass
class GraphConstructor:
    """The steps from attention to a Laplacian, under the graph settings of ``config``.

    >>> GraphConstructor(GSPConfig(normalization="none")).construct_laplacian(torch.ones(2, 2))
    tensor([[[ 1., -1.],
             [-1.,  1.]]])
    """

    config: GSPConfig = field(default_factory=GSPConfig)

    def symmetrize_attention(self, attention: Tensor) -> Tensor:
        """Each head's undirected weights (A + A^T) / 2, ``(..., T, T) -> (..., T, T)``."""
        return symmetric(rescaled(widened(attention), self.config.graph_settings()))

    def aggregate_heads(self, attention: Tensor, attn_mask: Tensor | None = None) -> Tensor:
        """The mean of a layer's heads, ``(batch, heads, T, T) -> (batch, T, T)``.

        A token at which ``attn_mask``, ``(batch, T)``, is 0 loses its edges.
        """
        if attn_mask is not None:
            real = attn_mask.to(attention.device, torch.bool)
            attention = attention.where(real[..., None, :, None] & real[..., None, None, :], 0)
        return merged_heads(attention, self.config.graph_settings())

    def construct_laplacian(self, adjacency: Tensor) -> Tensor:
        """Each graph's Laplacian, ``(batch, T, T)``, from weights of that shape or ``(T, T)``."""
        batch = adjacency[None] if adjacency.ndim == 2 else adjacency
        settings = self.config.graph_settings()
        return laplacian(without_loops(batch, settings), settings.normalization)

    def subgraph_laplacian(self, full_adjacency: Tensor, target_indices: Sequence[int]) -> Tensor:
        """The Laplacian among the n ``target_indices``, ``(batch, T, T) -> (batch, n, n)``."""
        nodes = select_nodes(full_adjacency.shape[-1], indices=target_indices)
        return self.construct_laplacian(induced(full_adjacency, nodes))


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


@dataclass
class DirectedTopologist:
    """Directed diagnostics of one graph. With ``device="auto"``, tensors stay where they are.

    >>> topologist, cycle = DirectedTopologist(), torch.eye(4).roll(1, 0)
    >>> metrics = topologist.get_directed_metrics(topologist.compute_directed_laplacian(cycle))
    >>> round(metrics["spectral_radius"], 6), round(metrics["max_imaginary"], 6)
    (2.0, 1.0)
    """

    device: str = "auto"

    def compute_directed_laplacian(self, adjacency: Tensor) -> Tensor:
        """I - D^-1 A for the ``adjacency`` A, ``(n, n) -> (n, n)``, with row sums D.

        A node that attends to nothing gets a row of zeros.
        """
        return laplacian(self._placed(adjacency), "rw")

    def get_directed_metrics(self, L: Tensor, k: int = 6) -> dict[str, float]:
        """``spectral_radius`` = max |l| and ``max_imaginary`` = max |Im l| of ``L``, ``(n, n)``.

        Both are taken over all eigenvalues l, so ``k`` is ignored (spectral-trust 0.3.0).
        """
        return {name: value.item() for name, value in directed_metrics(self._placed(L)).items()}

    def get_fiedler_value(self, L_sym: Tensor, exact_threshold: int = 512, seed: int = 0) -> float:
        """The second-smallest eigenvalue of the symmetric ``L_sym``, ``(n, n)`` (Fiedler 1973).

        Past ``exact_threshold`` nodes it is found by Lanczos, from a start drawn by ``seed``.
        """
        matrix = self._placed(L_sym)
        try:
            return float(second_eigenvalue(matrix, exact_up_to=exact_threshold, seed=seed))
        except NonFiniteError as error:
            raise NonFiniteAttentionError("the Laplacian holds NaN or infinity") from error

    def _placed(self, matrix: Tensor) -> Tensor:
        return torch.as_tensor(matrix, device=None if self.device == "auto" else self.device)
