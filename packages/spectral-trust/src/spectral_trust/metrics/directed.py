"""Diagnostics of attention as it is, before it is made symmetric."""

import torch
from torch import Tensor

from spectral_trust.errors import NonFiniteAttentionError
from spectral_trust.metrics.formulas import Array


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
