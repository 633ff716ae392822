"""Which attention heads tell hallucinated rows from faithful ones, beyond what length tells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.preprocessing import SplineTransformer

from spectral_trust.errors import InputError
from spectral_trust.features.labelled import labelled
from spectral_trust.features.store import Features, FeatureSource, open_features
from spectral_trust.probes.components import CLIP
from spectral_trust.statistics.folds import grouped_folds
from spectral_trust.statistics.intervals import with_shuffles
from spectral_trust.statistics.measures import Array, auroc

_PENALTY = 0.3  # on standardised features
_STRATA, _FEWEST_IN_STRATUM = 10, 20
# By chance alone, the true labels give the best head of all 20 label sets one time in 20.
_SHUFFLES = 19


@dataclass(frozen=True)
class RankedHead:
    """One head, and how well a probe on its features alone separates held-out rows.

    Attributes:
        layer: Its layer.
        head: Its number in the layer.
        auroc: With length controlled.
        uncontrolled_auroc: Without that control.
        beyond_chance: Whether ``auroc`` exceeds that of every head under shuffled labels.
        family: The family of its feature that follows the labels most closely, given length.
        metric: That feature's name.
        higher_when_hallucinated: That feature's direction.
    """

    layer: int
    head: int
    auroc: float
    uncontrolled_auroc: float
    beyond_chance: bool
    family: str
    metric: str
    higher_when_hallucinated: bool


@dataclass(frozen=True)
class HeadRanking:
    """All heads, best first. ``chance`` is the best AUROC of any head under shuffled labels."""

    heads: list[RankedHead]
    chance: float
    rows: int
    families: list[str]


def rank_heads(
    features: FeatureSource, *, families: Sequence[str] | None = None, seed: int = 0
) -> HeadRanking:
    """Rank the heads by the held-out AUROC of a ridge probe on each one's own features.

    Length is controlled twice. In each fold, what splines of the prompt's and the answer's length
    predict of a feature is taken out of it. And a hallucinated row is compared only with faithful
    rows whose lengths make them about as likely to be hallucinated.

    Args:
        features: A folder that ``extract_features`` wrote, a list of folders, or ``Features``.
        families: The families to use; by default, all that have numbers for each head.
        seed: Decides the folds and the shuffles.

    Returns:
        The ranking, with the AUROC that the best head reaches by chance.
    """
    rows = labelled(open_features(features))
    values, names = _by_head(rows, families)
    folds, splines = grouped_folds(rows.labels, rows.groups, seed), _length_splines(rows)
    strata = _strata(splines, rows.labels)
    # Shuffling within a stratum keeps what length says of the labels, and removes the rest.
    label_sets = with_shuffles(rows.labels, strata, seed)[:, : 1 + _SHUFFLES]
    controlled, plain = (_Probes(basis, label_sets, folds) for basis in (splines, splines[:, :1]))
    found = []
    for own in values:
        standard = _standardised(own)
        residuals = standard - splines @ (controlled.whole @ standard)
        links = rows.labels @ residuals / (np.linalg.norm(residuals, axis=0) + 1e-6)
        aurocs = _stratified_auroc(label_sets, controlled.held_out(standard), strata)
        found.append((aurocs, auroc(rows.labels, plain.held_out(standard)[:, 0]), links))
    chance = float(max(aurocs[1:].max() for aurocs, _, _ in found))
    places = [(layer, head) for layer in rows.layers for head in range(rows.heads)]
    heads = []
    for place, (aurocs, uncontrolled, links) in zip(places, found, strict=True):
        best, own_auroc = int(np.abs(links).argmax()), float(aurocs[0])
        (layer, head), (family, metric) = place, names[best]
        heads.append(
            RankedHead(
                layer=layer,
                head=head,
                auroc=own_auroc,
                uncontrolled_auroc=float(uncontrolled),
                beyond_chance=own_auroc > chance,
                family=family,
                metric=metric,
                higher_when_hallucinated=bool(links[best] > 0),
            )
        )
    used = list(dict.fromkeys(family for family, _ in names))
    return HeadRanking(sorted(heads, key=lambda head: -head.auroc), chance, len(rows.labels), used)


class _Probes:
    """Cross-validated ridge regression on what ``basis``, ``(rows, k)``, does not predict."""

    def __init__(self, basis: Array, label_sets: Array, folds: Sequence[Array]) -> None:
        self.basis, self.label_sets, self.whole = basis, label_sets.astype(float), _solver(basis)
        self.folds = [(held, _solver(basis[~held])) for held in folds]

    def held_out(self, values: Array) -> Array:
        """Each row's score for each label set, from one head's ``values``, ``(rows, features)``."""
        scores = np.empty(self.label_sets.shape)
        for held, solver in self.folds:
            residuals = values - self.basis @ (solver @ values[~held])
            kept, labels = residuals[~held], self.label_sets[~held]
            gram = kept.T @ kept + _PENALTY * len(kept) * np.eye(kept.shape[1])
            scores[held] = residuals[held] @ np.linalg.solve(
                gram, kept.T @ (labels - labels.mean(0))
            )
        return scores


def _solver(basis: Array) -> Array:
    """The matrix that gives least-squares coefficients, steadied for rare lengths."""
    return np.linalg.solve(basis.T @ basis + 1e-3 * np.eye(basis.shape[1]), basis.T)


def _by_head(
    rows: Features, chosen: Sequence[str] | None
) -> tuple[Iterator[Array], list[tuple[str, str]]]:
    """Each head's features, ``(rows, k)``, layer by layer; and the family and metric of the k."""
    per_head = [name for name in rows.families if rows.definitions[name].per_head]
    wanted = [chosen] if isinstance(chosen, str) else list(chosen or per_head)
    if not wanted or not set(wanted) <= set(per_head):
        held = ", ".join(per_head) or "none"
        raise InputError(
            f"ranking heads needs per-head families, of which {rows.folder} has: {held}"
        )
    count, names, blocks = len(rows.layers) * rows.heads, [], []
    for name in wanted:
        values = rows.families[name]
        columns = rows.definitions[name].columns(rows.layers, rows.heads, values.shape[1])
        if columns[0].head is not None:  # a family may have mixed its layers
            blocks.append(values.reshape(len(values), count, -1))
            names += [(name, column.metric) for column in columns[: blocks[-1].shape[2]]]
    if not blocks:
        raise InputError(f"{wanted[0]} does not keep its layers apart, so it cannot rank heads")
    return (np.hstack([block[:, head] for block in blocks]) for head in range(count)), names


