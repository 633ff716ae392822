"""Triton kernels: a program reduces each matrix, and then a thread finds each eigenvalue."""
