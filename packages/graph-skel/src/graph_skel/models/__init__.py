"""Hugging Face models: loading them, reading their weights, and running them with changes."""
