"""From a graph's data to JSON. What a file held and has not changed since keeps its bytes."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import msgspec
import numpy as np

from graph_skel.columns import GraphData
from graph_skel.formats.nodes import node_fields, patched
from graph_skel.formats.params import query_params
from graph_skel.formats.traced import RECORD_KEY, encode_record, measured_fields, route_fields
from graph_skel.migrations import public_model
from graph_skel.model_names import is_local_folder

Pieces: TypeAlias = list[bytes | memoryview]
Fields: TypeAlias = dict[str, bytes | memoryview]

# The columns that `node_fields` writes, but for the evidence: a store's is shown and not saved.
_SAVED = "features layers positions feature_types indices stated_probabilities activations effects"
_PATH_START = re.compile(r"[/\\.~]|[A-Za-z]:[/\\]")


def encode_graph(graph: GraphData, params: Mapping[str, Any] | None = None) -> Pieces:
    """The pieces of the JSON file. A file's own links are never copied.

    ``params`` is its ``qParams``; by default, those for the graph's own pins and supernodes.
    """
    if params is None:
        params = query_params(graph, graph.pins, graph.supernodes, limit=None)
    head, tail = around_params(file_fields(graph))
    return [*head, msgspec.json.encode(params), *tail]


def file_fields(graph: GraphData) -> Fields:
    """The JSON of each top-level field. That of ``qParams`` is not up to date."""
    fields: Fields = dict(graph.source.fields) if graph.source else {}
    if (metadata := public_metadata(graph)) != _metadata_in_file(graph):
        fields["metadata"] = msgspec.json.encode(metadata)
    fields.setdefault("qParams", b"")
    return fields | {"nodes": _nodes(graph), "links": _links(graph)}


def around_params(fields: Fields) -> tuple[Pieces, Pieces]:
    """The pieces of the file before and after the value of ``qParams``."""
    pieces: Pieces = []
    for key, value in fields.items():
        pieces += [(b",\n" if pieces else b"{\n") + msgspec.json.encode(key) + b": ", value]
    cut = 2 * list(fields).index("qParams") + 1
    return pieces[:cut], [*pieces[cut + 1 :], b"\n}\n"]


def public_metadata(graph: GraphData) -> dict[str, Any]:
    """The file's metadata without the name of any local folder, for everything that we write."""
    metadata = dict(graph.metadata)
    if graph.trace:
        is_as_read = graph.source and graph.trace is graph.source.graph.trace
        record = _metadata_in_file(graph)[RECORD_KEY] if is_as_read else encode_record(graph.trace)
        if (model := public_model(record, metadata.get("slug"))) != record["model"]:
            metadata["scan"] = model
        metadata[RECORD_KEY] = record | {"model": model}
    # circuit-tracer writes the path of local transcoders in these places.
    for key in metadata.keys() & {"scan", "transcoder_list"}:
        metadata[key] = _without_folders(metadata[key])
    if isinstance(info := metadata.get("info"), dict) and "transcoder_set" in info:
        metadata["info"] = info | {"transcoder_set": _without_folders(info["transcoder_set"])}
    return metadata


def _metadata_in_file(graph: GraphData) -> dict[str, Any]:
    raw = graph.source.fields.get("metadata") if graph.source else None
    return dict(msgspec.json.decode(raw or b"null") or {})


def _without_folders(value: object) -> object:
    if isinstance(value, list):
        return list(map(_without_folders, value))
    if isinstance(value, str) and (
        _PATH_START.match(value) or ("/" in value and is_local_folder(value))
    ):
        return "local-transcoders"
    return value


def _nodes(graph: GraphData) -> bytes | memoryview:
    source = graph.source
    if source is None or graph.ids != source.graph.ids:
        return msgspec.json.encode([_record(graph, node) for node in range(len(graph))])
    read = source.graph
    columns = [(getattr(graph, name), getattr(read, name)) for name in ["labels", *_SAVED.split()]]
    if graph.trace and read.trace:
        columns.append((graph.trace.nodes, read.trace.nodes))
    changed = {
        node
        for new, old in columns
        if new is not old
        for node in range(len(graph))
        if new[node] != old[node]
    }
    if not changed:
        return source.fields["nodes"]
    records = msgspec.json.decode(source.fields["nodes"], type=list[msgspec.Raw])
    graph = replace(graph, evidence=read.evidence)
    for node in changed:
        records[node] = patched(records[node], _record(read, node), _record(graph, node))
    return msgspec.json.encode(records)


def _record(graph: GraphData, node: int) -> dict[str, Any]:
    measured = measured_fields(graph, graph.trace, node) if graph.trace else {}
    return node_fields(graph, node) | measured


def _links(graph: GraphData) -> bytes | memoryview:
    if source := graph.source:
        read = source.graph
        is_as_read = graph.weights is read.weights and graph.ids == read.ids
        if is_as_read and np.array_equal(graph.input_signs, read.input_signs):
            return source.fields["links"]
    ids, signs, entries = graph.ids, graph.input_signs.tolist(), graph.weights.tocoo()
    routes, links = graph.trace.routes if graph.trace else {}, []
    for start, end, weight in zip(
        entries.col.tolist(), entries.row.tolist(), entries.data.tolist(), strict=True
    ):
        link = {"source": ids[start], "target": ids[end], "weight": signs[end] * weight}
        # The parts of a link that has been changed would no longer add up to it.
        if (route := routes.get((start, end))) and route.weight == weight:
            link |= route_fields(route if signs[end] > 0 else route.times(-1))
        links.append(link)
    return msgspec.json.encode(links)
