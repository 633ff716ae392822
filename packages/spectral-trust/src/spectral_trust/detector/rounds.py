"""Fitting every family on some rows and scoring others, for one round or for each fold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from spectral_trust.detector.components import Components
from spectral_trust.detector.ridge import Ridge, Trial
from spectral_trust.detector.stacking import unseen_log_odds, weigh
from spectral_trust.features.store import Features
from spectral_trust.statistics.folds import grouped_folds
from spectral_trust.statistics.measures import Array


@dataclass(frozen=True)
class Round:
    """Masks of the rows to fit on and of the rows to judge, and the folds within the first."""

    fitted: Array
    judged: Array
    inner_folds: list[Array]

    @classmethod
    def of(cls, train: Features, fitted: Array, judged: Array, seed: int) -> "Round":
        """The round that fits on the rows ``fitted`` of ``train``."""
        return cls(fitted, judged, grouped_folds(train.labels[fitted], train.groups[fitted], seed))


def run_rounds(
    train: Features,
    judged: Features,
    label_sets: Array,
    rounds: Sequence[Round],
    methods: Mapping[str, Sequence[str]],
    progress: Callable[[int, int], None] | None = None,
) -> tuple[dict[str, Array], Array]:
    """Fit each method anew in each round, holding one family in memory at a time.

    Args:
        train: The rows to fit on.
        judged: The rows to score, which in cross-validation is ``train`` again.
        label_sets: The labels of ``train`` and any shuffles of them, ``(rows, label sets)``.
        rounds: Together they judge each row once.
        methods: The families that each method combines.
        progress: Called with the families done and the families in all.

    Returns:
        Each method's log-odds, ``(judged rows, label sets)``, and what each head adds to those of
        the first method for the true labels, ``(judged rows, layers * heads)``.
    """
    names = list(dict.fromkeys(name for members in methods.values() for name in members))
    mapped = next(iter(methods.values()))
    trials: dict[str, list[Trial]] = {}
    head_terms: dict[str, Array] = {}
    shape = len(judged.labels), len(judged.layers) * judged.heads
    for done, name in enumerate(names):
        if progress:
            progress(done, len(names))
        values = train.families[name]
        first, *_ = train.definitions[name].columns(train.layers, train.heads, values.shape[1])
        if name in mapped and first.head is not None:
            head_terms[name] = np.zeros(shape, np.float32)
        unseen = values if judged is train else judged.families[name]
        trials[name] = [_trial(values, unseen, label_sets, r, head_terms.get(name)) for r in rounds]
        del values, unseen  # or two families would be in memory while the next is read

    log_odds = {method: np.empty((shape[0], label_sets.shape[1])) for method in methods}
    by_head = np.zeros(shape, np.float32)
    for index, round_ in enumerate(rounds):
        for method, members in methods.items():
            own = [trials[name][index] for name in members]
            weights = weigh([trial.fitted for trial in own], label_sets[round_.fitted])
            log_odds[method][round_.judged] = unseen_log_odds(own, weights)
            for name, weight in zip(members, weights[0].tolist(), strict=False):
                if members is mapped and name in head_terms:
                    by_head[round_.judged] += weight * head_terms[name][round_.judged]
    return log_odds, by_head


def _trial(
    values: Array, unseen: Array, label_sets: Array, round_: Round, head_terms: Array | None
) -> Trial:
    """One family in one round. Each head's part of the scores goes into ``head_terms``."""
    components = Components.of(values[round_.fitted], overwrite=True)
    weights, held_out = Ridge(components, label_sets[round_.fitted], round_.inner_folds).fit()
    probe = components.probe(weights)
    standard = probe.standardised(unseen[round_.judged])
    if head_terms is not None:
        by_head = probe.weights[:, 0].reshape(head_terms.shape[1], -1)
        terms = np.einsum("ihk,hk->ih", standard.reshape(-1, *by_head.shape), by_head)
        head_terms[round_.judged] = terms
    return Trial(held_out, standard @ probe.weights)
