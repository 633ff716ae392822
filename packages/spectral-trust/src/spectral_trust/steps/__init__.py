"""The steps of an analysis one at a time, on your own tensors, under spectral-trust 0.3.0's names.

These functions and classes take a ``GSPConfig``, and call ``graphs`` and ``metrics``.
"""
