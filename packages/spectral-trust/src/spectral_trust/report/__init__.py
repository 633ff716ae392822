"""Figures, pages and data files for people."""
