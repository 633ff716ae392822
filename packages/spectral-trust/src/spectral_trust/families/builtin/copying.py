"""Copying: whether the answer's words come from the prompt, or rest on the attention sink."""

from dataclasses import replace

from spectral_trust.families.family import Family
from spectral_trust.families.pooling import Pooled, averaged
from spectral_trust.families.reading import Readings


def copying(readings: Readings) -> Pooled:
    """Two means of square roots of attention, ``(B, L, H, 2)``.

    Over all words, that from the choosing row to the same token in the prompt; and over new
    words, that to the first token.
    """
    import torch

    looks = torch.stack([readings.copied, readings.first], -2).sqrt()
    content = readings.by_token(lambda words: words.content)
    return averaged(looks, torch.stack([content, readings.by_token(lambda words: words.news)], -2))


FAMILY = Family(
    "copying",
    copying,
    ("copied", "first_token"),
    needs=["question"],
    version=2,
    title="Copying",
    batched=True,
)
VERSION_1 = replace(FAMILY, needs=["last_line"], version=1)
