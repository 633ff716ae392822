"""How sure the model was of each token of an answer, without holding all the logits."""

from collections.abc import Sequence

import torch
from torch import Tensor

from spectral_trust.metrics.formulas import Array
from spectral_trust.models import Model, output_logits

# Logits are as wide as the vocabulary, so only this many rows of them exist at a time.
_LOGIT_ROWS = 256
# A CPU reduces this many of them at a time, so that each pass finds them in its cache.
_CACHED_ROWS = 8
# Stands in for minus infinity, whose product with a weight of 0 is NaN.
_LEAST_LOGIT = -1e4


def token_confidence(model: Model, final: Tensor, answers: Sequence[Sequence[int]]) -> list[Array]:
    """For each answer of R tokens, their log-probabilities and the entropies there, ``(2, R)``.

    ``final[i, r]`` is the last hidden state of the position that chose token r of answer i.
    """
    choosing = torch.cat([final[index, : len(ids)] for index, ids in enumerate(answers)])
    chosen = torch.tensor([token for ids in answers for token in ids])
    parts: list[Tensor] = []
    for states, tokens in zip(choosing.split(_LOGIT_ROWS), chosen.split(_LOGIT_ROWS), strict=True):
        logits = output_logits(model, states)
        step = _CACHED_ROWS if logits.is_cpu else _LOGIT_ROWS
        parts += map(_log_and_entropy, logits.split(step), tokens.to(logits.device).split(step))
    return [part.numpy() for part in torch.cat(parts, -1).cpu().split([*map(len, answers)], -1)]


def _log_and_entropy(logits: Tensor, tokens: Tensor) -> Tensor:
    """Each token's log-probability and its row's entropy, ``(2, rows)``; overwrites ``logits``."""
    shifted = logits.sub_(logits.amax(-1, keepdim=True)).clamp_(min=_LEAST_LOGIT)
    weights = shifted.exp()
    total = weights.sum(-1)
    picked, mean = shifted.gather(-1, tokens[:, None])[:, 0], weights.mul_(shifted).sum(-1) / total
    return torch.stack([picked - total.log(), total.log() - mean])
