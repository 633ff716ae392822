"""How a node's ``feature`` number packs its layer and its index in that layer."""

from math import isqrt
from typing import NamedTuple

from graph_skel.graph import AttributionGraph

# Graphs without a schema version number a feature as layer * this + index, but for two models.
_LAYER_STRIDE = 100_000
_ALWAYS_PAIRED, _BARE_INDEX = "gemma-3-27b-it", "qwen3-4b"


class Feature(NamedTuple):
    """A transcoder feature or a neuron. It is a node at each token where it fires."""

    layer: int
    number: int


def pair(layer: int, number: int) -> int:
    """Cantor's pairing, which schema version 1 uses."""
    return (layer + number) * (layer + number + 1) // 2 + number


def unpair(packed: int) -> Feature:
    """The inverse of `pair`.

    >>> unpair(pair(11, 3071))
    Feature(layer=11, number=3071)
    """
    diagonal = (isqrt(8 * packed + 1) - 1) // 2
    number = packed - pair(diagonal, 0)
    return Feature(diagonal - number, number)


def feature_of(graph: AttributionGraph, node: int) -> Feature | None:
    """The transcoder feature at ``node``, or None where its number is in doubt."""
    packed, layer = int(graph.features[node]), int(graph.layers[node])
    if packed < 0 or "transcoder" not in graph.feature_types[node] or not graph.is_feature[node]:
        return None
    scan = graph.metadata.get("scan")
    if graph.metadata.get("schema_version") == 1 or scan == _ALWAYS_PAIRED:
        feature = unpair(packed)
    elif scan == _BARE_INDEX:
        feature = Feature(layer, packed)
    else:
        feature = Feature(*divmod(packed, _LAYER_STRIDE))
    # Another feature's evidence would be worse than none.
    return feature if feature.layer == layer else None
