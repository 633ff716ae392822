"""Folds, measures, intervals and thresholds, on plain arrays of scores and labels."""
