"""The JSON that the built-in tracer writes: its nodes, and the document around them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from graph_skel.formats.markup import without_markup
from graph_skel.formats.numbering import pair
from graph_skel.formats.stand_ins import StandIn
from graph_skel.formats.traced import RECORD_KEY, TraceRecord

Fields: TypeAlias = dict[str, Any]


class NeuronProfile(NamedTuple):
    """What a neuron does at one position, in tokens, strongest first."""

    label: StandIn
    promotes: list[str]
    suppresses: list[str]
    fires_on: list[tuple[str, float]]


class HeadProfile(NamedTuple):
    """What a head does at one position, and its attention to each token."""

    label: str
    role: str
    attention: list[float]
    baseline_attention: list[float]


def neuron_node(layer: int, position: int, index: int, profile: NeuronProfile) -> Fields:
    return _node("mlp_neuron", layer, index, position, str(profile.label)) | {
        "feature": pair(layer, index),
        "jsNodeId": f"{layer}_{index}-0",
        "role": profile.label.role,
        "top_words": profile.label.promotes,
        "promotes": profile.promotes,
        "suppresses": profile.suppresses,
        "fires_on": [(token, rounded(value, 3)) for token, value in profile.fires_on],
    }


def head_node(layer: int, position: int, head: int, profile: HeadProfile) -> Fields:
    return _node("attention_head", layer, f"h{head}", position, profile.label) | {
        # Viewers need a number. Those from 0 up are neurons', and -1 is an error node's.
        "feature": -2 - head,
        "head": head,
        "role": profile.role,
        "attention": [round(weight, 3) for weight in profile.attention],
        "baseline_attention": [round(weight, 3) for weight in profile.baseline_attention],
    }


def error_node(layer: int, position: int, token: str, *, of_heads: bool = False) -> Fields:
    """All the neurons, or all the heads, of a layer and position that have no node."""
    if of_heads:
        node = _node("attn_error", layer, "attnerr", position, f'Err: attention "{token}"')
    else:
        node = _node("mlp reconstruction error", layer, "err", position, f'Err: mlp "{token}"')
    return node | {"feature": -1}


def embedding_node(position: int, token_id: int, token: str) -> Fields:
    return _node("embedding", "E", token_id, position, f'Emb: "{token}"') | {"feature": position}


def logit_node(
    depth: int, position: int, token_id: int, label: str, probability: float, *, is_top: bool
) -> Fields:
    return _node(
        "logit", depth + 1, token_id, position, f'Output "{label}" (p={probability:.3f})'
    ) | {
        "jsNodeId": f"L_{token_id}-{position}",
        "token_prob": rounded(probability),
        "is_target_logit": is_top,
    }


def trace_document(
    metadata: Mapping[str, Any],
    record: TraceRecord,
    nodes: Sequence[Fields],
    influence: Sequence[float],
    links: Iterable[tuple[int, int, Fields]],
) -> Fields:
    """The whole file. Error nodes without a link are left out.

    Args:
        metadata: The slug, prompt, tokens and settings.
        record: Goes into the metadata too.
        nodes: The logits come last.
        influence: The cumulative influence of each node but the logits.
        links: Each one's source and target, as places in ``nodes``, and its other fields.
    """
    written = [
        {"source": nodes[source]["node_id"], "target": nodes[target]["node_id"], **fields}
        for source, target, fields in links
    ]
    sources = {link["source"] for link in written}
    shares = [*map(rounded, influence), *[None] * (len(nodes) - len(influence))]
    model = record.model.rpartition("/")[2].lower()
    return {
        "metadata": {
            **metadata,
            # Neuronpedia reads this as its own id of the model.
            "scan": "gpt2-small" if model == "gpt2" else model,
            "schema_version": 1,
            "info": {"generator": {"name": "graph-skel"}},
            RECORD_KEY: record,
        },
        "qParams": {
            "pinnedIds": [],
            "supernodes": [],
            "linkType": "both",
            "clickedId": "",
            "sg_pos": "",
        },
        "nodes": [
            node | {"influence": share}
            for node, share in zip(nodes, shares, strict=True)
            if "error" not in node["feature_type"] or node["node_id"] in sources
        ],
        "links": written,
    }


def rounded(value: float, digits: int = 5) -> float:
    """``value`` to this many significant digits, which keeps the file small."""
    return float(f"{value:.{digits}g}")


def _node(kind: str, layer: int | str, feature: int | str, position: int, label: str) -> Fields:
    return {
        "node_id": f"{layer}_{feature}_{position}",
        "feature": feature,
        "layer": str(layer),
        "ctx_idx": position,
        "feature_type": kind,
        "jsNodeId": f"{layer}_{feature}-{position}",
        "clerp": without_markup(label),
    }
