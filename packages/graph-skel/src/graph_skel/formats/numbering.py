"""How a node's ``feature`` number packs its layer and its index in that layer."""

from collections.abc import Mapping
from math import isqrt
from typing import Any, NamedTuple

from graph_skel.columns import FeatureKey, GraphData

# Graphs without a schema version number a feature as layer * this + index, but for three models.
_LAYER_STRIDE = 100_000
_ALWAYS_PAIRED, _BARE_INDEX = "gemma-3-27b-it", "qwen3-4b"
# Claude 3.5 Haiku. Its feature numbers pack nothing, and its graphs are pinned by `jsNodeId`.
HAIKU_SCAN = "jackl-circuits-runs-1-4-sofa-v3_0"
_ANTHROPIC_SCANS = "jackl-circuits-runs"


class Feature(NamedTuple):
    """A transcoder feature's place, by which a feature store looks it up."""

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


def index_in_layer(packed: int, layer: int, node_id: str, metadata: Mapping[str, Any]) -> int:
    """The index that the ``feature`` number ``packed`` holds, or -1 where that is in doubt."""
    scan = metadata.get("scan")
    if packed < 0 or str(scan).startswith(_ANTHROPIC_SCANS):
        return -1
    paired = unpair(packed)
    # An id is `layer_index_position`, which gives away a pairing that the file does not declare.
    in_id = node_id.startswith(f"{paired.layer}_{paired.number}_")
    if metadata.get("schema_version") == 1 or scan == _ALWAYS_PAIRED or in_id:
        feature = paired
    elif scan == _BARE_INDEX or (
        packed < _LAYER_STRIDE and node_id.startswith(f"{layer}_{packed}_")
    ):
        feature = Feature(layer, packed)
    else:
        feature = Feature(*divmod(packed, _LAYER_STRIDE))
    return feature.number if feature.layer == layer else -1


def feature_key(
    feature_type: str, layer: int, index: int, packed: int, scan: object
) -> FeatureKey | None:
    """The key of a feature with this ``index`` in its layer or, if that is -1, this number."""
    word = feature_type.strip().lower()
    family = "transcoder" if "transcoder" in word or word == "unexplored node" else word
    if str(scan).startswith(_ANTHROPIC_SCANS):
        layer, index = -1, packed
    number = index if index >= 0 else packed
    return FeatureKey(family, layer, number) if number >= 0 else None


def feature_of(graph: GraphData, node: int) -> Feature | None:
    """The transcoder feature at ``node``, or None if it is none or its index is in doubt."""
    key = graph.keys[node]
    # Another feature's evidence would be worse than none.
    if key is None or key.family != "transcoder" or graph.indices[node] < 0:
        return None
    return Feature(key.layer, key.number)
