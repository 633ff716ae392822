"""``graph-skel score``."""

import json
from pathlib import Path
from typing import Annotated

import typer

from graph_skel.cli.console import say, warn_of_notes

_MEANINGS = {
    "nodes": "pinned",
    "features": "pinned, less embeddings, logits and error nodes",
    "groups": "of features; one on its own counts",
    "flow": "of the embedding-to-logit path mass runs through no unpinned feature",
    "direct_flow": "of that mass needs no feature at all, and is counted in flow",
    "error_share": "of the influence on the logits comes from error nodes",
    "replacement": "as on Neuronpedia, which flatters a graph with few error nodes",
    "completeness": "as on Neuronpedia, which flatters a small graph",
    "shared_features": "pinned in both files",
    "jaccard": "of the features pinned in either are pinned in both",
    "ari": "adjusted Rand index of the groups, over the shared features",
}


def score(
    file: Annotated[Path, typer.Argument(help="A skeleton, or any graph with pins.")],
    against: Annotated[
        Path | None, typer.Option(help="Another skeleton of the same graph to compare with.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Say how much of its graph a skeleton explains, whoever made it."""
    from graph_skel.graph import read_graph
    from graph_skel.scoring.agreement import agreement
    from graph_skel.skeleton import pinned_skeleton

    graph = read_graph(file)
    warn_of_notes(graph)
    figures: dict[str, float | None] = dict(pinned_skeleton(graph).figures.as_dict())
    if against is not None:
        other = read_graph(against)
        warn_of_notes(other)
        figures |= agreement(graph, other)._asdict()
    if as_json:
        say(json.dumps(figures))
        return
    for name, value in figures.items():
        shown = f"{value:.3f}" if isinstance(value, float) else "-" if value is None else value
        say(f"{name:16}{shown:>6}  {_MEANINGS[name]}")
