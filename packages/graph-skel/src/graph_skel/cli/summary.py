"""A skeleton as text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from graph_skel.faithfulness import DRAWN_PAIR

if TYPE_CHECKING:
    from graph_skel.faithfulness import TaskResult
    from graph_skel.scoring.coverage import Figures
    from graph_skel.skeleton import Skeleton

MAIN_INPUTS = 3
# An edge with a smaller part of its target's input is left to the page.
MIN_SHARE = 0.02


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def headline(figures: "Figures") -> str:
    """The size of a skeleton and how much it explains, in one line."""
    return (
        f"{counted(figures.nodes, 'node')}, {counted(figures.features, 'feature')} in "
        f"{counted(figures.groups, 'group')}; {_explained(figures)}"
    )


def _explained(figures: "Figures") -> str:
    if not figures.graph.baseline:
        return (
            f"flow kept {figures.flow:.0%} ({figures.direct_flow:.0%} needs no feature); "
            f"influence from error nodes {figures.error_share:.0%}"
        )
    if not (shares := _shares_of_gap(figures)):
        return "`graph-skel verify` measures how much they explain"
    removed, alone = shares.values()
    pair = DRAWN_PAIR if _task(figures) else "the pair that they were chosen on"
    return f"on {pair}, removed {removed:.0%} and alone {alone:.0%} of the gap"


def _task(figures: "Figures") -> "TaskResult | None":
    return figures.graph.trace.task if figures.graph.trace else None


def tested(skeleton: "Skeleton") -> Iterator[str]:
    """What comes before the `headline`: a task's held-out figures, or that there are none."""
    graph = skeleton.graph
    if graph.trace and not graph.baseline:
        yield from (
            "Not tested on the model; `graph-skel verify` says whether it explains the prediction.",
            "",
        )
    if not (task := _task(skeleton.figures)):
        return
    yield from (task.verdict, "", *(f"  {line}" for line in task.held_out.table()), "")
    yield "   nodes  alone  removed  error  random circuit's error"
    for point in task.curve:
        yield (
            f"  {point.size:6,}  {point.alone:z5.2f}  {point.removed:z7.2f}  {point.error:5.2f}  "
            f"{point.random.error:5.2f}{'  kept' * (point == task.held_out)}"
        )
    yield ""
    yield f"Drawn on a typical pair: {''.join(graph.tokens[1:])}"
    if (drawn := skeleton.figures.features) < task.held_out.size:
        yield f"The diagram has {drawn} of the circuit's {task.held_out.size:,} nodes."


def _shares_of_gap(figures: "Figures") -> dict[str, float]:
    """``removed`` and ``alone``, if the tracer measured them for just these heads and neurons."""
    graph, pinned = figures.graph, figures.pinned
    if not (graph.trace and graph.baseline):
        return {}
    is_tested = set(graph.trace.chosen) == set(pinned[graph.is_feature[pinned]])
    return {"removed": graph.baseline.removed, "alone": graph.baseline.alone} if is_tested else {}


def outline(skeleton: "Skeleton") -> Iterator[str]:
    """The supernodes from the logits down, each with its strongest inputs and the user's labels."""
    from rich.cells import cell_len

    from graph_skel.text import plain_text

    graph, rows = skeleton.graph, [("supernode", "size", "main inputs, by share of all its input")]
    own_labels: dict[str, list[str]] = {}
    for index in _top_down(skeleton):
        label, members = skeleton.groups[index]
        edges = sorted(
            (e for e in skeleton.edges if e.target == index), key=lambda e: -abs(e.share)
        )
        strong = edges[:1] + [e for e in edges[1:MAIN_INPUTS] if abs(e.share) >= MIN_SHARE]
        main = [e for e in edges if e in strong or e in skeleton.named_edges]
        inputs = ", ".join(f"{skeleton.groups[e.source].label} {e.share:+.0%}" for e in main)
        size = (
            str(len(members)) if graph.is_feature[members[0]] else graph.feature_types[members[0]]
        )
        rows.append((label, size, inputs))
        own_labels[label] = [
            f"{plain_text(graph.labels[n])} ({graph.ids[n]})"
            for n in members
            if n in graph.own_labels
        ]
    width, size_width = (max(cell_len(row[column]) for row in rows) for column in (0, 1))
    for label, size, inputs in rows:
        yield f"  {label}{' ' * (width - cell_len(label))}  {size:>{size_width}}  {inputs}".rstrip()
        yield from (f"    your label: {own}" for own in own_labels.get(label, ()))


def omissions(skeleton: "Skeleton") -> Iterator[str]:
    """A line for each token that matters in the graph and is missing from the skeleton."""
    from graph_skel.similarity.lexical import is_filler

    if (graph := skeleton.graph).baseline:
        return
    for node, share in skeleton.figures.lost_tokens.items():
        token = graph.token(node).strip() or graph.ids[node]
        if is_filler(token):
            continue
        yield f'"{token}" starts {share:.0%} of the flow, and the skeleton keeps almost none of it'


def reasons(skeleton: "Skeleton") -> Iterator[str]:
    """For each kept node, the flow through it and what its score is made of."""
    graph, scores, through = skeleton.graph, skeleton.scores, skeleton.figures.flow_through
    for index in _top_down(skeleton):
        label, members = skeleton.groups[index]
        yield f"  {label}"
        for node in members:
            terms = (f"{name} {x:.3f}" for name, x in scores.explain(node).items() if x >= 5e-4)
            yield f"    {graph.ids[node]} {graph.labels[node]}".rstrip()
            yield (
                f"      carries {through[node]:.1%} of the flow; "
                f"score {scores.total[node]:.3f} = {' + '.join(terms) or 0}"
            )


def record(skeleton: "Skeleton") -> dict[str, Any]:
    """What `headline` and `outline` say, for programs."""
    figures, names = skeleton.figures, "nodes features groups flow direct_flow error_share"
    return {
        "graph": skeleton.graph.name,
        **{n: getattr(figures, n) for n in names.split()},
        **(_of_task(task) if (task := _task(figures)) else _shares_of_gap(figures)),
        "supernodes": [
            {"label": label, "nodes": [skeleton.graph.ids[node] for node in members]}
            for label, members in skeleton.groups
        ],
        "edges": [edge._asdict() for edge in skeleton.edges],
    }


def _of_task(task: "TaskResult") -> dict[str, Any]:
    import msgspec

    figures = msgspec.to_builtins({"held_out": task.held_out, "curve": task.curve})
    return {"verdict": task.verdict, "explains": task.held_out.explains, **figures}


def _top_down(skeleton: "Skeleton") -> list[int]:
    logit = [skeleton.graph.is_logit[group.members[0]] for group in skeleton.groups]
    places = range(len(logit))
    return [i for i in places if logit[i]] + [i for i in reversed(places) if not logit[i]]
