"""A baseline without attention: the model's own confidence in the values of a tool call."""

import numpy as np

from spectral_trust.families.family import Family
from spectral_trust.families.pooling import Pooled
from spectral_trust.families.reading import Answer


def value_confidence(answer: Answer) -> Pooled:
    """The log-probability of all a call's values together, and of the least likely one, ``(2,)``.

    An answer without any counts as one value.
    """
    import torch

    assert answer.log_probability is not None
    values = answer.values or [range(len(answer.ids))]
    inside = np.zeros((len(values), len(answer.ids)))
    for row, value in zip(inside, values, strict=True):
        row[value.start : value.stop] = 1
    each, shares = inside @ answer.log_probability, inside / inside.sum(1, keepdims=True)
    # A token stands for its whole value, so that the unlikeliest value gets the highest score.
    own = each @ inside / inside.sum(0).clip(1)
    numbers = np.stack([len(values) * own, np.full_like(own, each.min())])
    weights = np.stack([shares.mean(0), shares[each.argmin()]])
    return Pooled(torch.from_numpy(numbers).float(), torch.from_numpy(weights).float())


FAMILY = Family(
    "argument_probability",
    value_confidence,
    ("all", "least"),
    kind="baseline",
    per="answer",
    needs=["logits"],
    title="Log-probability of the arguments",
)
