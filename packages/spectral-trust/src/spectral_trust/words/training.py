"""Fitting a head: a network and a probe for each fold, then scales and thresholds on the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from spectral_trust.errors import InputError
from spectral_trust.jobs.resuming import Progress
from spectral_trust.statistics.folds import grouped_folds
from spectral_trust.statistics.measures import Array
from spectral_trust.statistics.thresholds import best_f1_threshold
from spectral_trust.words.network import (
    Projection,
    RawOdds,
    Scales,
    Tokens,
    Weights,
    WordNetwork,
    pooled,
    raw_odds,
)
from spectral_trust.words.responses import LabelledResponse, ReadResponse

KINDS = {
    "hybrid": ("attention", "agreement", "hidden", "likeness", "words"),
    "attention": ("attention", "agreement"),
}
NETWORKS = 5
# Chosen by cross-validation on RAGTruth. A small table gets as many steps from smaller batches.
_EPOCHS, _BATCH, _FEWEST_STEPS = 8, 16, 12
_RATE, _DECAY, _PROBE_PENALTY = 3e-3, 0.1, 2500
_UNSUPPORTED_WEIGHT, _WHOLE_WEIGHT = 2.0, 0.3


@dataclass(frozen=True)
class _Sample:
    """A labelled response with its features reduced, and the label and weight of each token."""

    row: LabelledResponse
    read: ReadResponse
    targets: Tensor
    weights: Tensor

    @classmethod
    def of(cls, row: LabelledResponse, projection: Projection) -> "_Sample":
        read = projection(row.read())
        targets = read.covered(row.spans or ()).float()
        is_known = row.spans is not None or not row.label
        weights = is_known * (1 + targets * (_UNSUPPORTED_WEIGHT - 1))
        return cls(row, read, targets, weights)


def fit_weights(
    rows: Sequence[LabelledResponse], kind: str, seed: int, progress: Progress | None = None
) -> tuple[Weights, Array, Array]:
    """Weights for the families of ``kind``, and the held-out log-odds of ``rows``.

    The log-odds come twice: scaled, and as the networks gave them. Only the second are free of
    the rows' own labels, so only they can tell a detector from chance.
    """
    if kind not in KINDS:
        raise InputError(f"the family is {kind!r}; features of words have {' and '.join(KINDS)}")
    require_enough(rows, NETWORKS - 1)
    labels, groups = (np.array([getattr(row, n) for row in rows]) for n in ("label", "group"))
    folds = grouped_folds(labels, groups, seed, NETWORKS)
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        projection = Projection.fit(rows, KINDS[kind])
        samples = [_Sample.of(row, projection) for row in rows]
        networks, probes, raw = [], [], dict[int, RawOdds]()
        for done, held in enumerate(folds):
            if progress:
                progress(done, len(folds))
            fitted = [samples[i] for i in np.flatnonzero(~held)]
            networks.append(_train(fitted))
            probes.append(_fit_probe(fitted))
            for index in np.flatnonzero(held).tolist():
                raw[index] = raw_odds(networks[-1:], probes[-1], samples[index].read)
    held_out = [raw[index] for index in range(len(samples))]
    scales, threshold = _calibrate(samples, held_out)
    weights = Weights(projection, networks, torch.stack(probes).mean(0), scales, threshold)
    scaled, own = zip(*((scales(x)[2], float(x.whole[0])) for x in held_out), strict=True)
    return weights, np.array(scaled), np.array(own)


def require_enough(rows: Sequence[LabelledResponse], groups: int) -> None:
    """Refuse ``rows`` unless that many groups have a faithful row, and as many have spans."""
    marked = {row.group for row in rows if row.spans}
    faithful = {row.group for row in rows if not row.label}
    if min(len(marked), len(faithful)) < groups:
        raise InputError(
            f"{len(marked)} groups have a row with spans and {len(faithful)} a faithful row; "
            f"this needs at least {groups} of each, and hundreds of rows to do well"
        )


def _train(samples: list[_Sample]) -> WordNetwork:
    network = WordNetwork({name: x.shape[1] for name, x in samples[0].read.features.items()})
    steps = min(max(len(samples) // _BATCH, _FEWEST_STEPS), len(samples))
    optimiser = torch.optim.AdamW(network.parameters(), _RATE, weight_decay=_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, _RATE, steps * _EPOCHS, pct_start=0.15
    )
    for _ in range(_EPOCHS):
        order = [samples[i] for i in torch.randperm(len(samples)).tolist()]
        for step in range(steps):
            optimiser.zero_grad()
            _loss(network, order[step::steps]).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
            optimiser.step()
            schedule.step()
    return network.eval().half().float()  # rounded as the file rounds it


def _loss(network: WordNetwork, batch: Sequence[_Sample]) -> Tensor:
    tokens, whole = network(Tokens.of([sample.read for sample in batch]))
    targets, weights = torch.cat([x.targets for x in batch]), torch.cat([x.weights for x in batch])
    labels = torch.tensor([float(sample.row.label) for sample in batch])
    return cross_entropy(tokens, targets, weights) + _WHOLE_WEIGHT * cross_entropy(whole, labels)


def _fit_probe(samples: Sequence[_Sample]) -> Tensor:
    """A ridge regression on pooled features. It sees the manner of a whole response."""
    features = torch.stack([pooled(sample.read) for sample in samples]).double().numpy()
    deviation = features.std(0) + 1e-3
    ridge = Ridge(_PROBE_PENALTY).fit(features / deviation, [x.row.label for x in samples])
    return torch.tensor([*ridge.coef_ / deviation, ridge.intercept_]).float()


def _calibrate(samples: Sequence[_Sample], raw: Sequence[RawOdds]) -> tuple[Scales, float]:
    """The scales, and the probability of a token from which marking gives the best F1."""
    known = [(x, odds) for x, odds in zip(samples, raw, strict=True) if x.weights.any()]
    tokens, targets = (
        torch.cat([o.tokens for _, o in known]),
        torch.cat([x.targets for x, _ in known]),
    )
    marked = [x.read.owners.bincount(x.targets, len(x.read.sentences)) > 0 for x, _ in known]
    labels = torch.tensor([sample.row.label for sample in samples])
    scales = Scales(
        _logistic(tokens[:, None], targets),
        _logistic(torch.cat([odds.sentences for _, odds in known])[:, None], torch.cat(marked)),
        # The probe's values lie near 0 to 1, so the penalty would hold its slope too low.
        _logistic(torch.stack([odds.whole for odds in raw]), labels, weakness=10),
    )
    probabilities = expit(np.concatenate([scales(odds)[0] for _, odds in known]))
    return scales, best_f1_threshold(probabilities, targets.numpy())


def _logistic(odds: Tensor, labels: Tensor, weakness: float = 1) -> Tensor:
    # Heavier rows are a weaker penalty. scikit-learn 1.10 renames the penalty's own argument.
    weights = np.full(len(labels), float(weakness))
    model = LogisticRegression().fit(odds.double().numpy(), labels.int().numpy(), weights)
    return torch.tensor([*model.coef_[0], *model.intercept_]).float()
