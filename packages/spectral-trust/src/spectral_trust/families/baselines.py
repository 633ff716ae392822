"""What a detector has to beat: lengths, the model's own confidence, and its hidden states."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from spectral_trust.capture import Example, Model, output_logits
from spectral_trust.families.reading import Reading
from spectral_trust.metrics.formulas import Array

# Logits are as wide as the vocabulary, so only this many rows of them exist at a time.
_LOGIT_ROWS = 256
# A CPU reduces this many of them at a time, so that each pass finds them in its cache.
_CACHED_ROWS = 8
# Stands in for minus infinity, whose product with a weight of 0 is NaN.
_LEAST_LOGIT = -1e4


def lengths(example: Example) -> Array:
    """Tokens in the prompt and in the answer, and their logarithms."""
    counts = np.array([len(example.ids) - len(example.rows), len(example.rows)])
    return np.concatenate([counts, np.log(counts)])


def confidence(model: Model, final: Tensor, examples: Sequence[Example]) -> list[Array]:
    """Mean, least and first log-probability of an answer's tokens; mean and greatest entropy."""
    choosing = [final[i, e.rows[0] - 1 : e.rows[-1]] for i, e in enumerate(examples)]
    chosen = torch.tensor([token for e in examples for token in e.ids[e.rows[0] :]])
    parts: list[Tensor] = []
    for states, tokens in zip(
        torch.cat(choosing).split(_LOGIT_ROWS), chosen.split(_LOGIT_ROWS), strict=True
    ):
        logits = output_logits(model, states)
        step = _CACHED_ROWS if logits.is_cpu else _LOGIT_ROWS
        parts += map(_log_and_entropy, logits.split(step), tokens.to(logits.device).split(step))
    answers = torch.cat(parts, -1).cpu().split([len(e.rows) for e in examples], -1)
    return [
        np.array([log.mean(), log.min(), log[0], entropy.mean(), entropy.max()])
        for log, entropy in (answer.numpy() for answer in answers)
    ]


def _log_and_entropy(logits: Tensor, tokens: Tensor) -> Tensor:
    """Each token's log-probability and its row's entropy, ``(2, rows)``; overwrites ``logits``."""
    shifted = logits.sub_(logits.amax(-1, keepdim=True)).clamp_(min=_LEAST_LOGIT)
    weights = shifted.exp()
    total = weights.sum(-1)
    picked, mean = shifted.gather(-1, tokens[:, None])[:, 0], weights.mul_(shifted).sum(-1) / total
    return torch.stack([picked - total.log(), total.log() - mean])


def mean_state(reading: Reading) -> Tensor:
    """The residual stream after each layer, averaged over the answer."""
    assert reading.hidden is not None
    return reading.hidden.mean(1)


def middle_and_last(states: Array) -> Array:
    """The two layers that the probe reads."""
    return states[[(len(states) - 1) // 2, -1]]
