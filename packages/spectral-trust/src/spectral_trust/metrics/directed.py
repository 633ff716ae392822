"""Diagnostics of attention as it is, before it is made symmetric."""

from dataclasses import dataclass

import torch
from torch import Tensor

from spectral_core import NonFiniteError, laplacian, second_eigenvalue
from spectral_trust.errors import NonFiniteAttentionError
from spectral_trust.metrics.formulas import Array


def directed_metrics(laplacians: Tensor) -> dict[str, Array]:
    """Spectral radius and largest imaginary part of directed Laplacians, ``(..., n, n)``."""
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
        """I - D^-1 A, with D the row sums; a node that attends to nothing gets a zero row."""
        return laplacian(self._placed(adjacency), "rw")

    def get_directed_metrics(self, L: Tensor, k: int = 6) -> dict[str, float]:
        """``spectral_radius`` and ``max_imaginary`` over all eigenvalues, whatever ``k`` is."""
        return {name: value.item() for name, value in directed_metrics(self._placed(L)).items()}

    def get_fiedler_value(self, L_sym: Tensor, exact_threshold: int = 512, seed: int = 0) -> float:
        """The second eigenvalue of a symmetric Laplacian; by Lanczos past ``exact_threshold``."""
        matrix = self._placed(L_sym)
        try:
            return float(second_eigenvalue(matrix, exact_up_to=exact_threshold, seed=seed))
        except NonFiniteError as error:
            raise NonFiniteAttentionError("the Laplacian holds NaN or infinity") from error

    def _placed(self, matrix: Tensor) -> Tensor:
        return torch.as_tensor(matrix, device=None if self.device == "auto" else self.device)
