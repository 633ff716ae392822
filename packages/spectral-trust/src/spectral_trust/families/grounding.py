"""Where the answer's new words come from.

Most of an answer repeats the question, so these pool over the tokens that do not. Square roots
even out attention, which is near 0 in most heads.
"""

import numpy as np
import torch

from spectral_trust.families.pooling import Pooled, averaged, largest
from spectral_trust.families.reading import Reading


def relevance(reading: Reading) -> Pooled:
    """Does some new word look at, or come from, a part of the source that the question is about?"""
    looks = torch.stack([reading.relevant, reading.taken], -2).sqrt()
    return largest(looks * looks.new_tensor(reading.words.news))


def copying(reading: Reading) -> Pooled:
    """Were the words copied from the prompt, and do the new ones rest on the attention sink?"""
    looks = torch.stack([reading.copied, reading.first], -2).sqrt()
    return averaged(looks, np.stack([reading.words.content, reading.words.news]))
