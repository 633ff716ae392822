"""A graph's nodes and links as the pages' scripts take them; see ``assets/diagram/nodes.js``."""

import base64
import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graph_skel.errors import GraphSkelError, check_type
from graph_skel.evidence.records import FeatureStore, gather_evidence
from graph_skel.formats.traced import read_routes
from graph_skel.graph import AttributionGraph, Indices, Kind, Supernode
from graph_skel.labels.names import name_groups
from graph_skel.neuronpedia.addresses import dashboard_urls
from graph_skel.scoring.roles import token_name
from graph_skel.skeleton import Skeleton
from graph_skel.text import plain_text, shorten

logger = logging.getLogger(__name__)

MAX_SHOWN_LENGTH = 40

_KINDS = {Kind.EMBEDDING: "embedding", Kind.LOGIT: "logit", Kind.ERROR: "error"}


def graph_data(skeleton: Skeleton, listed: Indices, linked: Indices) -> dict[str, Any]:
    """The graph of ``skeleton``, in which a node is its place in ``listed``.

    Args:
        skeleton: Gives the graph and the nodes' scores.
        listed: The nodes to describe, in rising order, with the top logit among them.
        linked: Those of them that can be drawn, in rising order. Only their links are sent.
    """
    graph = skeleton.graph
    records = {node: _summary(skeleton, node) for node in listed.tolist()}
    for node, details in _details(skeleton, linked).items():
        records[node] |= details
    place = {node: at for at, node in enumerate(listed.tolist())}
    is_linked = set(linked.tolist())
    return {
        "tokens": graph.tokens,
        "nodes": list(records.values()),
        "topLogit": place[graph.top_logit],
        "links": _links(graph, listed, linked),
        "routes": {
            f"{place[source]},{place[target]}": routes
            for (source, target), routes in read_routes(graph).items()
            if source in is_linked and target in is_linked
        },
    }


def group_data(groups: tuple[Supernode, ...], listed: Indices) -> list[dict[str, Any]]:
    """``groups``, with each member given by its place in ``listed``."""
    return [
        {"label": label, "members": np.searchsorted(listed, members).tolist()}
        for label, members in groups
    ]


def with_evidence(skeleton: Skeleton, nodes: Iterable[int], store: FeatureStore | None) -> Skeleton:
    """``skeleton``, with what ``store`` has on ``nodes``. A failure is only a warning."""
    check_type("feature_store", store, FeatureStore | None, "from open_store")
    if not store:
        return skeleton
    graph = skeleton.graph
    try:
        found = gather_evidence(graph, [node for node in nodes if not graph.evidence[node]], store)
    except GraphSkelError as error:
        logger.warning("the page has no evidence from --features: %s", error)
        return skeleton
    return replace(skeleton, graph=graph.with_evidence(found))


def always_drawable(graph: AttributionGraph) -> Indices:
    """The embeddings and logits, which a diagram may show though they are not pinned."""
    return np.flatnonzero(graph.is_embedding | graph.is_logit)


def _summary(skeleton: Skeleton, node: int) -> dict[str, Any]:
    """Enough to find a node by."""
    graph = skeleton.graph
    label, node_id = graph.labels[node], graph.ids[node]
    record = {
        "id": graph.pin_ids[node],
        "kind": _KINDS.get(graph.kinds[node], "feature"),
        "label": label,
        "name": shorten(plain_text(label) or plain_text(node_id) or "?", MAX_SHOWN_LENGTH),
        "layer": int(graph.layers[node]),
        "position": int(graph.positions[node]),
        "score": _short(skeleton.scores.total[node]),
    }
    return record if node_id == record["id"] else record | {"otherId": node_id}


def _details(skeleton: Skeleton, nodes: Indices) -> dict[int, dict[str, Any]]:
    """What it takes to draw, check and pin each of ``nodes``."""
    graph, scores = skeleton.graph, skeleton.scores
    # Naming by role follows paths between features, which is affordable only for the pinned ones.
    named = np.union1d(skeleton.nodes, always_drawable(graph))
    names = dict(zip(named.tolist(), name_groups(graph, named[:, None].tolist()), strict=True))
    dashboards = dashboard_urls(graph, nodes.tolist())
    inputs, fed = (graph.magnitudes @ mask for mask in (np.ones(len(graph)), ~graph.is_error))
    found = {}
    for node in nodes.tolist():
        numbers = {
            "activation": float(graph.activations[node]),
            "effect": float(graph.effects[node]),
            "probability": float(graph.stated_probabilities[node]),
        }
        optional = {
            **vars(graph.evidence[node]),
            "name": names.get(node),
            "dashboard": dashboards.get(node),
            "parts": {part: _short(x) for part, x in scores.explain(node).items() if x},
        }
        found[node] = {
            "inputs": float(inputs[node]),
            "fed": float(fed[node]),  # the inputs that are not from error nodes
            "weight": float(graph.probabilities[node]),
            "importance": _short(scores.parts["importance"][node]),
            **{name: number for name, number in numbers.items() if math.isfinite(number)},
            **{name: value for name, value in optional.items() if value},
        }
        if graph.is_logit[node]:
            found[node]["output"] = token_name(graph, node).removeprefix("“").removesuffix("”")
        if graph.heads[node] >= 0:
            found[node]["head"] = int(graph.heads[node])
    return found


def _links(graph: AttributionGraph, listed: Indices, linked: Indices) -> dict[str, str]:
    """Compressed sparse rows over ``listed``, each weight as a share of its target's inputs."""
    weights, magnitudes = (links[linked][:, linked] for links in (graph.weights, graph.magnitudes))
    places, counts = np.searchsorted(listed, linked), np.diff(weights.indptr)
    starts = np.zeros(len(listed) + 1)
    starts[places + 1] = counts
    inputs = graph.magnitudes.sum(axis=1)[linked]
    scale = np.repeat(np.where(inputs > 0, inputs, 1), counts)
    cancels = not np.array_equal(abs(weights.data), magnitudes.data)
    return {
        "starts": _packed(starts.cumsum(), "<i4"),
        "sources": _packed(places[weights.indices], "<i4"),
        "weights": _packed(weights.data / scale, "<f4"),
        "magnitudes": _packed(magnitudes.data / scale, "<f4") if cancels else "",
    }


def _packed(values: NDArray[Any], dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def _short(value: float) -> float:
    return float(f"{value:.5g}")
