"""TopImpactScorer: a node's score is a prior times a weighted sum of seven sub-scores."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import xlogy

from graph_skel.columns import Floats, Indices, Kind, Mask
from graph_skel.graph import AttributionGraph, GraphLike, as_graph
from graph_skel.scoring.paths import Flow, Paths, signed_shares, with_values

LabelSimilarity: TypeAlias = Callable[[Sequence[str]], NDArray[np.floating[Any]]]

KIND_PRIORS = {
    Kind.LOGIT: 1.0,
    Kind.FEATURE: 1.0,
    Kind.HEAD: 1.0,
    Kind.UNEXPLORED: 0.7,
    Kind.OTHER: 0.6,
    Kind.EMBEDDING: 0.5,
    Kind.ERROR: 0.05,
}
EMPTY_LABEL_PRIOR = 0.6
TEMPLATE_PRIOR = 0.3
PUNCTUATION_PRIOR = 0.6

# The top logit has rivals if its probability is under CONFIDENT, or the next reaches CONTESTED.
CONFIDENT, CONTESTED = 0.85, 0.10
MAX_ALTERNATIVES, MIN_ALTERNATIVE, ALTERNATIVES_WEIGHT = 3, 0.05, 0.5

CLUSTER_COSINE = 0.85
# Comparing labels is quadratic. Those of less important nodes cluster only with their equals.
MAX_COMPARED_LABELS = 1024

_TEMPLATE = re.compile(r"\b(assistant|system|helpful)\b", re.IGNORECASE)


@dataclass(frozen=True)
class VNSWeights:
    """The weight of each sub-score."""

    importance: float = 1.0
    competition: float = 0.7
    suppress_alt: float = 0.5
    gateway: float = 0.2
    dominator: float = 0.2
    suppress_top: float = 0.1
    group_boost: float = 0.05


class Sinks(NamedTuple):
    """The logits that scores are measured against, the top one first, and their weights."""

    nodes: Indices
    weights: Floats


@dataclass(frozen=True, eq=False)
class Scores:
    """Arrays over all nodes of a graph: ``total = prior * sum(weight * part)``."""

    total: Floats
    prior: Floats
    parts: Mapping[str, Floats]
    """By the names of `VNSWeights`' fields, before weighting."""
    scorer: "TopImpactScorer"
    sinks: Sinks

    @cached_property
    def ranking(self) -> Indices:
        """All nodes, best first."""
        return np.argsort(-self.total, kind="stable")

    def explain(self, node: int) -> dict[str, float]:
        """What each sub-score adds to the node's total, largest first."""
        terms = {
            name: float(self.prior[node] * weight * self.parts[name][node])
            for name, weight in vars(self.scorer.weights).items()
        }
        return dict(sorted(terms.items(), key=lambda term: -term[1]))


@dataclass(frozen=True)
class TopImpactScorer:
    """Scores nodes by their signed path mass to the likeliest logits."""

    weights: VNSWeights = VNSWeights()
    min_importance_for_selection: float = 0.035
    max_nodes: int = 70
    label_similarity: LabelSimilarity | None = None
    """Cosines between labels, for ``group_boost``. Without it, only equal labels cluster."""

    def score(self, graph: GraphLike) -> Scores:
        """The score of every node of ``graph``: a graph, a skeleton, a path or parsed JSON."""
        graph = as_graph(graph)
        sinks = choose_sinks(graph)
        ends = np.zeros((len(graph), len(sinks.nodes)))
        ends[sinks.nodes, np.arange(len(sinks.nodes))] = 1
        paths = graph.derived(Flow).paths
        # With D+ and D- the mass of paths with an even and an odd number of negative links:
        mass = paths.backward(ends)  # D+ + D-
        net = Paths(signed_shares(graph), graph.waves).backward(ends)  # D+ - D-
        odd = np.maximum(mass - net, 0) / 2
        importance = mass @ sinks.weights
        parts = {
            "importance": importance,
            "competition": np.abs(net[:, :1] - net[:, 1:]) @ sinks.weights[1:],
            "suppress_alt": odd[:, 1:] @ sinks.weights[1:],
            "gateway": _gateway(graph.shares, mass) @ sinks.weights,
            "dominator": _dominators(graph, paths.forward(graph.is_embedding) > 0, mass > 0),
            "suppress_top": odd[:, 0],
            "group_boost": _group_boost(graph, importance, self.label_similarity),
        }
        prior = np.array([_prior(graph, node) for node in range(len(graph))])
        total = prior * sum(weight * parts[name] for name, weight in vars(self.weights).items())
        return Scores(total, prior, parts, self, sinks)


