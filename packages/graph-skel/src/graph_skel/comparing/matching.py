"""Finding one feature in several graphs."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from graph_skel.columns import FeatureKey, Floats
from graph_skel.errors import OptionError
from graph_skel.formats.provenance import repository_of, source_set_of
from graph_skel.graph import AttributionGraph
from graph_skel.scoring.paths import Flow
from graph_skel.skeleton import Skeleton

# A feature with less than this share of its greatest influence counts as absent from a graph.
# Without a floor, unpruned graphs would share every feature that fires at all.
MIN_INFLUENCE = 0.05

# For each feature, its nodes in each graph that has it, by that graph's number.
Matches: TypeAlias = dict[FeatureKey, dict[int, list[int]]]


def require_one_model(graphs: Sequence[AttributionGraph]) -> None:
    """Raise an `OptionError` if two of ``graphs`` are known to have different features."""
    origins = [(graph, _origin(graph)) for graph in graphs]
    for (first, one), (second, other) in itertools.combinations(origins, 2):
        # The most exact kind of name that both have decides.
        kind = next((kind for kind in one if kind in other), None)
        if kind and one[kind] != other[kind]:
            raise OptionError(
                f"{first.name} and {second.name} have different {kind} ({one[kind]} and "
                f"{other[kind]}), so their features cannot be matched"
            )


def nodes_by_key(graph: AttributionGraph) -> dict[FeatureKey, list[int]]:
    """The nodes of each feature, one for each token where it fires, most influential first."""
    found = defaultdict(list)
    for node in np.argsort(-graph.derived(influence), kind="stable").tolist():
        if key := graph.keys[node]:
            found[key].append(node)
    return dict(found)


def influence(graph: AttributionGraph) -> Floats:
    """Each node's path mass to the logits, as a share of theirs."""
    return graph.derived(Flow).paths.backward(graph.probabilities / graph.probabilities.sum())


def match_features(skeletons: Sequence[Skeleton]) -> Matches:
    """Every feature that some skeleton pins, wherever the whole graphs have it.

    Its nodes in a graph are those pinned there, or else its most influential one. So a feature
    that only just missed one skeleton still counts as shared.
    """
    graphs = [skeleton.graph for skeleton in skeletons]
    matches: Matches = defaultdict(dict)
    for number, skeleton in enumerate(skeletons):
        for node in skeleton.nodes.tolist():
            if key := skeleton.graph.keys[node]:
                matches[key].setdefault(number, []).append(node)
    masses = [graph.derived(influence) for graph in graphs]
    indexes = [graph.derived(nodes_by_key) for graph in graphs]
    for key, places in matches.items():
        best = {number: index[key][0] for number, index in enumerate(indexes) if key in index}
        floor = MIN_INFLUENCE * max(masses[number][node] for number, node in best.items())
        for number, node in best.items():
            if masses[number][node] >= floor:
                places.setdefault(number, [node])
    return {key: dict(sorted(matches[key].items())) for key in sorted(matches)}


def _origin(graph: AttributionGraph) -> dict[str, str]:
    """What the graph says of where its features come from, most exact first."""
    source, repository = source_set_of(graph), repository_of(graph)
    families = {key.family for key in graph.keys if key}
    scan = str(graph.metadata.get("scan") or "")
    names = {
        "traced models": graph.trace and graph.trace.model.split("/")[-1],
        "transcoders on Neuronpedia": source and "/".join(source),
        "transcoders": repository and "/".join(filter(None, repository[:2])),
        # Neurons and transcoder features of one model have nothing in common either.
        "models": scan
        and f"{source.model if source else scan}{'' if 'transcoder' in families else ' neurons'}",
    }
    return {kind: name for kind, name in names.items() if name}
