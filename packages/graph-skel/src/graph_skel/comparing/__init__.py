"""Graphs of one model on different prompts: what they share, and what belongs to each."""
