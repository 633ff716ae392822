"""What the scripts of a skeleton's page are told. There, as here, a node is its index."""

import base64
import hashlib
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import msgspec
import numpy as np

from graph_skel.columns import MAX_PINS, Indices
from graph_skel.errors import OptionError
from graph_skel.findings import Findings
from graph_skel.formats.params import query_params
from graph_skel.formats.writer import around_params, file_fields
from graph_skel.graph import AttributionGraph
from graph_skel.scoring.coverage import LOST, MAIN_TOKEN, error_share
from graph_skel.scoring.impact import Scores
from graph_skel.scoring.paths import Flow
from graph_skel.scoring.roles import token_name
from graph_skel.traces import Trace
from graph_skel.viewer.graph_data import always_drawable, graph_data, group_data
from graph_skel.viewer.saved_edits import SavedEdits
from graph_skel.viewer.templates import fill_template, run_scripts

# A larger file stays out of its page, which then offers the qParams alone.
MAX_EMBEDDED_BYTES = 32_000_000
# Of a graph with more links, the page can pin only the best-scoring nodes, which have this many.
MAX_PAGE_LINKS = 500_000
# Half as many again as Neuronpedia lets a user pin. Far more, ungrouped, would stall the layout.
MAX_DRAWN_NODES = 300
_SCRIPTS = "edits history figures summary download curve panel search group_panel app"


def editor_page(
    graph: AttributionGraph,
    scores: Scores,
    edits: SavedEdits,
    sizes: Sequence[AttributionGraph] = (),
    findings: Findings | None = None,
) -> str:
    """The page of the skeleton that ``graph`` pins, with its other ``sizes`` and ``findings``."""
    data = editor_data(graph, scores, edits, sizes, findings)
    return fill_template("editor", _SCRIPTS, data)


def editor_svg(graph: AttributionGraph, scores: Scores, findings: Findings | None) -> str:
    """The file that a fresh page of the skeleton exports."""
    _check_drawable(graph)
    data = _diagram_data(graph, scores, np.union1d(graph.pins, always_drawable(graph)), findings)
    data["groups"] = group_data(graph.supernodes, np.arange(len(graph)))
    return str(run_scripts("editor", "figures summary", data, "freshFigure()"))


def editor_data(
    graph: AttributionGraph,
    scores: Scores,
    edits: SavedEdits,
    sizes: Sequence[AttributionGraph],
    findings: Findings | None,
) -> dict[str, Any]:
    """The scripts' ``DATA``."""
    _check_drawable(graph)
    features = _pinned_features(graph)
    if all(
        label in edits.shaped
        for label, nodes in graph.supernodes
        if graph.is_feature[[*nodes]].any()
    ):
        # A person's groups stay whole, so a smaller size could take nothing away.
        sizes = [each for each in sizes if len(_pinned_features(each)) > len(features)]
    by_size = {len(_pinned_features(each)): each for each in [*sizes, graph]}
    skeletons = [by_size[size] for size in sorted(by_size)]
    everything = np.arange(len(graph))
    linked = _pinnable(graph, scores, np.concatenate([each.pins for each in skeletons]))
    groups = [group_data(each.supernodes, everything) for each in skeletons]
    name, start = graph.name.removesuffix("_skeleton"), skeletons.index(graph)
    for group in groups[start]:
        group |= {"isOwn": group["label"] in edits.shaped, "isNamed": group["label"] in edits.named}
    # A draft names nodes by number, so it fits only a page that agrees in all these. The scale
    # tells the pages of verify and steer apart.
    identity = [name, graph.ids, linked.tolist(), graph.supernodes, findings and findings.scale]
    return _diagram_data(graph, scores, linked, findings) | {
        "name": name,
        "sizes": groups,
        "start": start,
        "unpinned": edits.unpinned,
        "draftKey": f"graph-skel {hashlib.sha256(msgspec.json.encode(identity)).hexdigest()}",
        "maxPins": MAX_PINS,
        "params": [
            (key, msgspec.json.encode(value).decode())
            for key, value in query_params(graph, [], []).items()
        ],
        "file": _packed_file(graph),
    }


