"""Fitting the probes and their weights: on all rows, and anew in each round of an evaluation."""

from collections.abc import Mapping, Sequence

import numpy as np

from spectral_trust.features.parts import FamiliesOnDisk
from spectral_trust.features.store import Features
from spectral_trust.heads.head import Fitting, Rounds
from spectral_trust.probes.components import Components, Probe
from spectral_trust.probes.ridge import Ridge, Trial
from spectral_trust.probes.stacking import unseen_log_odds, weigh
from spectral_trust.statistics.folds import grouped_folds
from spectral_trust.statistics.measures import Array


def fit_probes(
    rows: Features, names: Sequence[str], label_sets: Array, folds: Sequence[Array]
) -> tuple[dict[str, Probe], float, Array]:
    """Fit the families ``names``, holding one in memory at a time.

    Args:
        rows: The rows to fit on.
        names: The families to combine.
        label_sets: Their labels and any shuffles of them, ``(rows, label sets)``.
        folds: Masks that divide the rows.

    Returns:
        The probes that earned a weight, the intercept, and the held-out log-odds in the shape of
        ``label_sets``.
    """
    fits = [_fit_family(rows, name, label_sets, folds) for name in names]
    probes, scores, trials = zip(*fits, strict=True)
    log_odds = np.empty(label_sets.shape)
    for held, round_ in zip(folds, zip(*trials, strict=True), strict=True):
        weights = weigh([trial.fitted for trial in round_], label_sets[~held])
        log_odds[held] = unseen_log_odds(round_, weights)
    [[*weights, intercept]] = weigh(scores, label_sets[:, :1])
    kept = {n: p.times(w) for n, p, w in zip(names, probes, weights, strict=True) if w > 0}
    return kept, float(intercept), log_odds


def _fit_family(
    rows: Features, name: str, label_sets: Array, folds: Sequence[Array]
) -> tuple[Probe, Array, list[Trial]]:
    """The probe of the true labels, its held-out scores ``(rows, 1)``, and each fold's trial."""
    is_own_copy = isinstance(rows.families, FamiliesOnDisk)
    components = Components.of(rows.families[name], overwrite=is_own_copy)
    ridge = Ridge(components, label_sets, folds)
    weights, held_out = ridge.fit()
    trials = [ridge.trial(fold) for fold in range(len(folds))]
    return components.probe(weights[:, 0]), held_out[:, :1], trials


def run_rounds(
    rounds: Rounds, label_sets: Array, methods: Mapping[str, Sequence[str]], fitting: Fitting
) -> tuple[dict[str, Array], Array]:
    """Fit each method anew in each round, holding one family in memory at a time.

    Args:
        rounds: The rows to fit on and to judge.
        label_sets: The labels to fit and any shuffles of them, ``(rows, label sets)``.
        methods: The families that each method combines.
        fitting: The seed, and the function to call after each family.

    Returns:
        Each method's log-odds, ``(judged rows, label sets)``, and what each head adds to those of
        the first method for the true labels, ``(judged rows, layers * heads)``.
    """
    train, judged = rounds.train, rounds.judged
    inner_folds = [
        grouped_folds(train.labels[fitted], train.groups[fitted], fitting.seed)
        for fitted, _ in rounds.masks
    ]
    names = list(dict.fromkeys(name for members in methods.values() for name in members))
    mapped = next(iter(methods.values()))
    trials: dict[str, list[Trial]] = {}
    head_terms: dict[str, Array] = {}
    shape = len(judged.labels), len(judged.layers) * judged.heads
    for done, name in enumerate(names):
        if fitting.progress:
            fitting.progress(done, len(names))
        values = train.families[name]
        first, *_ = train.definitions[name].columns(train.layers, train.heads, values.shape[1])
        if name in mapped and first.head is not None:
            head_terms[name] = np.zeros(shape, np.float32)
        unseen = values if judged is train else judged.families[name]
        trials[name] = [
            _trial(values, unseen, label_sets, masks, folds, head_terms.get(name))
            for masks, folds in zip(rounds.masks, inner_folds, strict=True)
        ]
        del values, unseen  # or two families would be in memory while the next is read

    log_odds = {method: np.empty((shape[0], label_sets.shape[1])) for method in methods}
    by_head = np.zeros(shape, np.float32)
    for index, (fitted, held) in enumerate(rounds.masks):
        for method, members in methods.items():
            own = [trials[name][index] for name in members]
            weights = weigh([trial.fitted for trial in own], label_sets[fitted])
            log_odds[method][held] = unseen_log_odds(own, weights)
            for name, weight in zip(members, weights[0].tolist(), strict=False):
                if members is mapped and name in head_terms:
                    by_head[held] += weight * head_terms[name][held]
    return log_odds, by_head


def _trial(
    values: Array,
    unseen: Array,
    label_sets: Array,
    masks: tuple[Array, Array],
    inner_folds: Sequence[Array],
    head_terms: Array | None,
) -> Trial:
    """One family in one round. Each head's part of the scores goes into ``head_terms``."""
    fitted, held = masks
    components = Components.of(values[fitted], overwrite=True)
    weights, held_out = Ridge(components, label_sets[fitted], inner_folds).fit()
    probe = components.probe(weights)
    standard = probe.standardised(unseen[held])
    if head_terms is not None:
        by_head = probe.weights[:, 0].reshape(head_terms.shape[1], -1)
        terms = np.einsum("ihk,hk->ih", standard.reshape(-1, *by_head.shape), by_head)
        head_terms[held] = terms
    return Trial(held_out, standard @ probe.weights)
