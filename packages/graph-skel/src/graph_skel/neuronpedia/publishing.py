"""Saving a skeleton as a subgraph on Neuronpedia."""

import logging
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from graph_skel.errors import GraphFormatError, OptionError
from graph_skel.formats.numbering import HAIKU_SCAN
from graph_skel.formats.params import neuronpedia_key
from graph_skel.graph import AttributionGraph, GraphLike, as_graph, parse_graph
from graph_skel.neuronpedia.addresses import as_model, page_url, site_address, subgraph
from graph_skel.neuronpedia.client import Neuronpedia, NeuronpediaError
from graph_skel.neuronpedia.uploading import upload_graph

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Publication:
    """Where a skeleton now is, and what had to be sent."""

    url: str
    uploaded_graph: bool
    saved_subgraph: bool


class _Hosted(msgspec.Struct):
    url: str
    prompt: str


class _Listed(msgspec.Struct):
    subgraphs: list[dict[str, Any]]


class _Saved(msgspec.Struct, rename="camel"):
    subgraph_id: str


def publish(
    graph: GraphLike,
    *,
    model_id: str | None = None,
    slug: str | None = None,
    name: str = "graph-skel",
    source_set: str | None = None,
    site: Neuronpedia | None = None,
) -> Publication:
    """Save a skeleton's pins, supernodes and labels, uploading its graph if need be.

    Nothing on the site is overwritten, and what you have already saved is not saved twice.

    Args:
        graph: A skeleton or a graph with pins, in any form that `as_graph` takes.
        model_id: Neuronpedia's id of the model. By default the graph's ``scan``.
        slug: The graph's name on the site. By default its own.
        name: The name of the saved subgraph.
        source_set: Neuronpedia's name for the transcoders, whose dashboards an uploaded graph
            shows. By default the one that the graph names.
        site: The site and key. By default those in the environment.

    Returns:
        The address that opens the skeleton, and what had to be sent.
    """
    graph, site = as_graph(graph), site or Neuronpedia()
    model, slug = site_address(graph, model_id, slug)
    graph = as_model(graph, model)
    pins, supernodes = subgraph(graph)
    if not site.has_key:
        raise OptionError(
            "NEURONPEDIA_API_KEY is not set; the key is under Settings on Neuronpedia"
        )
    place = {"modelId": model, "slug": slug}
    # First, since it is the one route that checks the key without changing anything.
    earlier = site.call("graph/subgraph/list", place, reply=_Listed).subgraphs
    # The site fetches the Haiku graphs from their authors. Its own record of one is an empty stub.
    served = model == HAIKU_SCAN
    hosted = None if served else _find_graph(site, model, slug)
    if uploads := not (served or hosted):
        copy = upload_graph(site, graph, model, slug, source_set)
    else:
        copy = _hosted_copy(site, graph, hosted, slug) if hosted else graph
    clerps = _labels(graph, copy)
    content = {"displayName": name, "pinnedIds": pins, "supernodes": supernodes, "clerps": clerps}
    found = next((old.get("id") for old in earlier if content.items() <= old.items()), None)
    body = {**place, **content, "pruningThreshold": None, "densityThreshold": None}
    saved = (
        found or site.call("graph/subgraph/save", body, reply=_Saved, repeatable=False).subgraph_id
    )
    url = page_url(site.url, model, {"slug": slug, "subgraph": saved})
    return Publication(url, uploaded_graph=uploads, saved_subgraph=not found)


def _find_graph(site: Neuronpedia, model: str, slug: str) -> _Hosted | None:
    try:
        return site.call(f"graph/{model}/{slug}", reply=_Hosted)
    except NeuronpediaError as error:
        if error.status != 404:
            raise
        return None


def _hosted_copy(
    site: Neuronpedia, graph: AttributionGraph, hosted: _Hosted, slug: str
) -> AttributionGraph:
    """The site's copy of ``graph``. Slugs are first come, first served, so it may be another."""
    taken = f'Neuronpedia has another graph named "{slug}" ({{}}); choose a new name with `slug`'
    if hosted.prompt != (graph.metadata.get("prompt") or "".join(graph.tokens)):
        raise OptionError(taken.format("its prompt differs"))
    try:
        copy = parse_graph(site.get_file(hosted.url))
    except (NeuronpediaError, GraphFormatError) as error:
        logger.warning("only the prompt was compared with Neuronpedia's copy: %s", error)
        return graph
    if missing := {graph.pin_ids[node] for node in graph.pins} - set(copy.pin_ids):
        raise OptionError(taken.format(f"it lacks {len(missing)} of the pinned nodes"))
    return copy


def _labels(graph: AttributionGraph, copy: AttributionGraph) -> list[list[str]]:
    """``clerps`` for pinned features and a person's own labels, keyed as in the site's ``copy``.

    Without them the site shows its own explanations, whatever labels the file has.
    """
    node_in_copy = {copy.ids[node]: node for node in np.flatnonzero(copy.is_feature).tolist()}
    return [
        [neuronpedia_key(copy, node_in_copy[graph.ids[node]]), graph.labels[node]]
        for node in dict.fromkeys([*graph.pins, *sorted(graph.own_labels)])
        if graph.is_feature[node] and graph.labels[node] and graph.ids[node] in node_in_copy
    ]
