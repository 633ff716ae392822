"""The ``nodes`` array, in all its dialects, as the columns of a `GraphData`."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from graph_skel.columns import (
    EMBEDDING_LAYER,
    Evidence,
    FeatureKey,
    GraphData,
    Kind,
    firing_examples,
    quoted_token,
)
from graph_skel.errors import GraphFormatError
from graph_skel.formats.numbering import HAIKU_SCAN, feature_key, index_in_layer

MAX_NODES = 100_000

_KINDS = {
    "embedding": Kind.EMBEDDING,
    "logit": Kind.LOGIT,
    "unexplored node": Kind.UNEXPLORED,
    "lorsa": Kind.FEATURE,
    "mlp_neuron": Kind.FEATURE,
    "attention_head": Kind.HEAD,
}
_GROUP_PREFIX = re.compile(r"^\s*(?:\[[^\]]*\](?:\s+|$))+")
_PRINTED_PROBABILITY = re.compile(r"\s*\(p=(\d+\.?\d*(?:e-\d+)?)\)")
_NO_EVIDENCE = Evidence()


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
    # The built-in tracer's fields. Another program may use these names for anything.
    head: Any = None
    effect: Any = None
    promotes: Any = None
    suppresses: Any = None
    fires_on: Any = None
    attention: Any = None


def decode_nodes(
    raw: memoryview, metadata: Mapping[str, Any], tokens: Sequence[str]
) -> dict[str, Any]:
    """The node table in the JSON array ``raw``, by the names of `GraphData`'s fields."""
    if (count := len(msgspec.json.decode(raw, type=list[msgspec.Raw]))) > MAX_NODES:
        raise GraphFormatError(f"{count:,} nodes; the limit is {MAX_NODES:,}")
    nodes = msgspec.json.decode(raw, type=list[_Node], strict=False)
    kinds = np.array([_kind(node.feature_type) for node in nodes], np.int8)
    is_logit = kinds == Kind.LOGIT
    if not is_logit.any():
        raise GraphFormatError(
            'no node has "feature_type": "logit", so there is nothing to explain'
        )
    ids = tuple(str(node.node_id) for node in nodes)
    js_ids = tuple(node.js_id or str(node.node_id) for node in nodes)
    layers = np.array([_number(node.layer) for node in nodes], np.intp)
    layers[is_logit & (layers < 0)] = layers.max() + 1
    layers[kinds == Kind.EMBEDDING] = EMBEDDING_LAYER
    stated = np.full(len(nodes), np.nan)
    stated[is_logit] = [_probability(nodes[logit]) for logit in np.flatnonzero(is_logit)]
    weights = np.nan_to_num(stated)
    rows = list(zip(nodes, kinds.tolist(), strict=True))
    indices = [_index(node, kind, metadata) for node, kind in rows]
    return {
        "ids": ids,
        "pin_ids": js_ids if metadata.get("scan") == HAIKU_SCAN else ids,
        "kinds": kinds,
        "feature_types": tuple(node.feature_type for node in nodes),
        "layers": layers,
        "positions": np.array([_number(node.ctx_idx or 0) for node in nodes], np.intp),
        "features": np.array([_feature_number(node) for node in nodes], np.int64),
        "indices": np.array(indices, np.int64),
        "keys": tuple(
            _key(*row, index, metadata) for row, index in zip(rows, indices, strict=True)
        ),
        "labels": tuple(map(_bare_label, nodes)),
        "outputs": tuple(_output(node) if kind == Kind.LOGIT else "" for node, kind in rows),
        "probabilities": weights if weights.any() else is_logit / is_logit.sum(),
        "stated_probabilities": stated,
        "activations": np.array([node.activation for node in nodes], np.float64),
        "effects": np.array([_if_shaped(node.effect, float, None) for node in nodes], np.float64),
        "evidence": tuple(_evidence(node, tokens) for node in nodes),
    }


