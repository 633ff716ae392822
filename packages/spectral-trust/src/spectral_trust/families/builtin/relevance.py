"""Relevance: whether new words come from the part of the source that the question is about."""

from dataclasses import replace

from spectral_trust.families.family import Family
from spectral_trust.families.pooling import Pooled, largest
from spectral_trust.families.reading import Readings


def relevance(readings: Readings) -> Pooled:
    """The most attention that a new word pays to relevant source tokens, ``(B, L, H, 2)``.

    First from the word's own row; then from the row that chose it, counting only source words
    that the answer took. Square roots even out attention, which is near 0 in most heads.
    """
    import torch

    looks = torch.stack([readings.relevant, readings.taken], -2).sqrt()
    return largest(looks * readings.by_token(lambda words: words.news)[..., None, :])


FAMILY = Family(
    "relevance",
    relevance,
    ("relevant", "taken"),
    needs=["question"],
    version=2,
    title="Relevance",
    batched=True,
)
VERSION_1 = replace(FAMILY, needs=["last_line"], version=1)