def choose_sinks(graph: AttributionGraph) -> Sinks:
    """The top logit with weight 1 and, if it is in doubt, its rivals, weighing 0.5 together."""
    logits = np.flatnonzero(graph.is_logit)
    logits = logits[np.argsort(-graph.probabilities[logits], kind="stable")]
    top, rivals = np.split(graph.probabilities[logits[: 1 + MAX_ALTERNATIVES]], [1])
    in_doubt = top[0] < CONFIDENT or (rivals >= CONTESTED).any()
    rivals = rivals[(rivals >= MIN_ALTERNATIVE) & in_doubt]
    return Sinks(logits[: 1 + len(rivals)], np.r_[1.0, ALTERNATIVES_WEIGHT * rivals / rivals.sum()])


def _gateway(shares: csr_array, mass: Floats) -> Floats:
    """1 - entropy(outgoing flow) / log(out-degree), for each node and sink; 0 without flow."""
    degree = np.bincount(shares.indices[shares.data > 0], minlength=len(mass))[:, None]
    outflow = shares.T @ mass
    # A link's flow is f = share * mass[target], so the sum of f log f splits in two products.
    share_log_share = with_values(shares, xlogy(shares.data, shares.data))
    f_log_f = share_log_share.T @ mass + shares.T @ xlogy(mass, mass)
    scale = np.where(outflow > 0, outflow, 1)
    entropy = np.log(scale) - f_log_f / scale
    evenness = np.where(degree > 1, entropy / np.log(np.maximum(degree, 2)), 0)
    return np.where(outflow > 0, np.clip(1 - evenness, 0, 1), 0)


def _dominators(graph: AttributionGraph, reached: Mask, reaches_sink: Mask) -> Floats:
    """1 for a node on every path from the embeddings to some sink.

    Put the nodes of those paths in topological order. A node is on all of them exactly if no
    link leads from before it to after it.
    """
    shares, size = graph.shares, len(graph)
    order = np.concatenate(graph.waves)
    rank = np.argsort(order).astype(np.int32)
    # Whatever feeds a node on a path to a sink leads there too, so one pass serves all sinks.
    source_ranks = np.where(reached, rank, size)[shares.indices]
    source_ranks[shares.data == 0] = size
    earliest_input = np.full(size, size)
    fed = np.diff(shares.indptr) > 0
    earliest_input[fed] = np.minimum.reduceat(source_ranks, shares.indptr[:-1][fed])
    earliest_input[graph.is_embedding] = -1
    dominator = np.zeros(size)
    for on_path in (reaches_sink & reached[:, None]).T:
        nodes = order[on_path[order]]
        later_inputs = np.minimum.accumulate(np.r_[earliest_input[nodes], size][::-1])[::-1][1:]
        dominator[nodes[later_inputs >= rank[nodes]]] = 1
    return dominator


def _group_boost(
    graph: AttributionGraph, importance: Floats, similarity: LabelSimilarity | None
) -> Floats:
    """The importance of each node's label cluster over the root of the cluster's size."""
    first_with: dict[str, int] = {}
    cluster = np.arange(len(graph))
    ranked = np.argsort(-importance, kind="stable")
    for node in ranked[graph.is_feature[ranked]].tolist():
        if label := graph.labels[node]:
            cluster[node] = first_with.setdefault(label.casefold(), node)
    firsts = list(first_with.values())[:MAX_COMPARED_LABELS]
    if similarity is not None and len(firsts) > 1:
        labels = [graph.labels[node] for node in firsts]
        _, component = connected_components(csr_array(similarity(labels) >= CLUSTER_COSINE))
        merged = np.arange(len(graph))
        merged[firsts] = len(graph) + component
        cluster = merged[cluster]
    boost: Floats = np.bincount(cluster, importance)[cluster] / np.sqrt(
        np.bincount(cluster)[cluster]
    )
    return boost


def _prior(graph: AttributionGraph, node: int) -> float:
    kind, label = Kind(graph.kinds[node]), graph.labels[node]
    prior = KIND_PRIORS[kind]
    if not label:
        prior *= EMPTY_LABEL_PRIOR
    elif _TEMPLATE.search(label):
        prior *= TEMPLATE_PRIOR
    if kind == Kind.EMBEDDING:
        token = graph.token(node)
        if token and not any(map(str.isalnum, token)):
            prior *= PUNCTUATION_PRIOR
    return prior
