"""A skeleton as one HTML page that needs no server and no network."""

from graph_skel.viewer.page import render_page

__all__ = ["render_page"]
