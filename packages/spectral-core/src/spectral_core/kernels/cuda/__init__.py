"""Triton kernels: one program reduces each matrix, then one thread bisects each eigenvalue."""
