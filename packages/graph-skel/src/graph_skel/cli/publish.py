"""``graph-skel publish``."""

from pathlib import Path
from typing import Annotated

import typer

from graph_skel.cli.console import say, warn, warn_of_notes


def publish(
    file: Annotated[Path, typer.Argument(help="A skeleton, or any graph with pins.")],
    model_id: Annotated[
        str | None, typer.Option(help="Neuronpedia's id of the model. Default: the graph's scan.")
    ] = None,
    slug: Annotated[
        str | None, typer.Option(help="The graph's name on Neuronpedia. Default: its own slug.")
    ] = None,
    name: Annotated[str, typer.Option(help="The name of the saved subgraph.")] = "graph-skel",
    source_set: Annotated[
        str | None,
        typer.Option(help="Neuronpedia's name for the transcoders. Default: as the graph says."),
    ] = None,
    viewer_url: Annotated[
        str | None, typer.Option(help="Where circuit-tracer's viewer is. Default: localhost:8041.")
    ] = None,
    links_only: Annotated[
        bool, typer.Option("--links_only", help="Send nothing; only print the addresses.")
    ] = False,
) -> None:
    """Save a skeleton to Neuronpedia, and print the addresses that open it.

    Needs NEURONPEDIA_API_KEY. A graph that is not there yet is uploaded, and anyone with its
    address can read it.
    """
    from graph_skel.graph import read_graph
    from graph_skel.neuronpedia import addresses, publishing
    from graph_skel.neuronpedia.client import Neuronpedia

    graph = read_graph(file)
    warn_of_notes(graph)
    say(f"circuit-tracer: {addresses.circuit_tracer_url(graph, viewer_url)}")
    if links_only:
        if url := addresses.neuronpedia_url(graph, Neuronpedia().url, model_id, slug):
            say(f"Neuronpedia, if it hosts the graph: {url}")
        return
    done = publishing.publish(graph, model_id=model_id, slug=slug, name=name, source_set=source_set)
    if done.uploaded_graph:
        warn("uploaded the graph")
    warn("saved the skeleton" if done.saved_subgraph else "the skeleton was already saved")
    say(f"Neuronpedia: {done.url}")
