"""A graph's file again, changed only in ``qParams``, in added labels and in a model's folder."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec

from graph_skel.errors import OptionError
from graph_skel.formats.nodes import encode_nodes
from graph_skel.formats.pins import query_params
from graph_skel.formats.traced import public_metadata
from graph_skel.graph import AttributionGraph

Pieces: TypeAlias = list[bytes | memoryview]


def encode_graph(graph: AttributionGraph, params: Mapping[str, Any] | None = None) -> Pieces:
    """The pieces of the JSON file. Links are never copied.

    ``params`` is its ``qParams``; by default, those for the graph's own pins and supernodes.
    """
    if params is None:
        params = query_params(graph, graph.pins, graph.supernodes, limit=None)
    head, tail = around_params(graph)
    return [*head, msgspec.json.encode(params), *tail]


def around_params(graph: AttributionGraph) -> tuple[Pieces, Pieces]:
    """The pieces of the file before and after the value of ``qParams``."""
    if not graph.document:
        raise OptionError(f"{graph.name} has no JSON to save; make graphs with as_graph")
    fields: dict[str, bytes | memoryview] = {**graph.document, "qParams": b""}
    fields["nodes"] = encode_nodes(graph)
    if (metadata := public_metadata(graph)) != graph.metadata:
        fields["metadata"] = msgspec.json.encode(metadata)
    pieces: Pieces = []
    for key, value in fields.items():
        pieces += [(b",\n" if pieces else b"{\n") + msgspec.json.encode(key) + b": ", value]
    cut = 2 * list(fields).index("qParams") + 1
    return pieces[:cut], [*pieces[cut + 1 :], b"\n}\n"]
