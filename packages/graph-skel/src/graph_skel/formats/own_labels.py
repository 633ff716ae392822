"""``qParams.clerps``: the labels that a person typed into a viewer, as ``[key, label]`` pairs."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from graph_skel.errors import GraphFormatError
from graph_skel.graph import AttributionGraph


def label_pairs(params: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The pairs in ``params``, which may hold them as an array or as JSON in a string."""
    value = params.get("clerps")
    try:
        value = msgspec.json.decode(value.strip() or "[]") if isinstance(value, str) else value
        listed = list(value.items()) if isinstance(value, dict) else value or []
        pairs = msgspec.convert(listed, list[tuple[str | int, str | None]])
    except msgspec.DecodeError as error:
        raise GraphFormatError(f"qParams.clerps: {error}") from None
    return [(str(key), label or "") for key, label in pairs]


def neuronpedia_key(graph: AttributionGraph, node: int) -> str:
    """The key under which Neuronpedia looks for the label of ``node``."""
    return f"{graph.layers[node]}_{graph.features[node]}_{graph.positions[node]}"


def labelled_nodes(graph: AttributionGraph, pairs: list[tuple[str, str]]) -> dict[int, str]:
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
