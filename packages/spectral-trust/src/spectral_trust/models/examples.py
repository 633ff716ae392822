"""Token sequences, with the positions whose attention is wanted."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from spectral_trust.errors import InputError
from spectral_trust.models.anatomy import Model, context_limit


@dataclass(frozen=True)
class Example:
    """Token ids, and the positions whose attention rows are wanted (for an answer, a range)."""

    ids: Sequence[int]
    rows: Sequence[int]


def unpad(input_ids: Tensor, attention_mask: Tensor | None = None) -> list[list[int]]:
    """The sequences in a batch that a tokenizer padded, on either side."""
    if attention_mask is None:
        return list(input_ids.tolist())
    return [ids[kept.bool()].tolist() for ids, kept in zip(input_ids, attention_mask, strict=True)]


def check_length(model: Model, length: int, max_length: int | None = None) -> None:
    """Refuse an empty sequence, or one past the model's context or ``max_length``."""
    if length == 0:
        raise InputError("the text is empty")
    limit = context_limit(model)
    if limit is not None and length > limit:
        raise InputError(f"the text has {length} tokens, past the model's limit of {limit}")
    if max_length is not None and length > max_length:
        raise InputError(f"the text has {length} tokens, past max_length={max_length}")
