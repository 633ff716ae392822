"""``qParams``: which nodes are pinned, how they are grouped, and a person's own labels."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from graph_skel.columns import MAX_PINS, GraphData, Supernode
from graph_skel.errors import GraphFormatError, OptionError
from graph_skel.files import as_path
from graph_skel.formats.json_text import as_utf8, placed_in, reading, to_text
from graph_skel.migrations import SKELETON_VERSION, check_skeleton_version

VERSION_KEY = "skeletonVersion"
# What a person unpinned in the page, which keeps those nodes out at every size.
UNPINNED_KEY = "unpinnedIds"


def decode_pins(
    params: Mapping[str, Any], index: Mapping[str, int]
) -> tuple[tuple[int, ...], tuple[Supernode, ...], int]:
    """Pinned nodes, disjoint supernodes, and how many of the ids name no node."""
    check_skeleton_version(params.get(VERSION_KEY, SKELETON_VERSION))
    pins = _array(params.get("pinnedIds"), "pinnedIds", list[str | int])
    groups = _array(params.get("supernodes"), "supernodes", list[list[str | int | None]])
    names = dict.fromkeys(map(str, [*pins, *(name for group in groups for name in group[1:])]))
    free = dict(index)
    supernodes = []
    for label, *ids in filter(None, groups):
        if members := tuple(free.pop(name) for name in map(str, ids) if name in free):
            supernodes.append(Supernode("" if label is None else str(label), members))
    nodes = tuple(index[name] for name in names if name in index)
    return nodes, tuple(supernodes), len(names) - len(nodes)


def unpinned_nodes(graph: GraphData) -> tuple[int, ...]:
    """The nodes that the file says a person unpinned, unless they have been pinned again."""
    listed = decode_params(graph.source.fields.get("qParams") if graph.source else None).get(
        UNPINNED_KEY
    )
    ids = set(_array(listed, UNPINNED_KEY, list[str])) - {graph.pin_ids[n] for n in graph.pins}
    return tuple(node for node, name in enumerate(graph.pin_ids) if name in ids)


def query_params(
    graph: GraphData,
    pins: Sequence[int],
    supernodes: Iterable[Supernode],
    *,
    labels: Sequence[tuple[str, str]] = (),
    limit: int | None = MAX_PINS,
) -> dict[str, Any]:
    """The graph's ``qParams`` with these pins and supernodes in place of its own.

    ``labels`` join a person's own labels, and more than ``limit`` pins are refused.
    """
    if limit and len(pins) > limit:
        raise OptionError(f"{len(pins)} nodes are pinned, and Neuronpedia takes at most {limit}")
    params = decode_params(graph.source.fields.get("qParams") if graph.source else None)
    if "clerps" in params or labels:
        pairs = dict([*label_pairs(params), *labels])
        # circuit-tracer's viewer calls JSON.parse on this, and fails on an array.
        params["clerps"] = msgspec.json.encode(list(pairs.items())).decode()
    return {
        "linkType": "both",
        **params,
        "pinnedIds": [graph.pin_ids[node] for node in pins],
        "supernodes": [
            [label, *(graph.pin_ids[node] for node in members)] for label, members in supernodes
        ],
        "clickedId": "",
        "sg_pos": "",
        VERSION_KEY: SKELETON_VERSION,
    }


def decode_params(raw: bytes | memoryview | None) -> dict[str, Any]:
    """The ``qParams`` object in ``raw``; empty if that is absent or null."""
    params: dict[str, Any] | None = msgspec.json.decode(raw or b"null", type=dict | None)
    return params or {}


def _array(value: object, name: str, shape: Any) -> list[Any]:
    """An array that may have been saved as it stands in a URL: as JSON, or comma-separated."""
    try:
        if isinstance(value, str):
            text = value.strip()
            listed = [item.strip() for item in text.split(",") if item.strip()]
            value = msgspec.json.decode(text) if text[:1] == "[" or text == "null" else listed
        return list(msgspec.convert(value or [], shape))
    except msgspec.DecodeError as error:
        raise GraphFormatError(f"qParams.{name}: {error}") from None


def label_pairs(params: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A person's ``[key, label]`` pairs in ``clerps``: an array, or JSON in a string."""
    value = params.get("clerps")
    try:
        value = msgspec.json.decode(value.strip() or "[]") if isinstance(value, str) else value
        listed = list(value.items()) if isinstance(value, dict) else value or []
        pairs = msgspec.convert(listed, list[tuple[str | int, str | None]])
    except msgspec.DecodeError as error:
        raise GraphFormatError(f"qParams.clerps: {error}") from None
    return [(str(key), label or "") for key, label in pairs]


def neuronpedia_key(graph: GraphData, node: int) -> str:
    """The key under which Neuronpedia looks for the label of ``node``."""
    return f"{graph.layers[node]}_{graph.features[node]}_{graph.positions[node]}"


def labelled_nodes(graph: GraphData, pairs: list[tuple[str, str]]) -> dict[int, str]:
    """The label of each feature that one of ``pairs`` names.

    A key is Neuronpedia's, or else a node's id, or else ``layer_feature`` or the bare ``feature``
    number, by which other viewers label a feature at every token. The narrower key wins.
    """
    if not pairs:
        return {}
    named: dict[tuple[int, str], list[int]] = defaultdict(list)
    for node in np.flatnonzero(graph.is_feature).tolist():
        key = neuronpedia_key(graph, node)
        keys = key, graph.ids[node], graph.pin_ids[node], key.rpartition("_")[0]
        for rank, name in enumerate([*keys, str(graph.features[node])]):
            named[rank, name].append(node)
    matches = [
        (rank, label.strip(), named[rank, key])
        for key, label in pairs
        if label.strip() and (rank := next((r for r in range(5) if (r, key) in named), -1)) >= 0
    ]
    matches.sort(key=lambda match: -match[0])
    return {node: label for _, label, nodes in matches for node in nodes}


def edited_params(graph: GraphData, edits: str | Path | Mapping[str, Any]) -> dict[str, Any]:
    """The graph's ``qParams`` with the pins, supernodes and labels in ``edits``.

    ``edits`` is a ``qParams`` object, or the path of a file that holds only that.
    """
    place = "the edits" if isinstance(edits, Mapping) else as_path(edits)
    with placed_in(place), reading("qParams"):
        text = to_text(edits) if isinstance(edits, Mapping) else as_utf8(Path(edits).read_bytes())
        edited = decode_params(text)
        pins, supernodes, unknown = decode_pins(edited, pin_index(graph))
        if unknown:
            raise GraphFormatError(f"{unknown} of the pinned ids name no node of {graph.name}")
        if not pins:
            raise GraphFormatError('no "pinnedIds"; expected the qParams that a page downloads')
        params = query_params(graph, pins, supernodes, labels=label_pairs(edited))
        return params | ({UNPINNED_KEY: edited[UNPINNED_KEY]} if UNPINNED_KEY in edited else {})


def pin_index(graph: GraphData) -> dict[str, int]:
    """Each id that ``qParams`` may use, with its node. A feature wins over an error node."""
    order = np.argsort(~graph.is_error, kind="stable").tolist()
    return {names[node]: node for names in (graph.ids, graph.pin_ids) for node in order}
