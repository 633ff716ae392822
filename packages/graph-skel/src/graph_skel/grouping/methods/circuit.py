"""Grouping by role in the circuit, and by label where there is one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from graph_skel.columns import Floats, Indices
from graph_skel.graph import AttributionGraph
from graph_skel.grouping.method import Group, check_count, groups_from_clusters
from graph_skel.grouping.pairs import fitted_coefficients, opposed, pair_probabilities
from graph_skel.grouping.partition import best_partition
from graph_skel.labels.names import namesakes_but_for_layers
from graph_skel.scoring.impact import LabelSimilarity
from graph_skel.scoring.paths import Flow
from graph_skel.similarity.lexical import label_similarity

# Among a handful of features each is a near neighbour of every other, so a small skeleton is
# grouped together with features that it leaves out. Chosen on the reference graphs.
MIN_CONTEXT = 20


@dataclass(frozen=True)
class CircuitGrouping:
    """Groups features as researchers do, by what they read and drive and where they sit.

    A logistic model gives the probability that two features share a supernode, and the partition is
    the one expected to agree best with it. Embeddings and logits stand alone, and a feature that
    promotes the answer is never grouped with one that suppresses it.
    """

    n_groups_hint: int | None = None
    """How many groups of features to make. By default the method chooses."""
    coefficients: Mapping[str, float] = field(default_factory=fitted_coefficients)
    label_similarity: LabelSimilarity = label_similarity
    """Cosines between labels. Another measure needs `coefficients` fitted with it."""

    def __post_init__(self) -> None:
        check_count("n_groups_hint", self.n_groups_hint, least=1)

    def __call__(self, graph: AttributionGraph, nodes: Indices, scores: Floats, /) -> list[Group]:
        features = np.sort(nodes[graph.is_feature[nodes]])
        if (count := len(features)) < 2:
            return groups_from_clusters(nodes, [])
        context = _with_context(graph, features)
        probabilities, apart = self.probabilities(graph, context), opposed(graph, context)
        if self.n_groups_hint is not None:
            probabilities, apart = probabilities[:count, :count], apart[:count, :count]
        group_of = best_partition(probabilities, self.n_groups_hint, apart)[:count]
        clusters = [features[group_of == k] for k in np.unique(group_of)]
        if self.n_groups_hint is None and graph.placeholders.issuperset(features.tolist()):
            # Most traced neurons sit on the last token, where small differences split one role.
            clusters = _join_namesakes(graph, clusters)
        return groups_from_clusters(nodes, clusters)

    def probabilities(self, graph: AttributionGraph, features: Indices) -> Floats:
        """`pair_probabilities` with this method's coefficients, ``(n, n)``."""
        return pair_probabilities(graph, features, self.coefficients, self.label_similarity)


def build(*, n_groups_hint: int | None = None) -> CircuitGrouping:
    """``--grouping circuit``."""
    return CircuitGrouping(n_groups_hint)


def _with_context(graph: AttributionGraph, features: Indices) -> Indices:
    """``features``, followed by the others with most flow, up to `MIN_CONTEXT` in all."""
    if len(features) >= MIN_CONTEXT:
        return features
    flow = graph.derived(Flow).through(graph.is_feature) * graph.is_feature
    flow[features] = 0
    others = np.argsort(-flow, kind="stable")[: MIN_CONTEXT - len(features)]
    return np.concatenate([features, others[flow[others] > 0]])


def _join_namesakes(graph: AttributionGraph, clusters: list[Indices]) -> list[Indices]:
    """Join the clusters whose names would differ only in their layers, unless they are opposed."""
    joined = []
    for namesakes in namesakes_but_for_layers(graph, clusters):
        whole = np.concatenate(namesakes)
        joined += namesakes if opposed(graph, whole).any() else [whole]
    return joined
