"""Changing a skeleton's groups in the real model: to test the skeleton, or to steer the model."""
