"""What a built-in trace records beyond an ordinary graph, and which of it may be shown."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from graph_skel.errors import GraphFormatError
from graph_skel.formats.stand_ins import read_stand_in
from graph_skel.graph import AttributionGraph
from graph_skel.model_names import is_local_folder, public_name
from graph_skel.target import Target

RECORD_KEY = "neuron_trace"
VERSION = 2
_PATH_START = re.compile(r"[/\\.~]|[A-Za-z]:[/\\]")


@dataclass(frozen=True)
class TraceRecord:
    """``metadata.neuron_trace``: what it takes to run the trace's prompt again.

    Version 1 has only the first three fields.
    """

    model: str
    """A name on the Hub, or the alias of a folder."""
    token_ids: tuple[int, ...]
    version: int = VERSION
    targets: tuple[Target, ...] = ()
    """One for each logit node."""
    chat: bool = False
    response: str = ""
    """The part of the response that precedes the target."""
    error_share: float | None = None
    """The share of the influence that starts at error nodes, the first MLP among them."""
    baseline_ids: tuple[int, ...] = ()
    baseline_tokens: tuple[str, ...] = ()
    scores: tuple[float, ...] = ()
    """The target's score on the prompt, and on the baseline."""
    size: int | None = None
    """How many heads and neurons were chosen. `removed` and `alone` are theirs."""
    removed: float | None = None
    alone: float | None = None


class Measured(msgspec.Struct):
    """What a trace holds of a head or neuron besides the columns of the node table."""

    effect: float = 0.0
    role: str = ""
    """``say``, ``suppress``, ``on`` or ``background``; for a head also ``steer``."""
    top_words: tuple[str, ...] = ()
    """Two words that a neuron promotes, if they stand out."""
    label: str | None = msgspec.field(default=None, name="clerp")
    rank: int | None = None
    """With a baseline, its place in the tracer's choice, from 0."""


class _Link(msgspec.Struct, gc=False):
    source: str
    target: str
    query: float = 0.0
    key: float = 0.0
    value: float = 0.0
    heads: tuple[tuple[int, int, float], ...] = ()


def read_record(graph: AttributionGraph) -> TraceRecord:
    """The record of a built-in trace, or an error if the graph came from elsewhere."""
    if RECORD_KEY not in graph.metadata:
        raise GraphFormatError(
            f"{graph.name} was not made by graph-skel's built-in tracer, so its features "
            "are not neurons that can be ablated"
        )
    if _field(graph, "version") not in (None, *range(1, VERSION + 1)):
        raise GraphFormatError(f"{graph.name} was traced by a later graph-skel; upgrade to use it")
    try:
        return msgspec.convert(graph.metadata[RECORD_KEY], TraceRecord)
    except msgspec.ValidationError as error:
        raise GraphFormatError(f"{graph.name}: metadata.{RECORD_KEY}: {error}") from None


def has_baseline(graph: AttributionGraph) -> bool:
    """Whether ``graph`` explains the difference between two prompts."""
    return bool(_field(graph, "baseline_ids"))


def recorded_error_share(graph: AttributionGraph) -> float | None:
    """`TraceRecord.error_share`, or None for a graph that does not record it."""
    return None if _field(graph, "error_share") is None else read_record(graph).error_share


def read_measured(graph: AttributionGraph) -> list[Measured]:
    """For each node of a built-in trace. Empty for other graphs."""
    if RECORD_KEY not in graph.metadata or not graph.document:
        return []
    nodes: list[Measured] = _decoded(graph, "nodes", list[Measured])
    for node in nodes:
        # Version 1 has these two only in the label.
        if not node.role and (stand_in := read_stand_in(node.label or "")):
            node.role, node.top_words = stand_in.role, stand_in.promotes
    return nodes


def read_routes(graph: AttributionGraph) -> dict[tuple[int, int], dict[str, float]]:
    """By source and target, the parts of each link that has any, signed as ``graph.weights`` is.

    A link into a head has a ``query``, a ``key`` and a ``value`` part. Without a baseline, a link
    between positions has one for each main head that carries it, such as ``head 9.6``.
    """
    if _field(graph, "version") != VERSION or not graph.document:
        return {}
    node_of, routes = {name: node for node, name in enumerate(graph.ids)}, {}
    for link in _decoded(graph, "links", list[_Link]):
        parts = {"query": link.query, "key": link.key, "value": link.value}
        parts |= {f"head {layer}.{head}": part for layer, head, part in link.heads}
        if any(parts.values()):
            source, target = node_of[link.source], node_of[link.target]
            sign = -1 if graph.activations[target] < 0 else 1
            routes[source, target] = {name: sign * part for name, part in parts.items() if part}
    return routes


def stand_in_nodes(metadata: Mapping[str, Any], labels: Sequence[str]) -> frozenset[int]:
    """The nodes that still bear the tracer's label. Other graphs have none."""
    traced = labels if RECORD_KEY in metadata else ()
    return frozenset(node for node, label in enumerate(traced) if read_stand_in(label))


def public_metadata(graph: AttributionGraph) -> dict[str, Any]:
    """The metadata without the name of any local folder, for everything that we write."""
    metadata = dict(graph.metadata)
    # Version 1 holds the model as the user typed it, and its last part as the scan.
    if _field(graph, "version") in (None, 1) and isinstance(model := _field(graph, "model"), str):
        alias = public_name(model, salt=str(metadata.get("slug")))
        if alias != model:
            metadata |= {RECORD_KEY: metadata[RECORD_KEY] | {"model": alias}, "scan": alias}
    # circuit-tracer writes the path of local transcoders in these places.
    for key in metadata.keys() & {"scan", "transcoder_list"}:
        metadata[key] = _without_folders(metadata[key])
    if isinstance(info := metadata.get("info"), dict) and "transcoder_set" in info:
        metadata["info"] = info | {"transcoder_set": _without_folders(info["transcoder_set"])}
    return metadata


def _without_folders(value: object) -> object:
    if isinstance(value, list):
        return list(map(_without_folders, value))
    if isinstance(value, str) and (
        _PATH_START.match(value) or ("/" in value and is_local_folder(value))
    ):
        return "local-transcoders"
    return value


def _field(graph: AttributionGraph, name: str) -> Any:
    record = graph.metadata.get(RECORD_KEY)
    return record.get(name) if isinstance(record, dict) else None


def _decoded(graph: AttributionGraph, key: str, shape: Any) -> Any:
    try:
        return msgspec.json.decode(graph.document[key], type=shape)
    except msgspec.ValidationError as error:
        raise GraphFormatError(f"{graph.name}: the traced {key} are damaged: {error}") from None
