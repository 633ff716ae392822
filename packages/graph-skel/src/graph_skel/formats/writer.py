"""A graph's file again, changed only in ``qParams`` and in labels that were empty."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from graph_skel.errors import OptionError
from graph_skel.formats.nodes import encode_nodes
from graph_skel.graph import AttributionGraph


def encode_graph(
    graph: AttributionGraph, params: Mapping[str, Any]
) -> Iterator[bytes | memoryview]:
    """The pieces of the JSON file, with ``params`` as its ``qParams``. Links are never copied."""
    if not graph.document:
        raise OptionError(f"{graph.name} was not read from JSON, so it cannot be written back")
    fields: dict[str, bytes | memoryview] = {
        **graph.document,
        "qParams": msgspec.json.encode(params),
        "nodes": encode_nodes(graph.document["nodes"], graph.labels),
    }
    for place, (key, value) in enumerate(fields.items()):
        yield (b",\n" if place else b"{\n") + msgspec.json.encode(key) + b": "
        yield value
    yield b"\n}\n"
