"""A detector of any kind: its file, fitting and evaluating it, and scoring with it."""
