"""Batched graph Laplacians, batched eigensolvers and seeded Lanczos, on CPU and GPU."""

from spectral_core.eigen import eigh, eigvalsh, laplacian_eigvalsh, spectral_masses
from spectral_core.errors import ConvergenceError, NonFiniteError
from spectral_core.fiedler import fiedler_value, fiedler_vector, second_eigenvalue
from spectral_core.fixed_point import FixedPointLinear
from spectral_core.kernels import kernel_name, one_off
from spectral_core.laplacians import Normalization, count_components, laplacian
from spectral_core.precision import full_matmul

__all__ = [
    "ConvergenceError",
    "FixedPointLinear",
    "NonFiniteError",
    "Normalization",
    "count_components",
    "eigh",
    "eigvalsh",
    "fiedler_value",
    "fiedler_vector",
    "full_matmul",
    "kernel_name",
    "laplacian",
    "laplacian_eigvalsh",
    "one_off",
    "second_eigenvalue",
    "spectral_masses",
]
