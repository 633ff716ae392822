"""How token sequences are put into batches."""

from collections.abc import Sequence

import torch
from torch import Tensor

from spectral_trust.models.anatomy import Model

# Enough to keep a device busy, while a batch of long texts costs no more memory than one of them.
BATCH_TOKENS = 4096
# A batch ends where a text is so much shorter than its longest that padding would waste the pass.
_SHORTEST_SHARE = 0.8
_FREE_PADDING = 8


def pad_right(sequences: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """The sequences as one tensor, each filled up with its own last item."""
    longest = max(map(len, sequences))
    return torch.tensor([[*s, *[s[-1]] * (longest - len(s))] for s in sequences], device=device)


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
