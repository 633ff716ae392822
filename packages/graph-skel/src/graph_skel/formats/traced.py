"""A `Trace` in a graph's JSON: ``metadata.neuron_trace``, and fields of the nodes and links."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from graph_skel.columns import GraphData
from graph_skel.errors import GraphFormatError
from graph_skel.faithfulness import Measure, TaskResult
from graph_skel.formats.json_text import reading
from graph_skel.migrations import trace_version, with_role
from graph_skel.names import Name
from graph_skel.traces import Baseline, Measured, Route, Target, Trace, read_placeholder

RECORD_KEY = "neuron_trace"
#: The ways into a head.
HEAD_INPUTS = "query", "key", "value"


class _Record(msgspec.Struct):
    model: str
    token_ids: tuple[int, ...]
    version: int = 1
    targets: tuple[Target, ...] = ()
    chat: bool = False
    response: str = ""
    error_share: float | None = None
    baseline_ids: tuple[int, ...] = ()
    baseline_tokens: tuple[str, ...] = ()
    scores: tuple[float, ...] = ()
    size: int | None = None
    removed: float | None = None
    alone: float | None = None
    measure: Measure = "logit"
    task: TaskResult | None = None


class _Link(msgspec.Struct, gc=False):
    source: str
    target: str
    weight: float
    query: float | None = None
    key: float = 0.0
    value: float = 0.0
    heads: tuple[tuple[int, int, float], ...] = ()


class _RoutesInFile(Mapping[tuple[int, int], Route]):
    """Decoded at first use: a trace may have millions of links, and only pages need their parts."""

    def __init__(self, links: memoryview, graph: GraphData) -> None:
        self._links, self._graph = links, graph

    @cached_property
    def _routes(self) -> dict[tuple[int, int], Route]:
        node_of = {name: node for node, name in enumerate(self._graph.ids)}
        signs, routes = self._graph.input_signs.tolist(), {}
        with reading("links"):
            links = msgspec.json.decode(self._links, type=list[_Link])
        for link in links:
            inputs = () if link.query is None else (link.query, link.key, link.value)
            if inputs or link.heads:
                route, target = Route(link.weight, inputs, link.heads), node_of[link.target]
                routes[node_of[link.source], target] = (
                    route if signs[target] > 0 else route.times(-1)
                )
        return routes

    def __getitem__(self, link: tuple[int, int]) -> Route:
        return self._routes[link]

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return iter(self._routes)

    def __len__(self) -> int:
        return len(self._routes)


def decode_trace(
    fields: object, document: Mapping[str, memoryview], graph: GraphData
) -> tuple[Trace, set[int]]:
    """The trace whose record has these ``fields``, and the neurons that bear a `Placeholder`."""
    with reading(f"metadata.{RECORD_KEY}"):
        trace_version(msgspec.convert(fields, dict[str, Any]))
        record = msgspec.convert(fields, _Record)
    with reading("nodes"):
        nodes = msgspec.json.decode(document["nodes"], type=list[Measured])
    placeholders = set()
    for node in np.flatnonzero(graph.is_feature).tolist():
        if graph.is_head[node]:
            nodes[node] = replace(nodes[node], action=Name.read(graph.labels[node]))
        elif label := read_placeholder(graph.labels[node]):
            nodes[node] = with_role(nodes[node], label)
            placeholders.add(node)
    trace = Trace(
        model=record.model,
        token_ids=record.token_ids,
        version=record.version,
        targets=record.targets,
        chat=record.chat,
        response=record.response,
        error_share=record.error_share,
        baseline=_baseline(record) if record.baseline_ids else None,
        task=record.task,
        nodes=tuple(nodes),
        routes=_RoutesInFile(document["links"], graph) if record.version > 1 else {},
    )
    return trace, placeholders


def encode_record(trace: Trace) -> dict[str, Any]:
    """``metadata.neuron_trace``."""
    record = _Record(
        trace.model,
        trace.token_ids,
        trace.version,
        trace.targets,
        trace.chat,
        trace.response,
        trace.error_share,
        task=trace.task,
    )
    if other := trace.baseline:
        record.baseline_ids, record.baseline_tokens = other.token_ids, other.tokens
        record.scores, record.size = other.scores, other.size
        record.removed, record.alone, record.measure = other.removed, other.alone, other.measure
    return dict(msgspec.to_builtins(record))


def measured_fields(graph: GraphData, trace: Trace, node: int) -> dict[str, Any]:
    """The fields of a traced node beyond those of any node."""
    measured = trace.nodes[node]
    place, _, position = graph.ids[node].rpartition("_")
    fields: dict[str, Any] = {"jsNodeId": f"{place}-{position}"}
    if graph.is_logit[node]:
        fields["jsNodeId"] = f"L_{graph.features[node]}-{position}"
        fields["is_target_logit"] = node == graph.top_logit
    elif graph.is_feature[node] and not graph.is_head[node]:
        fields |= {"jsNodeId": f"{place}-0", "top_words": measured.top_words}
    known = {name: value for name, value in vars(measured).items() if value not in (None, "", ())}
    known.pop("action", None)  # which is the label
    return fields | known | {"influence": measured.influence}


def route_fields(route: Route) -> dict[str, Any]:
    """The fields of a link that hold its parts."""
    inputs: dict[str, Any] = dict(zip(HEAD_INPUTS, route.inputs, strict=False))
    return inputs | {"heads": route.heads} if route.heads else inputs


def _baseline(record: _Record) -> Baseline:
    size, removed, alone = record.size, record.removed, record.alone
    # Until version 4, a baseline had as many tokens as its prompt.
    length = len(record.baseline_tokens if record.version >= 4 else record.token_ids)
    is_whole = len(record.baseline_ids) == length and len(record.scores) == 2
    if not is_whole or size is None or removed is None or alone is None:
        raise GraphFormatError(f"metadata.{RECORD_KEY}: the record of its baseline is damaged")
    scores = record.scores[0], record.scores[1]
    ids, tokens = record.baseline_ids, record.baseline_tokens
    return Baseline(ids, tokens, scores, size, removed, alone, record.measure)
