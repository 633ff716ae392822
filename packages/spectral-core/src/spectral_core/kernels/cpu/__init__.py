"""Numba kernels: load, tridiagonalise, bisect and, for `eigh`, find the vectors."""
