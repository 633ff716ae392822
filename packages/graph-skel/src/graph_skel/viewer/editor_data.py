"""What the scripts of a skeleton's page are told. There, as here, a node is its index."""

import base64
import hashlib
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import msgspec
import numpy as np

from graph_skel.errors import OptionError
from graph_skel.findings import Findings
from graph_skel.formats.pins import query_params
from graph_skel.formats.traced import has_baseline, read_measured, read_record, recorded_error_share
from graph_skel.formats.writer import around_params
from graph_skel.graph import MAX_PINS, AttributionGraph, Indices
from graph_skel.scoring.coverage import LOST, MAIN_TOKEN
from graph_skel.scoring.paths import Flow
from graph_skel.scoring.roles import token_name
from graph_skel.skeleton import Skeleton
from graph_skel.viewer.graph_data import always_drawable, graph_data, group_data
from graph_skel.viewer.saved_edits import saved_edits

# A larger file stays out of its page, which then offers the qParams alone.
MAX_EMBEDDED_BYTES = 32_000_000
# Of a graph with more links, the page can pin only the best-scoring nodes, which have this many.
MAX_PAGE_LINKS = 500_000
# Half as many again as Neuronpedia lets a user pin. Far more, ungrouped, would stall the layout.
MAX_DRAWN_NODES = 300


def editor_data(
    skeleton: Skeleton, sizes: Sequence[Skeleton], findings: Findings | None
) -> dict[str, Any]:
    """The scripts' ``DATA``, for ``skeleton``, its other ``sizes`` and what was found of it."""
    graph = skeleton.graph
    if not 0 < len(skeleton.nodes) <= MAX_DRAWN_NODES:
        raise OptionError(
            f"{len(skeleton.nodes):,} nodes are pinned; the page draws 1 to {MAX_DRAWN_NODES:,}"
        )
    edits = saved_edits(skeleton, sizes)
    if all(
        label in edits.shaped
        for label, nodes in skeleton.groups
        if graph.is_feature[[*nodes]].any()
    ):
        # A person's groups stay whole, so a smaller size could take nothing away.
        sizes = [each for each in sizes if each.figures.features > skeleton.figures.features]
    by_size = {each.figures.features: each for each in [*sizes, skeleton]}
    skeletons = [by_size[size] for size in sorted(by_size)]
    everything = np.arange(len(graph))
    linked = _pinnable(skeleton, np.concatenate([each.nodes for each in skeletons]))
    groups = [group_data(each.groups, everything) for each in skeletons]
    name, start = graph.name.removesuffix("_skeleton"), skeletons.index(skeleton)
    for group in groups[start]:
        group |= {"isOwn": group["label"] in edits.shaped, "isNamed": group["label"] in edits.named}
    # A draft names nodes by number, so it fits only a page that agrees in all these. The scale
    # tells the pages of verify and steer apart.
    identity = [name, graph.ids, linked.tolist(), skeleton.groups, findings and findings.scale]
    has_errors = graph.is_error.any() or recorded_error_share(graph) is not None
    return {
        "name": name,
        "graph": graph_data(skeleton, everything, linked),
        "baseline": _baseline(graph) if has_baseline(graph) else None,
        "sizes": groups,
        "start": start,
        "unpinned": edits.unpinned,
        "startKey": _key(skeleton.nodes[graph.is_feature[skeleton.nodes]]),
        "draftKey": f"graph-skel {hashlib.sha256(msgspec.json.encode(identity)).hexdigest()}",
        "flow": _flow(graph, linked),
        "errorShare": skeleton.figures.error_share if has_errors else None,
        "findings": findings and {**vars(findings), "marks": None},
        "marks": _marks(skeleton, findings) if findings else {},
        "maxPins": MAX_PINS,
        "params": [
            (key, msgspec.json.encode(value).decode())
            for key, value in query_params(graph, [], []).items()
        ],
        "file": _packed_file(graph),
    }


def _pinnable(skeleton: Skeleton, pins: Indices) -> Indices:
    """``pins``, and as many of the best-scoring other nodes as `MAX_PAGE_LINKS` has room for."""
    graph = skeleton.graph
    needed = np.union1d(pins, always_drawable(graph))
    ranked, count = np.argsort(-skeleton.scores.total, kind="stable"), len(graph)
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


def _baseline(graph: AttributionGraph) -> dict[str, Any]:
    """The second prompt, and what the tracer measured of the heads and neurons that it chose."""
    record = read_record(graph)
    ranks = enumerate(measured.rank for measured in graph.derived(read_measured))
    chosen = [node for node, rank in ranks if rank is not None and rank < (record.size or 0)]
    return {
        "prompt": "".join(record.baseline_tokens),
        "key": _key(chosen),
        "removed": record.removed,
        "alone": record.alone,
    }


def _marks(skeleton: Skeleton, findings: Findings) -> dict[str, dict[str, Any]]:
    """Keyed by members, so that a finding survives a renaming, and no other edit."""
    members_of = dict(skeleton.groups)
    if unknown := [label for label in findings.marks if label not in members_of]:
        raise OptionError(f"there is a finding for {unknown[0]!r}, but no such supernode")
    return {_key(members_of[label]): asdict(mark) for label, mark in findings.marks.items()}


def _key(nodes: Iterable[int]) -> str:
    return ",".join(map(str, sorted(nodes)))


def _packed_file(graph: AttributionGraph) -> list[str] | None:
    """The file's bytes before and after the value of ``qParams``, deflated, in base 64."""
    if not 0 < sum(map(len, graph.document.values())) <= MAX_EMBEDDED_BYTES:
        return None
    return [
        base64.b64encode(zlib.compress(b"".join(pieces), level=1)).decode()
        for pieces in around_params(graph)
    ]
