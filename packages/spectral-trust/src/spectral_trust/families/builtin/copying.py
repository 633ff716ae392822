"""Copying: whether the answer's words come from the prompt, or rest on the attention sink."""

from dataclasses import replace

import numpy as np

from spectral_trust.families.family import Family
from spectral_trust.families.pooling import Pooled, averaged
from spectral_trust.families.reading import Reading


def copying(reading: Reading) -> Pooled:
    """Two means of square roots of attention, ``(L, H, 2)``.

    Over all words, that from the choosing row to the same token in the prompt; and over new
    words, that to the first token.
    """
    import torch

    looks = torch.stack([reading.copied, reading.first], -2).sqrt()
    return averaged(looks, np.stack([reading.words.content, reading.words.news]))


FAMILY = Family(
    "copying", copying, ("copied", "first_token"), needs=["question"], version=2, title="Copying"
)
VERSION_1 = replace(FAMILY, needs=["last_line"], version=1)
