"""Generating a model's answers to questions, and labelling them against gold ones."""
