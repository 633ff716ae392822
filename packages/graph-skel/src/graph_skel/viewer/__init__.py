"""Skeletons as HTML pages that need no server and no network."""

from graph_skel.viewer.comparison_page import render_comparison
from graph_skel.viewer.page import notebook_frame, render_page

__all__ = ["notebook_frame", "render_comparison", "render_page"]
