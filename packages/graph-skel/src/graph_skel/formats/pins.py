"""``qParams``: which nodes are pinned, and how they are grouped."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from graph_skel.errors import GraphFormatError, OptionError
from graph_skel.formats.own_labels import label_pairs
from graph_skel.graph import MAX_PINS, AttributionGraph, Supernode

VERSION_KEY = "skeletonVersion"
VERSION = 1
# What a person unpinned in the page, which keeps those nodes out at every size.
UNPINNED_KEY = "unpinnedIds"


def decode_pins(
    params: Mapping[str, Any], index: Mapping[str, int]
) -> tuple[tuple[int, ...], tuple[Supernode, ...], int]:
    """Pinned nodes, disjoint supernodes, and how many of the ids name no node."""
    if params.get(VERSION_KEY, VERSION) not in range(VERSION + 1):
        raise GraphFormatError(
            "this skeleton was written by a later graph-skel; upgrade to read it"
        )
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


def unpinned_nodes(graph: AttributionGraph) -> tuple[int, ...]:
    """The nodes that the file says a person unpinned, unless they have been pinned again."""
    listed = decode_params(graph.document.get("qParams")).get(UNPINNED_KEY)
    ids = set(_array(listed, UNPINNED_KEY, list[str])) - {graph.pin_ids[n] for n in graph.pins}
    return tuple(node for node, name in enumerate(graph.pin_ids) if name in ids)


def query_params(
    graph: AttributionGraph,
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
    params = decode_params(graph.document.get("qParams"))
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
        VERSION_KEY: VERSION,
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
