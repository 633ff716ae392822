"""The JSON of a graph traced over MLP neurons, and the record that lets it be traced again."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import msgspec
import numpy as np

from graph_skel.errors import GraphFormatError
from graph_skel.formats.markup import without_markup
from graph_skel.formats.numbering import pair, unpair
from graph_skel.formats.stand_ins import StandIn, read_stand_in
from graph_skel.graph import AttributionGraph, Indices

RECORD_KEY = "neuron_trace"
VERSION = 1
NEURON_TYPE = "mlp_neuron"
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")

Node = dict[str, Any]


@dataclass(frozen=True)
class TraceRecord:
    """The model and the exact tokens of a trace, kept in ``metadata.neuron_trace``."""

    model: str
    token_ids: tuple[int, ...]
    version: int = VERSION


class Measured(msgspec.Struct):
    """What a traced file holds of a neuron besides its label."""

    effect: float = 0.0
    promotes: list[str] = []
    fires_on: list[tuple[str, float]] = []


class Evidence(NamedTuple):
    """What a neuron does at one position, in tokens, strongest first."""

    label: StandIn
    promotes: list[str]
    suppresses: list[str]
    fires_on: list[tuple[str, float]]


def neuron_node(
    layer: int, position: int, index: int, activation: float, effect: float, evidence: Evidence
) -> Node:
    """``effect`` is the neuron's share of the top logit, along all paths."""
    return _node(NEURON_TYPE, layer, index, position, str(evidence.label)) | {
        "feature": pair(layer, index),
        "jsNodeId": f"{layer}_{index}-0",
        "activation": _short(activation),
        "effect": _short(effect),
        "promotes": evidence.promotes,
        "suppresses": evidence.suppresses,
        "fires_on": [(token, _short(value, 3)) for token, value in evidence.fires_on],
    }


def error_node(layer: int, position: int, token: str) -> Node:
    label = f'Err: mlp "{token}"'
    return _node("mlp reconstruction error", layer, "err", position, label) | {"feature": -1}


def embedding_node(position: int, token_id: int, token: str) -> Node:
    return _node("embedding", "E", token_id, position, f'Emb: "{token}"') | {"feature": position}


def logit_node(
    depth: int, position: int, token_id: int, token: str, probability: float, *, is_top: bool
) -> Node:
    label = f'Output "{token}" (p={probability:.3f})'
    return _node("logit", depth + 1, token_id, position, label) | {
        "jsNodeId": f"L_{token_id}-{position}",
        "token_prob": _short(probability),
        "is_target_logit": is_top,
    }


def _node(kind: str, layer: int | str, feature: int | str, position: int, label: str) -> Node:
    return {
        "node_id": f"{layer}_{feature}_{position}",
        "feature": feature,
        "layer": str(layer),
        "ctx_idx": position,
        "feature_type": kind,
        "jsNodeId": f"{layer}_{feature}-{position}",
        "clerp": without_markup(label),
    }


def _short(value: float, digits: int = 5) -> float:
    return float(f"{value:.{digits}g}")


def encode_trace(
    *,
    slug: str,
    prompt: str,
    tokens: Sequence[str],
    record: TraceRecord,
    settings: Mapping[str, Mapping[str, float]],
    nodes: Sequence[Node],
    influence: Sequence[float | None],
    links: Iterable[tuple[str, str, float]],
) -> bytes:
    """The file. A link is (source, target, weight), and ``settings`` joins the metadata."""
    model = _last_part(record.model)
    return msgspec.json.encode(
        {
            "metadata": {
                "slug": slug,
                # Neuronpedia reads this as its own id of the model.
                "scan": "gpt2-small" if model == "gpt2" else model.lower(),
                "prompt": prompt,
                "prompt_tokens": tokens,
                "schema_version": 1,
                "info": {"generator": {"name": "graph-skel"}},
                **settings,
                RECORD_KEY: asdict(record),
            },
            "qParams": {
                "pinnedIds": [],
                "supernodes": [],
                "linkType": "both",
                "clickedId": "",
                "sg_pos": "",
            },
            "nodes": [
                node | {"influence": share and _short(share)}
                for node, share in zip(nodes, influence, strict=True)
            ],
            "links": [
                {"source": source, "target": target, "weight": _short(weight)}
                for source, target, weight in links
            ],
        }
    )


def public_metadata(graph: AttributionGraph) -> dict[str, Any]:
    """The metadata, with the traced model's name in place of its folder, if it had one."""
    metadata = dict(graph.metadata)
    if RECORD_KEY in metadata and not _HUB_NAME.fullmatch(model := read_record(graph).model):
        metadata[RECORD_KEY] = metadata[RECORD_KEY] | {"model": _last_part(model)}
    return metadata


def _last_part(model: str) -> str:
    return PureWindowsPath(model).name  # which takes either slash


def read_record(graph: AttributionGraph) -> TraceRecord:
    """The record of a built-in trace, or an error if the graph came from elsewhere."""
    if RECORD_KEY not in graph.metadata:
        raise GraphFormatError(
            f"{graph.name} was not made by graph-skel's built-in tracer, so its features "
            "are not neurons that can be ablated"
        )
    try:
        record = msgspec.convert(graph.metadata[RECORD_KEY], TraceRecord)
    except msgspec.ValidationError as error:
        raise GraphFormatError(f"{graph.name}: metadata.{RECORD_KEY}: {error}") from None
    if record.version > VERSION:
        raise GraphFormatError(f"{graph.name} was traced by a later graph-skel; upgrade to use it")
    return record


def stand_in_nodes(metadata: Mapping[str, Any], labels: Sequence[str]) -> frozenset[int]:
    """The nodes that still bear the tracer's label. Other graphs have none."""
    traced = labels if RECORD_KEY in metadata else ()
    return frozenset(node for node, label in enumerate(traced) if read_stand_in(label))


def read_measured(graph: AttributionGraph) -> list[Measured]:
    """For each node of a built-in trace. Empty for other graphs."""
    if RECORD_KEY not in graph.metadata or not graph.document:
        return []
    try:
        return msgspec.json.decode(graph.document["nodes"], type=list[Measured])
    except msgspec.ValidationError as error:
        raise GraphFormatError(f"{graph.name}: a traced node is damaged: {error}") from None


def neuron_addresses(graph: AttributionGraph, nodes: Sequence[int]) -> Indices:
    """Layer, position and index in the MLP of each neuron node, ``(nodes, 3)``."""
    rows = np.array(nodes, np.intp)
    indices = np.array([unpair(max(int(n), 0)).number for n in graph.features[rows]], np.intp)
    return np.stack([graph.layers[rows], graph.positions[rows], indices], axis=1)
