"""Grouping by role in the circuit, and by label where there is one."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files

import numpy as np

from graph_skel.errors import OptionError
from graph_skel.graph import AttributionGraph, Floats, Indices
from graph_skel.grouping.method import Group, groups_from_clusters
from graph_skel.grouping.pairs import pair_evidence
from graph_skel.grouping.partition import best_partition
from graph_skel.labels.lexical import label_similarity
from graph_skel.labels.names import join_namesakes
from graph_skel.labels.traced_names import opposes_answer
from graph_skel.scoring.impact import LabelSimilarity
from graph_skel.scoring.paths import Flow

# Among a handful of features each is a near neighbour of every other, so a small skeleton is
# grouped in the company of features that it leaves out. Chosen on the reference graphs.
MIN_COMPANY = 20


@functools.cache
def fitted_coefficients() -> Mapping[str, float]:
    """The weight of each kind of `pair_evidence`, as ``tools/fit_grouping.py`` wrote it."""
    return dict(json.loads(files(__package__).joinpath("coefficients.json").read_bytes()))


@dataclass(frozen=True)
class CircuitGrouping:
    """Groups features as researchers do, by what they read and drive and where they sit.

    A logistic model gives the chance that two features share a supernode, and the partition is
    the one expected to agree best with it. Embeddings and logits stand alone.
    """

    n_groups_hint: int | None = None
    """How many groups of features to make. By default the method chooses."""
    coefficients: Mapping[str, float] = field(default_factory=fitted_coefficients)
    label_similarity: LabelSimilarity = label_similarity
    """Cosines between labels. Another measure needs `coefficients` fitted with it."""

    def __post_init__(self) -> None:
        if self.n_groups_hint is not None and self.n_groups_hint < 1:
            raise OptionError(f"n_groups_hint is {self.n_groups_hint}; expected 1 or more")

    def __call__(self, graph: AttributionGraph, nodes: Indices, scores: Floats, /) -> list[Group]:
        features = np.sort(nodes[graph.is_feature[nodes]])
        if len(features) < 2:
            return groups_from_clusters(nodes, [])
        count = len(features)
        company = _with_company(graph, features)
        # Among neurons that raise the top logit, one that lowers it would go unseen.
        opposes = opposes_answer(graph, company)
        chances = self.probabilities(graph, company) * (opposes[:, None] == opposes)
        if self.n_groups_hint is None:
            group_of = best_partition(chances)[:count]
        else:
            group_of = best_partition(chances[:count, :count], self.n_groups_hint)
        clusters = [features[group_of == k] for k in np.unique(group_of)]
        if self.n_groups_hint is None and graph.stand_ins.issuperset(features.tolist()):
            # Most traced neurons sit on the last token, where small differences split one role.
            clusters = join_namesakes(graph, clusters)
        return groups_from_clusters(nodes, clusters)

    def probabilities(self, graph: AttributionGraph, features: Indices) -> Floats:
        """For each pair of ``features``, the chance that a researcher would group them."""
        evidence = pair_evidence(graph, features, self.label_similarity)
        log_odds = np.sum([w * evidence[name] for name, w in self.coefficients.items()], axis=0)
        chances: Floats = (1 + np.tanh(log_odds / 2)) / 2
        return chances


def _with_company(graph: AttributionGraph, features: Indices) -> Indices:
    """``features``, then those others with most flow that it takes to make `MIN_COMPANY`."""
    if len(features) >= MIN_COMPANY:
        return features
    flow = graph.derived(Flow).through(graph.is_feature) * graph.is_feature
    flow[features] = 0
    others = np.argsort(-flow, kind="stable")[: MIN_COMPANY - len(features)]
    return np.concatenate([features, others[flow[others] > 0]])
