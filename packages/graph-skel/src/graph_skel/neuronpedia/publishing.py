"""Saving a skeleton as a subgraph on Neuronpedia."""

import logging
from dataclasses import dataclass
from typing import Any

import msgspec

from graph_skel.errors import GraphFormatError, OptionError
from graph_skel.formats.reader import parse_graph
from graph_skel.graph import AttributionGraph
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
    graph: AttributionGraph,
    *,
    model_id: str | None = None,
    slug: str | None = None,
    name: str = "graph-skel",
    site: Neuronpedia | None = None,
) -> Publication:
    """Save the graph's pins and supernodes, after uploading the graph if the site lacks it.

    ``model_id`` and ``slug`` default to the graph's own. Nothing on the site is overwritten, and
    a skeleton that you have already saved there is not saved twice.
    """
    site = site or Neuronpedia()
    model, slug = site_address(graph, model_id, slug)
    graph = as_model(graph, model)
    pins, supernodes = subgraph(graph)
    if not site.has_key:
        raise OptionError(
            "NEURONPEDIA_API_KEY is not set; the key is under Settings on Neuronpedia. "
            "--links_only needs none"
        )
    place = {"modelId": model, "slug": slug}
    # First, since it is the one route that checks the key without changing anything.
    earlier = site.call("graph/subgraph/list", place, reply=_Listed).subgraphs
    hosted = _find_graph(site, model, slug)
    if hosted is None:
        upload_graph(site, graph, model, slug)
    clerps = _labels_to_add(site, graph, hosted, slug) if hosted else []
    content = {"displayName": name, "pinnedIds": pins, "supernodes": supernodes, "clerps": clerps}
    found = next((old.get("id") for old in earlier if content.items() <= old.items()), None)
    body = {**place, **content, "pruningThreshold": None, "densityThreshold": None}
    saved = (
        found or site.call("graph/subgraph/save", body, reply=_Saved, repeatable=False).subgraph_id
    )
    url = page_url(site.url, model, {"slug": slug, "subgraph": saved})
    return Publication(url, uploaded_graph=hosted is None, saved_subgraph=not found)


def _find_graph(site: Neuronpedia, model: str, slug: str) -> _Hosted | None:
    try:
        return site.call(f"graph/{model}/{slug}", reply=_Hosted)
    except NeuronpediaError as error:
        if error.status != 404:
            raise
        return None


def _labels_to_add(
    site: Neuronpedia, graph: AttributionGraph, hosted: _Hosted, slug: str
) -> list[list[str]]:
    """``clerps`` for pinned features that the hosted copy leaves unlabelled.

    Slugs are first come, first served, so this also makes sure that it is a copy of ``graph``.
    """
    taken = f'Neuronpedia has another graph named "{slug}" ({{}}); choose a new name with --slug'
    if hosted.prompt != (graph.metadata.get("prompt") or "".join(graph.tokens)):
        raise OptionError(taken.format("its prompt differs"))
    try:
        copy = parse_graph(site.get_file(hosted.url))
    except (NeuronpediaError, GraphFormatError) as error:
        logger.warning("only the prompt was compared with Neuronpedia's copy: %s", error)
        return []
    if missing := {graph.pin_ids[node] for node in graph.pins} - set(copy.pin_ids):
        raise OptionError(taken.format(f"it lacks {len(missing)} of the pinned nodes"))
    labelled = {pin for pin, label in zip(copy.pin_ids, copy.labels, strict=True) if label}
    return [
        [f"{graph.layers[n]}_{graph.features[n]}_{graph.positions[n]}", graph.labels[n]]
        for n in graph.pins
        if graph.is_feature[n] and graph.labels[n] and graph.pin_ids[n] not in labelled
    ]
