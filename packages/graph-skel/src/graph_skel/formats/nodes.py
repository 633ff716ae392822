"""The ``nodes`` array, in all its dialects, as the columns of an `AttributionGraph`."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from graph_skel.errors import GraphFormatError
from graph_skel.graph import EMBEDDING_LAYER, AttributionGraph, Kind

MAX_NODES = 100_000
# Graphs of this model are pinned by `jsNodeId`, all others by `node_id`.
HAIKU_SCAN = "jackl-circuits-runs-1-4-sofa-v3_0"

_KINDS = {
    "embedding": Kind.EMBEDDING,
    "logit": Kind.LOGIT,
    "unexplored node": Kind.UNEXPLORED,
    "lorsa": Kind.FEATURE,
    "mlp_neuron": Kind.FEATURE,
}
_GROUP_PREFIX = re.compile(r"^\s*(?:\[[^\]]*\](?:\s+|$))+")
_PRINTED_PROBABILITY = re.compile(r"\(p=(\d+\.?\d*)\)")


class _Node(msgspec.Struct, gc=False):
    node_id: str | int
    feature_type: str
    layer: str | int | None = None
    ctx_idx: int | None = None
    feature: str | int | None = None
    js_id: str | None = msgspec.field(default=None, name="jsNodeId")
    clerp: str | None = None
    label: str | None = None
    token_prob: float | None = None
    activation: float | None = None


def decode_nodes(raw: memoryview, scan: object) -> dict[str, Any]:
    """The node table, by the names of `AttributionGraph`'s fields."""
    if (count := len(msgspec.json.decode(raw, type=list[msgspec.Raw]))) > MAX_NODES:
        raise GraphFormatError(f"{count:,} nodes; the limit is {MAX_NODES:,}")
    nodes = msgspec.json.decode(raw, type=list[_Node], strict=False)
    kinds = np.array([_kind(node.feature_type) for node in nodes], np.int8)
    if Kind.LOGIT not in kinds:
        raise GraphFormatError(
            'no node has "feature_type": "logit", so there is nothing to explain'
        )
    ids = tuple(str(node.node_id) for node in nodes)
    js_ids = tuple(node.js_id or str(node.node_id) for node in nodes)
    layers = np.array([_number(node.layer) for node in nodes], np.intp)
    layers[(kinds == Kind.LOGIT) & (layers < 0)] = layers.max() + 1
    layers[kinds == Kind.EMBEDDING] = EMBEDDING_LAYER
    probabilities = np.array([_probability(node) for node in nodes])
    if not probabilities.any():
        probabilities = (kinds == Kind.LOGIT) / np.sum(kinds == Kind.LOGIT)
    return {
        "ids": ids,
        "pin_ids": js_ids if scan == HAIKU_SCAN else ids,
        "kinds": kinds,
        "feature_types": tuple(node.feature_type for node in nodes),
        "layers": layers,
        "positions": np.array([_number(node.ctx_idx or 0) for node in nodes], np.intp),
        "features": np.array([_number(node.feature) for node in nodes], np.int64),
        "labels": tuple(map(_own_label, nodes)),
        "probabilities": probabilities,
        "activations": np.array([node.activation for node in nodes], np.float64),
    }


def node_records(graph: AttributionGraph, nodes: Iterable[int]) -> list[dict[str, Any]]:
    """These nodes as the file has them, unknown fields included."""
    items = msgspec.json.decode(graph.document["nodes"], type=list[msgspec.Raw])
    return [msgspec.json.decode(items[node]) for node in nodes]


def encode_nodes(raw: memoryview, labels: tuple[str, ...]) -> bytes | memoryview:
    """``raw`` with ``labels`` written where they are new; the rest byte for byte."""
    nodes = msgspec.json.decode(raw, type=list[_Node], strict=False)
    filled = [
        i
        for i, node in enumerate(nodes)
        # A bare "[group name]" reads as no label, but is someone's text.
        if labels[i] != _own_label(node) and (_own_label(node) or not _label(node).strip())
    ]
    if not filled:
        return raw
    items = msgspec.json.decode(raw, type=list[msgspec.Raw])
    for i in filled:
        fields = msgspec.json.decode(items[i], type=dict[str, msgspec.Raw])
        key = "label" if "label" in fields and "clerp" not in fields else "clerp"
        items[i] = msgspec.Raw(msgspec.json.encode({**fields, key: labels[i]}))
    return msgspec.json.encode(items)


def _kind(feature_type: str) -> Kind:
    word = feature_type.strip().lower()
    if "error" in word:
        return Kind.ERROR
    return Kind.FEATURE if "transcoder" in word else _KINDS.get(word, Kind.OTHER)


def _label(node: _Node) -> str:
    return node.clerp if node.clerp and node.clerp.strip() else node.label or ""


def _own_label(node: _Node) -> str:
    return _GROUP_PREFIX.sub("", _label(node)).strip()


def _number(value: str | int | None) -> int:
    """A count that fits 64 bits, or -1."""
    text = str(value).strip()
    return int(text) if text.isdecimal() and len(text) <= 18 else -1


def _probability(node: _Node) -> float:
    if _kind(node.feature_type) != Kind.LOGIT:
        return 0.0
    printed = _PRINTED_PROBABILITY.search(_label(node))
    probability = node.token_prob or (float(printed[1]) if printed else 0.0)
    if not 0 <= probability <= 1.001:  # half precision rounds past 1
        raise GraphFormatError(f'logit "{node.node_id}" has probability {probability}')
    return probability
