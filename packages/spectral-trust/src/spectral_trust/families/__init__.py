"""The feature families: what each one computes from a model's attention."""
