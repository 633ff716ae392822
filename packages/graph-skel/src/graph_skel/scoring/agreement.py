"""How alike two skeletons of one graph are."""

from typing import NamedTuple

from graph_skel.errors import OptionError
from graph_skel.graph import AttributionGraph, GraphLike, as_graph


class Agreement(NamedTuple):
    """Over features only: embeddings, logits and error nodes are not a matter of judgement."""

    shared_features: int
    """Features that both pin."""
    jaccard: float
    """Those, over the features that either pins."""
    ari: float | None
    """Adjusted Rand index of the two groupings of those; None if there are fewer than two."""


def agreement(first: GraphLike, second: GraphLike) -> Agreement:
    """Compare the pins and supernodes of two skeletons of one prompt and model.

    Args:
        first: A skeleton, a graph with pins, a path or parsed JSON.
        second: Another, in any of these forms.

    Returns:
        How far their pinned features overlap, and how alike they are grouped. A pin that is in
        no supernode counts as a group of one.
    """
    from sklearn.metrics import adjusted_rand_score

    first, second = as_graph(first), as_graph(second)
    scans = first.metadata.get("scan"), second.metadata.get("scan")
    if all(scans) and scans[0] != scans[1]:
        raise OptionError(f"{first.name} and {second.name} are graphs of different models")
    if first.tokens and second.tokens and first.tokens != second.tokens:
        raise OptionError(f"{first.name} and {second.name} are graphs of different prompts")
    ours, theirs = _group_of(first), _group_of(second)
    shared = [name for name in ours if name in theirs]
    either = len(ours) + len(theirs) - len(shared)
    ari = None
    if len(shared) > 1:
        ari = float(adjusted_rand_score([ours[n] for n in shared], [theirs[n] for n in shared]))
    return Agreement(len(shared), len(shared) / either if either else 1.0, ari)


def _group_of(graph: AttributionGraph) -> dict[str, int]:
    """For each pinned feature's id, the first node of its group."""
    leader = {node: group.members[0] for group in graph.supernodes for node in group.members}
    return {graph.ids[n]: leader.get(n, n) for n in graph.pins if graph.is_feature[n]}
