"""A graph's file again, changed only in ``qParams`` and in labels that were empty or stand-ins."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec

from graph_skel.errors import OptionError
from graph_skel.formats.nodes import encode_nodes
from graph_skel.graph import AttributionGraph

Pieces: TypeAlias = list[bytes | memoryview]


def encode_graph(graph: AttributionGraph, params: Mapping[str, Any]) -> Pieces:
    """The pieces of the JSON file, with ``params`` as its ``qParams``. Links are never copied."""
    head, tail = around_params(graph)
    return [*head, msgspec.json.encode(params), *tail]


def around_params(graph: AttributionGraph) -> tuple[Pieces, Pieces]:
    """The pieces of the file before and after the value of ``qParams``."""
    if not graph.document:
        raise OptionError(f"{graph.name} was not read from JSON, so it cannot be written back")
    nodes = encode_nodes(graph.document["nodes"], graph.labels)
    fields: dict[str, bytes | memoryview] = {**graph.document, "qParams": b"", "nodes": nodes}
    pieces: Pieces = []
    for key, value in fields.items():
        pieces += [(b",\n" if pieces else b"{\n") + msgspec.json.encode(key) + b": ", value]
    cut = 2 * list(fields).index("qParams") + 1
    return pieces[:cut], [*pieces[cut + 1 :], b"\n}\n"]
