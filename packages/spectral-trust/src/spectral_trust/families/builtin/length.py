"""The baseline that shows whether a data set gives its labels away: length alone."""

import numpy as np

from spectral_trust.families.family import Family
from spectral_trust.families.reading import Answer
from spectral_trust.metrics.formulas import Array


def lengths(answer: Answer) -> Array:
    """Tokens in the prompt and in the answer, and their logarithms."""
    counts = np.array([len(answer.prompt_ids), len(answer.ids)])
    return np.concatenate([counts, np.log(counts)])


FAMILY = Family(
    "length",
    lengths,
    ("prompt", "answer", "log_prompt", "log_answer"),
    kind="baseline",
    per="answer",
    title="Length",
)
