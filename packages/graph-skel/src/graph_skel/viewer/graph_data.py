"""A graph's nodes and links as the pages' scripts take them; see ``assets/diagram/nodes.js``."""

import base64
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graph_skel.columns import Indices, Kind, Supernode
from graph_skel.formats.traced import HEAD_INPUTS
from graph_skel.graph import AttributionGraph
from graph_skel.labels.names import name_groups
from graph_skel.neuronpedia.addresses import dashboard_urls
from graph_skel.scoring.impact import Scores
from graph_skel.scoring.roles import token_name
from graph_skel.text import plain_text, shorten
from graph_skel.traces import Route

MAX_SHOWN_LENGTH = 40

_KINDS = {Kind.EMBEDDING: "embedding", Kind.LOGIT: "logit", Kind.ERROR: "error"}


def graph_data(
    graph: AttributionGraph, scores: Scores, listed: Indices, linked: Indices
) -> dict[str, Any]:
    """``graph`` as JSON takes it, in which a node is its place in ``listed``.

    Args:
        graph: With the pins of the skeleton on show.
        scores: Of all its nodes.
        listed: The nodes to describe, in rising order, with the top logit among them.
        linked: Those of them that can be drawn, in rising order. Only their links are sent.
    """
    records = {node: _summary(graph, scores, node) for node in listed.tolist()}
    for node, details in _details(graph, scores, linked).items():
        records[node] |= details
    place = {node: at for at, node in enumerate(listed.tolist())}
    is_linked = set(linked.tolist())
    return {
        "tokens": graph.shown_tokens,
        "nodes": list(records.values()),
        "topLogit": place[graph.top_logit],
        "links": _links(graph, listed, linked),
        "routes": {
            f"{place[source]},{place[target]}": _parts(route)
            for (source, target), route in (graph.trace.routes if graph.trace else {}).items()
            if source in is_linked and target in is_linked
        },
    }


def group_data(groups: tuple[Supernode, ...], listed: Indices) -> list[dict[str, Any]]:
    """``groups``, with each member given by its place in ``listed``."""
    return [
        {"label": label, "members": np.searchsorted(listed, members).tolist()}
        for label, members in groups
    ]


def always_drawable(graph: AttributionGraph) -> Indices:
    """The embeddings and logits, which a diagram may show though they are not pinned."""
    return np.flatnonzero(graph.is_embedding | graph.is_logit)


def _summary(graph: AttributionGraph, scores: Scores, node: int) -> dict[str, Any]:
    """Enough to find a node by."""
    label, node_id = graph.labels[node], graph.ids[node]
    record = {
        "id": graph.pin_ids[node],
        "kind": _KINDS.get(graph.kinds[node], "feature"),
        "label": label,
        "name": shorten(plain_text(label) or plain_text(node_id) or "?", MAX_SHOWN_LENGTH),
        "layer": int(graph.layers[node]),
        "position": int(graph.positions[node]),
        "score": _short(scores.total[node]),
    }
    return record if node_id == record["id"] else record | {"otherId": node_id}


def _details(graph: AttributionGraph, scores: Scores, nodes: Indices) -> dict[int, dict[str, Any]]:
    """What it takes to draw, check and pin each of ``nodes``."""
    # Naming by role follows paths between features, which is affordable only for the pinned ones.
    named = np.union1d(graph.pins, always_drawable(graph))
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


def _parts(route: Route) -> dict[str, float]:
    """A link's parts by name: ``query``, ``key`` and ``value``, or ``head 9.6``."""
    parts = dict(zip(HEAD_INPUTS, route.inputs, strict=False))
    parts |= {f"head {layer}.{head}": part for layer, head, part in route.heads}
    return {name: part for name, part in parts.items() if part}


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
