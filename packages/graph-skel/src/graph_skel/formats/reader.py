"""From a graph's JSON to its data."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from graph_skel.columns import GraphData, Kind, Mask, Source
from graph_skel.errors import GraphFormatError
from graph_skel.formats.json_text import as_utf8, reading, top_level
from graph_skel.formats.links import decode_links
from graph_skel.formats.nodes import decode_nodes
from graph_skel.formats.params import (
    decode_params,
    decode_pins,
    label_pairs,
    labelled_nodes,
    pin_index,
)
from graph_skel.formats.traced import RECORD_KEY, decode_trace


def decode_graph(data: bytes, name: str | None = None) -> Source:
    """The JSON text ``data`` and its graph, which is named ``name`` or else after its slug."""
    with reading("the file"):
        fields = top_level(as_utf8(data))
    with reading("metadata"):
        metadata = msgspec.json.decode(fields.get("metadata", b"null"), type=dict | None) or {}
    with reading("metadata.prompt_tokens"):
        tokens = tuple(map(str, msgspec.convert(metadata.get("prompt_tokens") or [], list[Any])))
    with reading("nodes"):
        table = decode_nodes(fields["nodes"], metadata, tokens)
    index, notes = _index_ids(table["ids"], table["kinds"] == Kind.ERROR)
    with reading("links"):
        weights, magnitudes = decode_links(fields["links"], index, len(table["ids"]))
    record = metadata.pop(RECORD_KEY, None)
    name = name or re.sub(r"[^\w.-]+", "-", str(metadata.get("slug") or "")).strip(".-") or "graph"
    graph = GraphData(name, **table, weights=weights, tokens=tokens, metadata=metadata)
    for node in np.flatnonzero(graph.input_signs < 0):
        weights.data[weights.indptr[node] : weights.indptr[node + 1]] *= -1
    trace, placeholders = (
        (None, set[int]()) if record is None else decode_trace(record, fields, graph)
    )
    with reading("qParams"):
        params = decode_params(fields.get("qParams"))
        pins, supernodes, unknown = decode_pins(params, pin_index(graph))
    if unknown:
        notes.append(f"{unknown} of the pinned ids name no node, and are left out")
    own = labelled_nodes(graph, label_pairs(params))
    graph = replace(
        graph,
        labels=tuple(own.get(node, label) for node, label in enumerate(graph.labels)),
        trace=trace,
        placeholders=frozenset(placeholders.difference(own)),
        own_labels=frozenset(own),
        pins=pins,
        supernodes=supernodes,
        notes=tuple(notes),
    )
    return Source(fields, graph, magnitudes)


def _index_ids(ids: Sequence[str], errors: Mask) -> tuple[dict[str, int], list[str]]:
    index: dict[str, int] = {}
    shared = []
    for node in np.argsort(~errors, kind="stable").tolist():  # so that a feature wins a shared id
        if (other := index.get(ids[node])) is not None and not errors[node]:
            if not errors[other]:
                raise GraphFormatError(f'nodes[{other}] and nodes[{node}] are both "{ids[node]}"')
            shared.append(ids[node])
        index[ids[node]] = node
    if not shared:
        return index, []
    more = f" and {len(shared) - 1} more" if len(shared) > 1 else ""
    return index, [
        f'a feature and an error node share the id "{shared[0]}"{more}; '
        "links from it are counted as the feature's"
    ]
