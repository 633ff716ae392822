"""Names for groups of traced heads and neurons, from what the tracer measured of each."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from graph_skel.columns import Indices
from graph_skel.graph import AttributionGraph
from graph_skel.names import AGAINST, Name
from graph_skel.scoring.roles import is_contradicted, token_name
from graph_skel.text import quoted
from graph_skel.traces import Measured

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
    is_against = bool((graph.effects[list(nodes)] < 0).all())
    is_against = is_against and not is_contradicted(graph, nodes, [graph.top_logit], -1)
    return _placed(graph, nodes, AGAINST if is_against else "")


def head_action(graph: AttributionGraph, node: int) -> Name | None:
    """What ``node`` does, if it is a traced head."""
    return _measured(graph, node).action


def main_action(graph: AttributionGraph, nodes: Sequence[int]) -> Name | None:
    """What heads do that are a main step, and have most of the effect of ``nodes``."""
    heads = defaultdict(list)
    for node in nodes:
        if action := head_action(graph, node):
            heads[action].append(node)
    half = abs(graph.effects[list(nodes)]).sum() / 2
    main = (action for action, each in heads.items() if abs(graph.effects[each]).sum() > half)
    return next((action for action in main if is_major(graph, heads[action])), None)


def is_major(graph: AttributionGraph, heads: list[int]) -> bool:
    """Whether the effects of ``heads`` come to `MAJOR_SHARE` of the gap to the baseline."""
    score, baseline_score = graph.baseline.scores if graph.baseline else (0, 0)
    return bool(abs(graph.effects[heads]).sum() >= MAJOR_SHARE * abs(score - baseline_score))


def role_name(graph: AttributionGraph, node: int) -> Name:
    """A node's kind, place and sign, or what it does to the answer if it is a neuron at the end."""
    role, effect = _measured(graph, node).role, graph.effects[node]
    if graph.is_head[node]:
        return _placed(
            graph, [node], {"suppress": AGAINST, "say": ", for the target"}.get(role, "")
        )
    at_end = graph.positions[node] == graph.positions[graph.top_logit]
    sign = 1 if effect > 0 else -1
    if is_contradicted(graph, [node], [graph.top_logit], sign):
        return _placed(graph, [node], "")
    if role not in ("say", "suppress") and not (at_end and effect < 0):
        return _placed(graph, [node], AGAINST if effect < 0 else "")
    target, is_difference, against = graph.outputs[graph.top_logit].partition(" vs ")
    if is_difference:
        return Name("say", "{} over {}", (quoted(target), quoted(against))[::sign], sign)
    return Name.listing("say" if sign > 0 else "suppress", [quoted(target)], sign)


def _placed(graph: AttributionGraph, nodes: Sequence[int], remark: str) -> Name:
    is_head = graph.is_head[list(nodes)]
    kind = "other heads" if is_head.all() else "heads and neurons" if is_head.any() else "neurons"
    name = Name(kind, "at the end", sign=-1 if remark == AGAINST else 0, remark=remark)
    if (graph.positions[list(nodes)] == graph.positions[graph.top_logit]).all():
        return name
    pattern, tokens = _tokens_under(graph, nodes)
    return replace(name, pattern=f"{'at' if is_head.any() else 'on'} {pattern}", tokens=tokens)


def _tokens_under(graph: AttributionGraph, nodes: Sequence[int]) -> tuple[str, tuple[str, ...]]:
    """A pattern and its tokens: one or two, or else the first and the last."""
    in_order = sorted(nodes, key=graph.positions.item)
    tokens = tuple(dict.fromkeys(token_name(graph, node) for node in in_order))
    if len(tokens) > 2:
        return "{} … {}", (tokens[0], tokens[-1])
    return ", ".join(["{}"] * len(tokens)), tokens


def _measured(graph: AttributionGraph, node: int) -> Measured:
    return graph.trace.nodes[node] if graph.trace else Measured()
