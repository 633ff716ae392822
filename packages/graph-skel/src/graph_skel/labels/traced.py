"""Names for groups of traced heads and neurons, from what the tracer measured of each."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graph_skel.columns import Floats, Indices
from graph_skel.graph import AttributionGraph
from graph_skel.names import AGAINST, Name
from graph_skel.scoring.roles import is_contradicted, token_name
from graph_skel.text import quoted
from graph_skel.traces import THE_END, Measured

# A word that fewer neurons promote is often noise, and says nothing of their group.
MIN_PROMOTERS = 3
#: Heads that do one thing are a main step if their effects come to this share of the gap.
MAJOR_SHARE = 0.08


def neuron_name(graph: AttributionGraph, neurons: Indices) -> Name | None:
    """What holds for most of these neurons: ``background``, ``promote “them”`` or ``on “Paris”``.

    None if they are not the tracer's, or if they sit on the last token: nearly all neurons sit
    there, so their wiring says more.
    """
    traced = [_measured(graph, node) for node in neurons if node in graph.placeholders]
    majority = len(neurons) // 2 + 1
    if sum(neuron.role == "background" for neuron in traced) >= majority:
        return Name("background")
    words = Counter(word for neuron in traced for word in neuron.top_words)
    shared = [word for word, count in words.most_common(1) if count >= max(majority, MIN_PROMOTERS)]
    outputs = [n for n, output in enumerate(graph.outputs) if output.strip().lower() in shared]
    if shared and not is_contradicted(graph, neurons, outputs, 1):
        return Name.listing("promote", [quoted(shared[0])])
    earlier = neurons[graph.positions[neurons] < graph.positions[graph.top_logit]]
    if len(traced) < majority or len(earlier) < majority:
        return None
    return Name("on", *_tokens_under(graph, neurons.tolist()))


def contrast_name(graph: AttributionGraph, nodes: Sequence[int]) -> Name:
    """With a baseline: what the group's heads do, or else its members' kind, place and sign."""
    actions = {head_action(graph, node) for node in nodes}
    if action := actions.pop() if len(actions) == 1 else main_action(graph, nodes):
        return action
    if len(roles := {role_name(graph, node) for node in nodes}) == 1:
        return roles.pop()
    is_against = bool((gap_shares(graph, nodes) < 0).all())
    return _placed(graph, nodes, AGAINST if is_against and _holds(graph, nodes, -1) else "")


def head_action(graph: AttributionGraph, node: int) -> Name | None:
    """What ``node`` does, if it is a traced head."""
    return _measured(graph, node).action


def main_action(graph: AttributionGraph, nodes: Sequence[int]) -> Name | None:
    """What heads do that are a main step, and have most of the effect of ``nodes``."""
    heads = defaultdict(list)
    for node in nodes:
        if action := head_action(graph, node):
            heads[action].append(node)
    half = abs(gap_shares(graph, nodes)).sum() / 2
    main = (action for action, each in heads.items() if abs(gap_shares(graph, each)).sum() > half)
    return next((action for action in main if is_major(graph, heads[action])), None)


def is_major(graph: AttributionGraph, nodes: Sequence[int]) -> bool:
    """Whether the effects of ``nodes`` come to `MAJOR_SHARE` of the gap to the baseline."""
    return bool(abs(gap_shares(graph, nodes)).sum() >= MAJOR_SHARE)


def gap_shares(graph: AttributionGraph, nodes: Sequence[int]) -> Floats:
    """Each node's effect over the size of the gap. In a task's circuit, both are over all pairs."""
    if graph.trace and graph.trace.task:
        return np.array([_measured(graph, node).task_share or 0 for node in nodes], float)
    score, baseline_score = graph.baseline.scores if graph.baseline else (1, 0)
    return np.asarray(graph.effects[list(nodes)] / (abs(score - baseline_score) or 1))


def place_of(graph: AttributionGraph, node: int) -> str | int:
    """Where a node acts: `THE_END`, its place across the pairs of a task, or else its position."""
    position = int(graph.positions[node])
    is_last = position == graph.positions[graph.top_logit]
    return _measured(graph, node).place or (THE_END if is_last else position)


def role_name(graph: AttributionGraph, node: int) -> Name:
    """A node's kind, place and sign, or what it does to the answer if it is a neuron at the end."""
    measured, (share,) = _measured(graph, node), gap_shares(graph, [node])
    if graph.is_head[node]:
        remark = {"suppress": AGAINST, "say": ", for the target"}.get(measured.role, "")
        return _placed(graph, [node], remark)
    at_end, sign = place_of(graph, node) == THE_END, 1 if share > 0 else -1
    if not _holds(graph, [node], sign):
        return _placed(graph, [node], "")
    if not (at_end and (measured.role in ("say", "suppress") or share < 0)):
        return _placed(graph, [node], AGAINST if share < 0 else "")
    if measured.place:
        return Name.listing("say" if sign > 0 else "suppress", ["the target"], sign)
    target, is_difference, against = graph.outputs[graph.top_logit].partition(" vs ")
    if is_difference:
        return Name("say", "{} over {}", (quoted(target), quoted(against))[::sign], sign)
    return Name.listing("say" if sign > 0 else "suppress", [quoted(target)], sign)


def _holds(graph: AttributionGraph, nodes: Sequence[int], sign: int) -> bool:
    """Whether ``nodes`` may be said to move the target that way. One pair cannot refute a task."""
    is_task = bool(graph.trace and graph.trace.task)
    return is_task or not is_contradicted(graph, nodes, [graph.top_logit], sign)


def _placed(graph: AttributionGraph, nodes: Sequence[int], remark: str) -> Name:
    is_head = graph.is_head[list(nodes)]
    kind = "other heads" if is_head.all() else "heads and neurons" if is_head.any() else "neurons"
    name = Name(kind, "at the end", sign=-1 if remark == AGAINST else 0, remark=remark)
    if all(place_of(graph, node) == THE_END for node in nodes):
        return name
    earlier = [node for node in nodes if place_of(graph, node) != THE_END]
    pattern, tokens = _tokens_under(graph, earlier)
    pattern += f" and at {THE_END}" * (len(earlier) < len(nodes))
    return replace(name, pattern=f"{'at' if is_head.any() else 'on'} {pattern}", tokens=tokens)


def _tokens_under(graph: AttributionGraph, nodes: Sequence[int]) -> tuple[str, tuple[str, ...]]:
    """A pattern and its tokens: one or two, or else the first and the last."""
    in_order = sorted(nodes, key=graph.positions.item)
    tokens = tuple(
        dict.fromkeys(_measured(graph, n).place or token_name(graph, n) for n in in_order)
    )
    if len(tokens) > 2:
        return "{} … {}", (tokens[0], tokens[-1])
    between = " and " if _measured(graph, nodes[0]).place else ", "
    return between.join(["{}"] * len(tokens)), tokens


def _measured(graph: AttributionGraph, node: int) -> Measured:
    return graph.trace.nodes[node] if graph.trace else Measured()
