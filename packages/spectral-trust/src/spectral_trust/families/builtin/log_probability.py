"""A baseline without attention: the model's own confidence in the answer."""

import numpy as np

from spectral_trust.families.family import Family
from spectral_trust.families.reading import Answer
from spectral_trust.metrics.formulas import Array


def confidence(answer: Answer) -> Array:
    """Mean, least and first log-probability of the answer's tokens; mean and greatest entropy."""
    log, entropy = answer.log_probability, answer.entropy
    assert log is not None
    assert entropy is not None
    return np.array([log.mean(), log.min(), log[0], entropy.mean(), entropy.max()])


FAMILY = Family(
    "log_probability",
    confidence,
    ("mean", "least", "first", "mean_entropy", "greatest_entropy"),
    kind="baseline",
    per="answer",
    needs=["logits"],
    title="Log-probability",
)
