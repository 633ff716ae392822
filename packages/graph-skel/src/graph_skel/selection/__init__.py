"""Choosing the nodes that a skeleton keeps."""
