"""The head of whole answers: a linear probe on each family of features, and their sum."""
