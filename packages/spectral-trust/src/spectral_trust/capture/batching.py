"""Token sequences with their wanted rows, and how they are put into batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from spectral_trust.capture.anatomy import Model, context_limit
from spectral_trust.errors import InputError

# Enough to keep a device busy, while a batch of long texts costs no more memory than one of them.
BATCH_TOKENS = 4096
# A batch ends where a text is so much shorter than its longest that padding would waste the pass.
_SHORTEST_SHARE = 0.8
_FREE_PADDING = 8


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


def pad_right(sequences: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """The sequences as one tensor, each filled up with its own last item."""
    longest = max(map(len, sequences))
    return torch.tensor([[*s, *[s[-1]] * (longest - len(s))] for s in sequences], device=device)


def check_length(model: Model, length: int, max_length: int | None = None) -> None:
    """Refuse an empty sequence, or one past the model's context or ``max_length``."""
    if length == 0:
        raise InputError("the text is empty")
    limit = context_limit(model)
    if limit is not None and length > limit:
        raise InputError(f"the text has {length} tokens, past the model's limit of {limit}")
    if max_length is not None and length > max_length:
        raise InputError(f"the text has {length} tokens, past max_length={max_length}")


def plan_batches(
    model: Model, lengths: Sequence[int], batch_size: int, max_tokens: int = BATCH_TOKENS
) -> list[list[int]]:
    """Group positions of ``lengths`` into batches of similar length, longest first."""
    switch = rope_switch(model)
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if batches:
            size, longest, length = len(batches[-1]), lengths[batches[-1][0]], lengths[index]
            fits = size < batch_size and (size + 1) * longest <= max_tokens
            similar = length + _FREE_PADDING >= _SHORTEST_SHARE * longest
            if fits and similar and not length <= switch < longest:
                batches[-1].append(index)
                continue
        batches.append([index])
    return batches


def rope_switch(model: Model) -> int:
    """The length past which LongRoPE (Phi-3) changes its frequencies, for the whole batch."""
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return 0
    return int(rope["original_max_position_embeddings"])