def _check_drawable(graph: AttributionGraph) -> None:
    if not 0 < len(graph.pins) <= MAX_DRAWN_NODES:
        raise OptionError(
            f"{len(graph.pins):,} nodes are pinned; the page draws 1 to {MAX_DRAWN_NODES:,}"
        )


def _diagram_data(
    graph: AttributionGraph, scores: Scores, linked: Indices, findings: Findings | None
) -> dict[str, Any]:
    """What ``summary.js`` needs to draw any groups of the ``linked`` nodes, with their figures."""
    has_errors = graph.is_error.any() or (graph.trace and graph.trace.error_share is not None)
    return {
        "graph": graph_data(graph, scores, np.arange(len(graph)), linked),
        "baseline": graph.trace and _baseline(graph.trace),
        "startKey": _key(_pinned_features(graph)),
        "flow": _flow(graph, linked),
        "errorShare": error_share(graph) if has_errors else None,
        "findings": findings and {**vars(findings), "marks": None},
        "marks": _marks(graph, findings) if findings else {},
    }


def _pinned_features(graph: AttributionGraph) -> list[int]:
    return [node for node in graph.pins if graph.is_feature[node]]


def _pinnable(graph: AttributionGraph, scores: Scores, pins: Indices) -> Indices:
    """``pins``, and as many of the best-scoring other nodes as `MAX_PAGE_LINKS` has room for."""
    needed = np.union1d(pins, always_drawable(graph))
    ranked, count = np.argsort(-scores.total, kind="stable"), len(graph)
    while True:
        nodes = np.union1d(needed, ranked[:count])
        is_kept = np.isin(np.arange(len(graph)), nodes)
        links = graph.weights if count == len(graph) else graph.weights[nodes]
        if not count or is_kept[links.indices].sum() <= MAX_PAGE_LINKS:
            return nodes
        count //= 2


def _flow(graph: AttributionGraph, linked: Indices) -> dict[str, Any]:
    """What ``figures.js`` needs to work out the flow and the lost tokens for any pins."""
    flow = graph.derived(Flow)
    started = flow.through(graph.is_feature) * graph.is_embedding / (flow.total or 1)
    order = np.concatenate(graph.waves)
    return {
        "order": order[np.isin(order, linked)].tolist(),
        "starts": linked[flow.starts[linked]].tolist(),
        "total": flow.total,
        "mainTokens": [
            {"index": node, "token": token_name(graph, node), "share": float(started[node])}
            for node in np.flatnonzero(started >= MAIN_TOKEN).tolist()
        ],
        "lostBelow": LOST,
    }


def _baseline(trace: Trace) -> dict[str, Any] | None:
    """The second prompt, and what the tracer measured of the heads and neurons that it chose."""
    if trace.baseline is None:
        return None
    task = trace.task
    return {
        "task": task and msgspec.to_builtins(task) | {"verdict": task.verdict, "chosen_on": None},
        "prompt": "".join(trace.baseline.tokens),
        "key": _key(trace.chosen),
        "removed": trace.baseline.removed,
        "alone": trace.baseline.alone,
    }


def _marks(graph: AttributionGraph, findings: Findings) -> dict[str, dict[str, Any]]:
    """Keyed by members, so that a finding survives a renaming, and no other edit."""
    members_of = dict(graph.supernodes)
    if unknown := [label for label in findings.marks if label not in members_of]:
        raise OptionError(f"there is a finding for {unknown[0]!r}, but no such supernode")
    return {_key(members_of[label]): asdict(mark) for label, mark in findings.marks.items()}


def _key(nodes: Iterable[int]) -> str:
    return ",".join(map(str, sorted(nodes)))


def _packed_file(graph: AttributionGraph) -> list[str] | None:
    """The file's bytes before and after the value of ``qParams``, deflated, in base 64."""
    fields = file_fields(graph)
    if sum(map(len, fields.values())) > MAX_EMBEDDED_BYTES:
        return None
    return [
        base64.b64encode(zlib.compress(b"".join(pieces), level=1)).decode()
        for pieces in around_params(fields)
    ]
