"""Adapting the entailment head's last layer to a user's labelled rows."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spectral_trust.entailment.network import wrong_odds
from spectral_trust.entailment.reader import ReadAnswer, ReadSentence
from spectral_trust.statistics.thresholds import best_f1_threshold

Spans: TypeAlias = Sequence[Sequence[int]] | None


@torch.enable_grad()
def refitted_status(
    status: nn.Linear, rows: Sequence[tuple[ReadAnswer, int, Spans]]
) -> dict[str, Tensor]:
    """The parameters of ``status`` after a logistic regression that starts from them.

    Each row is a response, its label, and any spans. With spans each sentence has a label of its
    own; without, a wrong response's label is that of its worst sentence. The prior expects the
    change to move a sentence's log-odds by about 1, so a few rows change little.
    """
    states, bags, labels = [], [], []
    for answer, label, spans in rows:
        for place, sentence in enumerate(answer.sentences):
            if not label or spans:
                labels.append(bool(spans) and any(_covered(sentence, spans)))
            elif place == 0:
                labels.append(True)
            states.append(sentence.state)
            bags.append(len(labels) - 1)
    inputs, targets = torch.stack(states), torch.tensor(labels).float()
    before, centre = status(inputs).detach(), inputs.mean(0)
    spread = (inputs - centre).square().sum(1).mean().sqrt().clamp_min(1e-6)
    inputs, owners = (inputs - centre) / spread, torch.tensor(bags)
    is_wrong = torch.tensor([0.0, 1, 1, 0])
    change = torch.zeros(inputs.shape[1] + 2, requires_grad=True)
    optimizer = torch.optim.LBFGS([change], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        log_scale, shift, weights = change[0], change[1], change[2:]
        odds = wrong_odds(log_scale.exp() * before) + inputs @ weights + shift
        worst = odds.new_zeros(len(labels)).scatter_reduce(
            0, owners, odds, "amax", include_self=False
        )
        total = functional.binary_cross_entropy_with_logits(worst, targets, reduction="sum")
        (total := total + change.square().sum() / 2).backward()
        return total

    optimizer.step(loss)
    log_scale, shift, weights = change.detach()[0], change.detach()[1], change.detach()[2:] / spread
    return {
        "weight": log_scale.exp() * status.weight + torch.outer(is_wrong, weights),
        "bias": log_scale.exp() * status.bias + is_wrong * (shift - centre @ weights),
    }


def best_word_threshold(answers: Sequence[ReadAnswer], spans: Sequence[Spans]) -> float | None:
    """The threshold with the best F1 over the tokens of wrong sentences; ``None`` without spans."""
    probabilities, labels = [], []
    for answer, own in zip(answers, spans, strict=True):
        for sentence in answer.sentences:
            if any(covered := _covered(sentence, own)):
                probabilities += sentence.wrong.tolist()
                labels += covered
    return best_f1_threshold(np.array(probabilities), np.array(labels, int)) if labels else None


def _covered(sentence: ReadSentence, spans: Spans) -> list[bool]:
    """Whether each token of ``sentence`` ends within one of ``spans``."""
    return [any(start < last <= end for start, end in spans or ()) for _, last in sentence.offsets]
