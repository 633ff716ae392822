"""A calibrated hallucination detector: fitting it, judging it, and scoring with it."""
