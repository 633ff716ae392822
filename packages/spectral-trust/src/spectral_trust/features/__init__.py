"""From a prompt and its response to every family of features, in one forward pass."""
