"""What the page's scripts are told. There, a node is its place among the nodes that are shown."""

import base64
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from graph_skel.errors import OptionError
from graph_skel.formats.pins import query_params
from graph_skel.formats.writer import around_params
from graph_skel.graph import MAX_PINS, AttributionGraph, Indices, Kind
from graph_skel.labels.names import name_groups
from graph_skel.scoring.roles import token_name
from graph_skel.skeleton import Skeleton

# A larger file stays out of its page, which then offers the qParams alone.
MAX_EMBEDDED_BYTES = 32_000_000
# Half as many again as Neuronpedia lets a user pin. Far more, ungrouped, would stall the layout.
MAX_DRAWN_NODES = 300

_KINDS = {Kind.EMBEDDING: "embedding", Kind.LOGIT: "logit", Kind.ERROR: "error"}


def page_data(
    skeleton: Skeleton, sizes: Sequence[Skeleton], effects: Mapping[str, tuple[float, float]]
) -> dict[str, Any]:
    """The scripts' ``DATA``."""
    graph = skeleton.graph
    if not 0 < len(skeleton.nodes) <= MAX_DRAWN_NODES:
        raise OptionError(
            f"{len(skeleton.nodes):,} nodes are pinned; the page draws 1 to {MAX_DRAWN_NODES:,}"
        )
    if any(other.graph.ids != graph.ids for other in sizes):
        raise OptionError(f"sizes must be skeletons of the same graph, {graph.name}")
    by_size = {each.figures.features: each for each in [*sizes, skeleton]}
    skeletons = [by_size[size] for size in sorted(by_size)]
    pins = np.concatenate([each.nodes for each in skeletons])
    shown = np.union1d(pins, np.r_[np.flatnonzero(graph.is_embedding), graph.top_logit])
    return {
        "name": graph.name.removesuffix("_skeleton"),
        "tokens": graph.tokens,
        "graphSize": len(graph),
        "hasErrors": bool(graph.is_error.any()),
        "nodes": _nodes(skeleton, shown),
        "topLogit": int(np.searchsorted(shown, graph.top_logit)),
        "links": _links(graph, shown),
        "sizes": [_size(each, shown) for each in skeletons],
        "start": skeletons.index(skeleton),
        "effects": _effects(skeleton, shown, effects),
        "maxPins": MAX_PINS,
        "params": [
            (key, msgspec.json.encode(value).decode())
            for key, value in query_params(graph, [], []).items()
        ],
        "file": _packed_file(graph),
    }


def _nodes(skeleton: Skeleton, shown: Indices) -> list[dict[str, Any]]:
    graph, scores = skeleton.graph, skeleton.scores
    names = name_groups(graph, shown[:, None].tolist())
    inputs = graph.magnitudes[shown].sum(axis=1)
    records = []
    for node, name, total in zip(shown.tolist(), names, inputs.tolist(), strict=True):
        details = {"activation": float(graph.activations[node]), **scores.explain(node)}
        record = {
            "id": graph.pin_ids[node],
            "kind": _KINDS.get(graph.kinds[node], "feature"),
            "label": graph.labels[node],
            "name": name,
            "layer": int(graph.layers[node]),
            "position": int(graph.positions[node]),
            "probability": float(graph.probabilities[node]),
            "inputs": total,
            "score": float(scores.total[node]),
            "importance": float(scores.parts["importance"][node]),
            "details": {key: x for key, x in details.items() if x and math.isfinite(x)},
        }
        if graph.is_logit[node]:
            record["output"] = token_name(graph, node).removeprefix("“").removesuffix("”")
        records.append(record)
    return records


def _links(graph: AttributionGraph, shown: Indices) -> list[tuple[int, int, float]]:
    links = graph.weights[shown][:, shown].tocoo()
    return list(zip(links.col.tolist(), links.row.tolist(), links.data.tolist(), strict=True))


def _size(skeleton: Skeleton, shown: Indices) -> dict[str, Any]:
    return {
        "groups": [
            {"label": label, "members": np.searchsorted(shown, members).tolist()}
            for label, members in skeleton.groups
        ],
        "features": skeleton.figures.features,
        "flow": skeleton.figures.flow,
        "errorShare": skeleton.figures.error_share,
        "lostTokens": [
            (token_name(skeleton.graph, node), share)
            for node, share in skeleton.figures.lost_tokens.items()
        ],
    }


def _effects(
    skeleton: Skeleton, shown: Indices, effects: Mapping[str, tuple[float, float]]
) -> dict[str, dict[str, float]]:
    """Keyed by members, so that an effect survives a renaming, and no other edit."""
    members_of = dict(skeleton.groups)
    keyed = {}
    for label, (predicted, measured) in effects.items():
        if label not in members_of:
            raise OptionError(f"there is an effect for {label!r}, but no such supernode")
        key = ",".join(map(str, np.searchsorted(shown, sorted(members_of[label]))))
        keyed[key] = {"predicted": float(predicted), "measured": float(measured)}
    return keyed


def _packed_file(graph: AttributionGraph) -> list[str] | None:
    """The file's bytes before and after the value of ``qParams``, deflated, in base 64."""
    if not 0 < sum(map(len, graph.document.values())) <= MAX_EMBEDDED_BYTES:
        return None
    return [
        base64.b64encode(zlib.compress(b"".join(pieces), level=1)).decode()
        for pieces in around_params(graph)
    ]
