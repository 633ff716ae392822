"""From a file, or whatever else a caller has, to an `AttributionGraph`."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import msgspec
import numpy as np
from scipy.sparse import csr_array

from graph_skel.errors import GraphFormatError, OptionError
from graph_skel.files import as_path
from graph_skel.formats.json_text import as_utf8, placed_in, reading, to_text, top_level
from graph_skel.formats.links import decode_links
from graph_skel.formats.nodes import decode_nodes
from graph_skel.formats.own_labels import label_pairs, labelled_nodes
from graph_skel.formats.pins import UNPINNED_KEY, decode_params, decode_pins, query_params
from graph_skel.formats.traced import stand_in_nodes
from graph_skel.graph import AttributionGraph, Kind, Mask, Supernode

MAX_BYTES = 8 * 10**9
EXPORT_PT = (
    "a .pt graph is a pickle, which is not safe to open; export it to JSON in circuit-tracer's "
    'environment, with circuit_tracer.utils.create_graph_files("graph.pt", "my-slug", "out")'
)


@runtime_checkable
class Grouped(Protocol):
    """A `Skeleton`, as far as this module needs to know one."""

    @property
    def graph(self) -> AttributionGraph: ...

    @property
    def groups(self) -> tuple[Supernode, ...]: ...


GraphLike: TypeAlias = (
    AttributionGraph | Grouped | str | os.PathLike[str] | Mapping[str, Any] | bytes
)


def as_graph(source: GraphLike, name: str | None = None) -> AttributionGraph:
    """``source`` as an `AttributionGraph`.

    Args:
        source: A graph; a skeleton, which gives its graph with its pins and supernodes; the path
            of a JSON file; that file's bytes; or its parsed JSON, with ``nodes`` and ``links``.
        name: What to call a graph that comes from bytes or parsed JSON. By default its slug.

    Raises:
        OptionError: ``source`` is none of these.
        GraphFormatError: The JSON is not a sound attribution graph.
    """
    if isinstance(source, AttributionGraph):
        return source
    if isinstance(source, str | os.PathLike):
        return read_graph(source)
    if isinstance(source, bytes):
        return parse_graph(source, name)
    if isinstance(source, Mapping):
        return parse_graph(to_text(source), name)
    if isinstance(source, Grouped) and isinstance(source.graph, AttributionGraph):
        pins = (node for group in source.groups for node in group.members)
        return source.graph.with_pins(pins, source.groups)
    raise OptionError(
        f"expected a graph, a skeleton, a path or parsed JSON, not {type(source).__name__}"
    )


def read_graph(path: GraphLike) -> AttributionGraph:
    """Read the attribution graph at ``path``, as saved by Neuronpedia, circuit-tracer or us.

    The graph is named after the file. Whatever else `as_graph` takes is passed on to it.
    """
    if not isinstance(path, str | os.PathLike):
        return as_graph(path)
    path = Path(path)
    with placed_in(path):
        if path.suffix.lower() == ".pt":
            raise GraphFormatError(EXPORT_PT)
        if (size := path.stat().st_size) > MAX_BYTES:
            raise GraphFormatError(f"{size / 1e9:.1f} GB; the limit is {MAX_BYTES / 1e9:.0f} GB")
        return parse_graph(path.read_bytes(), path.stem)


def parse_graph(data: bytes, name: str | None = None) -> AttributionGraph:
    """The graph in the JSON text ``data``, named ``name`` or else after its slug."""
    with reading("the file"):
        document = top_level(as_utf8(data))
    with reading("metadata"):
        metadata = msgspec.json.decode(document.get("metadata", b"null"), type=dict | None) or {}
    with reading("metadata.prompt_tokens"):
        tokens = tuple(map(str, msgspec.convert(metadata.get("prompt_tokens") or [], list[Any])))
    with reading("nodes"):
        table = decode_nodes(document["nodes"], metadata, tokens)
    errors = table["kinds"] == Kind.ERROR
    index, notes = _index_ids(table["ids"], errors)
    with reading("links"):
        weights, magnitudes = decode_links(document["links"], index, len(errors))
    _face_activations(weights, (table["activations"] < 0) & (table["kinds"] != Kind.LOGIT))
    with reading("qParams"):
        pin_index = index | {table["pin_ids"][node]: node for node in _errors_first(errors)}
        params = decode_params(document.get("qParams"))
        pins, supernodes, unknown = decode_pins(params, pin_index)
    if unknown:
        notes.append(f"{unknown} of the pinned ids name no node, and are left out")
    graph = AttributionGraph(
        name=name
        or re.sub(r"[^\w.-]+", "-", str(metadata.get("slug") or "")).strip(".-")
        or "graph",
        **table,
        weights=weights,
        magnitudes=magnitudes,
        tokens=tokens,
        metadata=metadata,
        stand_ins=stand_in_nodes(metadata, table["labels"]),
        pins=pins,
        supernodes=supernodes,
        notes=tuple(notes),
        document=document,
    )
    _ = graph.waves  # refuses a cycle now, while the file's name is at hand
    if not (own := labelled_nodes(graph, label_pairs(params))):
        return graph
    return replace(
        graph,
        labels=tuple(own.get(node, label) for node, label in enumerate(graph.labels)),
        own_labels=frozenset(own),
        stand_ins=graph.stand_ins.difference(own),
    )


def edited_params(graph: AttributionGraph, edits: str | Path | Mapping[str, Any]) -> dict[str, Any]:
    """The graph's ``qParams`` with the pins, supernodes and labels in ``edits``.

    ``edits`` is a ``qParams`` object, or the path of a file that holds only that.
    """
    place = "the edits" if isinstance(edits, Mapping) else as_path(edits)
    index = {graph.pin_ids[node]: node for node in _errors_first(graph.is_error)}
    with placed_in(place), reading("qParams"):
        text = to_text(edits) if isinstance(edits, Mapping) else as_utf8(Path(edits).read_bytes())
        edited = decode_params(text)
        pins, supernodes, unknown = decode_pins(edited, index)
        if unknown:
            raise GraphFormatError(f"{unknown} of the pinned ids name no node of {graph.name}")
        if not pins:
            raise GraphFormatError('no "pinnedIds"; expected the qParams that a page downloads')
        params = query_params(graph, pins, supernodes, labels=label_pairs(edited))
        return params | ({UNPINNED_KEY: edited[UNPINNED_KEY]} if UNPINNED_KEY in edited else {})


def _face_activations(weights: csr_array, negative: Mask) -> None:
    """Turn the links into each negative neuron, so that a positive link always strengthens.

    Half of a gated MLP's neurons fire below zero, and what makes them fire has a negative weight.
    """
    for node in np.flatnonzero(negative):
        weights.data[weights.indptr[node] : weights.indptr[node + 1]] *= -1


def _errors_first(errors: np.ndarray) -> list[int]:
    """Nodes in the order that lets a feature win an id which it shares with an error node."""
    return [*np.flatnonzero(errors).tolist(), *np.flatnonzero(~errors).tolist()]


def _index_ids(ids: Sequence[str], errors: np.ndarray) -> tuple[dict[str, int], list[str]]:
    index: dict[str, int] = {}
    shared = []
    for node in _errors_first(errors):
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
