"""Skeletons of traces with a baseline. The tracer has chosen the nodes; here they are grouped."""

from collections import defaultdict

import numpy as np

from graph_skel.errors import OptionError
from graph_skel.formats.traced import has_baseline, read_measured, read_record
from graph_skel.graph import MAX_PINS, AttributionGraph, Indices
from graph_skel.grouping.method import Group
from graph_skel.scoring.roles import token_name
from graph_skel.text import quoted

#: Heads that do one thing are a group of their own if their effects come to this share of the gap.
MIN_GROUP_SHARE = 0.08


def applies(graph: AttributionGraph) -> bool:
    """Whether ``graph`` was traced with a baseline."""
    return has_baseline(graph)


def select(graph: AttributionGraph, size: int | None) -> Indices:
    """The ``size`` best-ranked heads and neurons, the tokens that differ, and the logit.

    By default, and at the size that was traced, these are the nodes that the tracer chose and
    tested together. Any other size adds its runners-up, or leaves out the last of its choice.
    """
    if size is not None and size < 0:
        raise OptionError(f"size is {size}; expected 0 or more")
    measured = graph.derived(read_measured)
    ends = np.flatnonzero(graph.is_logit | graph.is_embedding)
    linked = graph.magnitudes.sum(axis=0)[ends]
    ends = ends[graph.is_logit[ends] | (linked > 0)]
    ranked = sorted(np.flatnonzero(graph.is_feature), key=lambda node: measured[node].rank or 0)
    kept = ranked[: read_record(graph).size if size is None else size][: MAX_PINS - 1]
    # The logit is the last of the ends, and a long prompt may have more of them than fit.
    return np.array([*kept, *ends[len(kept) - MAX_PINS :]], np.intp)


def group(graph: AttributionGraph, nodes: Indices) -> list[Group]:
    """Heads by what they do, and neurons by their position and role. Every group has a label."""
    measured = graph.derived(read_measured)
    score, baseline_score = read_record(graph).scores
    alike = defaultdict(list)
    for node in nodes[graph.is_head[nodes]].tolist():
        alike[graph.positions[node], measured[node].label].append(node)
    groups, others = [], nodes[graph.is_feature[nodes] & ~graph.is_head[nodes]].tolist()
    for (_, label), heads in alike.items():
        if abs(graph.effects[heads]).sum() >= MIN_GROUP_SHARE * abs(score - baseline_score):
            groups.append(Group(tuple(heads), label))
        else:
            others += heads

    rest = defaultdict(list)
    for node in others:
        rest[graph.positions[node], _role_label(graph, node, measured[node].role)].append(node)
    for (_, label), members in rest.items():
        own = {measured[node].label for node in members}
        is_one_kind = graph.is_head[members[0]] and len(own) == 1
        groups.append(Group(tuple(members), own.pop() if is_one_kind else label))
    return groups + [Group((node,)) for node in nodes[~graph.is_feature[nodes]].tolist()]


def _role_label(graph: AttributionGraph, node: int, role: str) -> str:
    at_end = graph.positions[node] == graph.positions[graph.top_logit]
    if graph.is_head[node]:
        aim = {"suppress": ", against the target", "say": ", for the target"}.get(role, "")
        return f"other heads at {'the end' if at_end else token_name(graph, node)}{aim}"
    if role in ("say", "suppress") or (at_end and graph.effects[node] < 0):
        return _output_label(graph, raises=graph.effects[node] > 0)
    against = ", against the target" if graph.effects[node] < 0 else ""
    return f"neurons {'at the end' if at_end else f'on {token_name(graph, node)}'}{against}"


def _output_label(graph: AttributionGraph, raises: bool) -> str:
    target, is_difference, against = graph.outputs[graph.top_logit].partition(" vs ")
    if not is_difference:
        return f"{'say' if raises else 'suppress'} {quoted(target)}"
    first, second = (target, against) if raises else (against, target)
    return f"say {quoted(first)} over {quoted(second)}"