def _standardised(values: Array) -> Array:
    centred = values - values.mean(0, np.float64)
    return np.asarray(np.clip(centred / np.maximum(centred.std(0), 1e-9), -CLIP, CLIP))


def _length_splines(rows: Features) -> Array:
    """A constant, then cubic splines of the logarithms of the prompt's and the answer's length."""
    if "length" not in rows.families:
        raise InputError(f"ranking heads needs the family length, which {rows.folder} lacks")
    logarithms = rows.families["length"][:, 2:4].astype(np.float64)
    varying, constant = logarithms[:, np.ptp(logarithms, 0) > 0], np.ones((len(logarithms), 1))
    splines = [SplineTransformer(n_knots=4).fit_transform(varying)] if varying.size else []
    return np.hstack([constant, *splines])


def _strata(splines: Array, labels: Array) -> list[Array]:
    """Masks of rows that their lengths make about equally likely to be hallucinated."""
    likelihood = (splines @ (_solver(splines) @ labels)).round(9)
    count = int(np.clip(len(labels) // _FEWEST_IN_STRATUM, 1, _STRATA))
    bins = np.searchsorted(np.quantile(likelihood, np.arange(1, count) / count), likelihood)
    return [bins == value for value in np.unique(bins)]


def _stratified_auroc(label_sets: Array, scores: Array, strata: Sequence[Array]) -> Array:
    """AUROC over the pairs of rows within a stratum, for each label set; 0.5 if there are none."""
    pairs = [label_sets[rows, 0].sum() * (1 - label_sets[rows, 0]).sum() for rows in strata]
    if not any(pairs):
        return np.full(label_sets.shape[1], 0.5)
    mixed = [(rows, count) for rows, count in zip(strata, pairs, strict=True) if count]
    return np.asarray(
        sum(n * auroc(label_sets[rows], scores[rows]) for rows, n in mixed) / sum(pairs)
    )
