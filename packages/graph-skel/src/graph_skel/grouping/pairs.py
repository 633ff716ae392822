"""Which features belong in one supernode, for every pair at once.

A logistic model gives the probability that a researcher would group two features. Those that move
the answer in opposite directions are never grouped.
"""

import functools
import json
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from scipy.sparse import csr_array

from graph_skel.columns import Floats, Indices, Mask
from graph_skel.graph import AttributionGraph
from graph_skel.scoring.impact import LabelSimilarity
from graph_skel.scoring.roles import answer_effects, top_logit_links
from graph_skel.similarity.lexical import label_similarity

# In a larger skeleton groups are larger too, so its ranks are squeezed into this many. Without
# that, a group of 20 falls apart. Chosen on the reference graphs.
MAX_RANK = 30


# A feature whose effect is a smaller share of the top logit's input takes no side. Researchers
# freely group such features with either kind.
MIN_EFFECT = 0.01
# A traced neuron also takes a side by a link to the top logit of this weight.
MIN_LINK = 0.05


@functools.cache
def fitted_coefficients() -> Mapping[str, float]:
    """The weight of each kind of `pair_evidence`, as ``tools/fit_grouping.py`` wrote it."""
    return dict(json.loads(files(__package__).joinpath("coefficients.json").read_bytes()))


def pair_probabilities(
    graph: AttributionGraph,
    features: Indices,
    coefficients: Mapping[str, float] | None = None,
    similarity: LabelSimilarity = label_similarity,
) -> Floats:
    """For each pair of ``features``, the probability that they share a supernode.

    Args:
        graph: The whole graph.
        features: Node indices, ``(n,)``.
        coefficients: The weight of each kind of `pair_evidence`. By default the shipped ones.
        similarity: Cosines between labels. Another measure needs coefficients fitted with it.

    Returns:
        A symmetric ``(n, n)`` matrix.
    """
    evidence = pair_evidence(graph, features, similarity)
    weights = coefficients or fitted_coefficients()
    log_odds = np.sum([weight * evidence[name] for name, weight in weights.items()], axis=0)
    probabilities: Floats = (1 + np.tanh(log_odds / 2)) / 2
    return probabilities


def pair_evidence(
    graph: AttributionGraph, features: Indices, similarity: LabelSimilarity = label_similarity
) -> dict[str, Floats]:
    """Measures of how alike each pair of ``features`` is. None depends on the weights' scale.

    Args:
        graph: The whole graph.
        features: Node indices, ``(n,)``.
        similarity: Cosines between labels.

    Returns:
        A symmetric ``(n, n)`` matrix under the name of each coefficient.
    """
    identities = graph.derived(feature_identities)
    positions = graph.positions[features]
    words = _numbered(graph.token(node).strip().casefold() or -1 - node for node in features)
    gaps = abs(positions[:, None] - positions)
    depths = graph.layers[features].clip(min=0) / max(graph.layers.max(), 1)
    labels = [graph.labels[node] for node in features]
    labelled = np.array([bool(label) for label in labels], dtype=float)
    return {
        "intercept": np.ones(gaps.shape),
        # A word that is repeated counts as its own neighbour.
        "distance": np.log1p(np.where(words[:, None] == words, gaps.clip(max=1), gaps)),
        "depth": (depths[:, None] + depths) / 2,
        "same_feature": (identities[features, None] == identities[features]).astype(float),
        **graph.derived(_Wiring(tuple(features.tolist()))),
        "both_labelled": np.outer(labelled, labelled),
        "labels": np.outer(labelled, labelled) * similarity(labels),
    }


@dataclass(frozen=True)
class _Wiring:
    """The costly evidence. It is kept with the graph, since a page's slider asks for it again."""

    features: tuple[int, ...]

    def __call__(self, graph: AttributionGraph) -> dict[str, Floats]:
        features, identities = np.array(self.features), graph.derived(feature_identities)
        # One column for each feature of the model, wherever in the prompt it fires.
        pooled = csr_array((np.ones(len(graph)), identities, np.arange(len(graph) + 1)))
        inputs = (graph.weights[features] * graph.is_feature).maximum(0)
        outputs = graph.weights[:, features].T
        return {
            # The root lets weak sources count: most of the mass comes from a feature's own token.
            "origins": _nearness(np.sqrt(origins_among(graph, features))),
            "inputs": _nearness((inputs @ pooled).toarray()),
            "outputs": _nearness((outputs @ pooled).toarray()),
        }


