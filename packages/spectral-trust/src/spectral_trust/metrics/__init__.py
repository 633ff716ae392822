"""Numbers from graphs and signals. These modules see tensors, never a model."""
