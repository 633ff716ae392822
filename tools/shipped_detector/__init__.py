"""Fits and measures the word-level detector that ships in spectral-trust's wheel."""