def origins_among(graph: AttributionGraph, features: Indices) -> Floats:
    """Excitatory path mass from each embedding, through ``features`` only: ``(n, embeddings)``."""
    totals = graph.magnitudes[features] @ ~graph.is_error
    scale = 1 / np.where(totals > 0, totals, np.inf)[:, None]
    inputs = graph.weights[features]
    inner, embedded = (
        inputs[:, sources].toarray().clip(min=0) * scale
        for sources in (features, np.flatnonzero(graph.is_embedding))
    )
    mass = np.linalg.solve(np.eye(len(features)) - inner, embedded)
    # Where there is no path, leave an exact zero: cosines would blow rounding noise up.
    return np.where(mass > 1e-12, mass, 0.0)


def feature_identities(graph: AttributionGraph) -> Indices:
    """A number for each node, shared by the firings of one feature at different positions."""
    return _numbered(key or node for node, key in enumerate(graph.keys))


def _numbered(keys: Iterable[Hashable]) -> Indices:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.intp)


def _nearness(profiles: Floats) -> Floats:
    """How near each two rows of ``profiles`` are, by rank: 0 for mutual nearest neighbours.

    Row j is ranked among all rows by its cosine with row i, and the other way round. The result
    is minus the mean log of the two ranks.
    Cosines run high in one graph and low in the next; ranks mean the same in both.
    """
    lengths = np.linalg.norm(profiles, axis=1, keepdims=True)
    directions = profiles / np.where(lengths > 0, lengths, 1)
    # Rounded, so that equal cosines tie whatever the order of summation.
    distances = (1 - directions @ directions.T).round(9)
    np.fill_diagonal(distances, np.inf)
    closer = mean_ranks(distances) - 1
    logs: Floats = np.log1p(closer * min(MAX_RANK / len(profiles), 1))
    return -(logs + logs.T) / 2


def mean_ranks(values: Floats) -> Floats:
    """Ranks along the last axis. SciPy's ``rankdata`` costs more to import than a whole run.

    >>> mean_ranks(np.array([0.5, 0.1, 0.5, 0.9])).tolist()
    [2.5, 1.0, 2.5, 4.0]
    """
    order = np.argsort(values)
    ordered = np.take_along_axis(values, order, axis=-1)
    is_first = np.ones(values.shape, bool)
    is_first[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    firsts = np.flatnonzero(is_first)
    ties = np.diff(firsts, append=values.size)
    means = np.repeat(firsts % values.shape[-1] + (ties + 1) / 2, ties).reshape(values.shape)
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, order, means, axis=-1)
    return ranks


def opposed(graph: AttributionGraph, features: Indices, min_effect: float = MIN_EFFECT) -> Mask:
    """The pairs of ``features`` of which one raises the top logit and the other lowers it.

    Args:
        graph: The whole graph.
        features: Node indices, ``(n,)``.
        min_effect: The share of the logit's input up to which an effect counts as none. It is 0
            for a total effect that a tracer has measured.

    Returns:
        A symmetric ``(n, n)`` mask. Direct links and total effects are compared separately.
    """
    direct, total, _ = graph.derived(answer_effects)
    is_traced = ~np.isnan(graph.effects[features])
    links = graph.derived(top_logit_links)[features] * is_traced
    pairs = (
        _raising_with_lowering(direct[features], min_effect)
        | _raising_with_lowering(total[features], np.where(is_traced, 0, min_effect))
        | _raising_with_lowering(links, MIN_LINK)
    )
    return pairs | pairs.T


def _raising_with_lowering(effects: Floats, least: Floats | float) -> Mask:
    return np.outer(effects > least, effects < -least)