def node_fields(graph: GraphData, node: int) -> dict[str, Any]:
    """What the graph's columns say of ``node``, as the fields of its record."""
    evidence = graph.evidence[node]
    numbers = {
        "token_prob": graph.stated_probabilities[node],
        "activation": graph.activations[node],
        "effect": graph.effects[node],
    }
    lists = {name: getattr(evidence, name) for name in ("promotes", "suppresses", "attention")}
    return {
        "node_id": graph.ids[node],
        "feature": int(graph.features[node]),
        "layer": "E" if graph.is_embedding[node] else str(graph.layers[node]),
        "ctx_idx": int(graph.positions[node]),
        "feature_type": graph.feature_types[node],
        "jsNodeId": graph.pin_ids[node],
        "clerp": graph.labels[node],
        **({"head": int(graph.indices[node])} if graph.is_head[node] else {}),
        **{name: float(number) for name, number in numbers.items() if math.isfinite(number)},
        **{name: values for name, values in lists.items() if values},
    }


def patched(record: msgspec.Raw, old: Mapping[str, Any], new: Mapping[str, Any]) -> msgspec.Raw:
    """A node's ``record``, with the fields that differ between ``old`` and ``new`` changed."""
    changed = {key: new.get(key) for key in {**old, **new} if new.get(key) != old.get(key)}
    fields = msgspec.json.decode(record, type=dict[str, msgspec.Raw])
    if "clerp" in changed:
        label, node = changed.pop("clerp"), msgspec.json.decode(record, type=_Node, strict=False)
        # A bare "[group name]" reads as no label, but is someone's text.
        if _bare_label(node) or not _label(node).strip():
            changed["label" if "label" in fields and "clerp" not in fields else "clerp"] = label
    return msgspec.Raw(msgspec.json.encode({**fields, **changed})) if changed else record


def _kind(feature_type: str) -> Kind:
    word = feature_type.strip().lower()
    if "error" in word:
        return Kind.ERROR
    return Kind.FEATURE if "transcoder" in word else _KINDS.get(word, Kind.OTHER)


def _index(node: _Node, kind: int, metadata: Mapping[str, Any]) -> int:
    if kind == Kind.HEAD:
        return _number(node.head)
    if kind not in (Kind.FEATURE, Kind.UNEXPLORED):
        return -1
    return index_in_layer(_number(node.feature), _number(node.layer), str(node.node_id), metadata)


def _key(node: _Node, kind: int, index: int, metadata: Mapping[str, Any]) -> FeatureKey | None:
    if kind in (Kind.EMBEDDING, Kind.LOGIT, Kind.ERROR):
        return None
    layer, packed = _number(node.layer), _number(node.feature)
    return feature_key(node.feature_type, layer, index, packed, metadata.get("scan"))


def _label(node: _Node) -> str:
    return node.clerp if node.clerp and node.clerp.strip() else node.label or ""


def _bare_label(node: _Node) -> str:
    return _GROUP_PREFIX.sub("", _label(node)).strip()


def _output(logit: _Node) -> str:
    token = quoted_token(label := _bare_label(logit))
    return _PRINTED_PROBABILITY.sub("", label) if token is None else token


def _number(value: object) -> int:
    """A count that fits 64 bits, or -1."""
    text = str(value).strip()
    return int(text) if text.isdecimal() and len(text) <= 18 else -1


def _feature_number(node: _Node) -> int:
    negative = isinstance(node.feature, int) and -(10**18) < node.feature < 0
    return int(node.feature or 0) if negative else _number(node.feature)


def _probability(logit: _Node) -> float:
    # Some programs leave `token_prob` at 0, and print the probability in the label.
    printed = _PRINTED_PROBABILITY.search(_label(logit))
    probability = logit.token_prob or (float(printed[1]) if printed else logit.token_prob)
    if probability is None:
        return math.nan
    if not 0 <= probability <= 1.001:  # half precision rounds past 1
        raise GraphFormatError(f'logit "{logit.node_id}" has probability {probability}')
    return probability


def _evidence(node: _Node, tokens: Sequence[str]) -> Evidence:
    if not (node.fires_on or node.promotes or node.suppresses or node.attention):
        return _NO_EVIDENCE
    fires_on = _if_shaped(node.fires_on, list[tuple[str, float]])
    return Evidence(
        examples=firing_examples(fires_on, tokens, _number(node.ctx_idx or 0)),
        promotes=_if_shaped(node.promotes, tuple[str, ...]),
        suppresses=_if_shaped(node.suppresses, tuple[str, ...]),
        attention=_if_shaped(node.attention, tuple[float, ...]),
    )


def _if_shaped(value: object, shape: Any, otherwise: Any = ()) -> Any:
    try:
        return otherwise if value is None else msgspec.convert(value, shape)
    except msgspec.ValidationError:
        return otherwise
