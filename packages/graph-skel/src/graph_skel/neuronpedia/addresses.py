"""Addresses that open a graph's pins and supernodes in a viewer. Making one sends nothing."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from urllib.parse import quote, urlencode

from graph_skel.errors import OptionError
from graph_skel.formats.numbering import HAIKU_SCAN, feature_of
from graph_skel.formats.params import neuronpedia_key
from graph_skel.formats.provenance import source_set_of
from graph_skel.formats.writer import public_metadata
from graph_skel.graph import AttributionGraph
from graph_skel.text import without_tags

NEURONPEDIA_URL = "https://www.neuronpedia.org"
# Where `circuit-tracer start-server` listens by default.
CIRCUIT_TRACER_URL = "http://localhost:8041"

_IDENTIFIER = re.compile(r"(?!\.+\Z)[A-Za-z0-9_.-]+")


def subgraph(graph: AttributionGraph) -> tuple[list[str], list[list[str]]]:
    """The graph's ``pinnedIds`` and ``supernodes``, without ids that name no node."""
    if not graph.pins:
        raise OptionError(
            f"{graph.name} has no pinned nodes; give a _skeleton.json from `graph-skel run`"
        )
    pins = [graph.pin_ids[node] for node in graph.pins]
    groups = [[label, *(graph.pin_ids[n] for n in members)] for label, members in graph.supernodes]
    return pins, groups


def graph_slug(graph: AttributionGraph) -> str:
    """The name by which viewers know the graph."""
    return str(graph.metadata.get("slug") or graph.name.removesuffix("_skeleton"))


def site_address(
    graph: AttributionGraph, model_id: str | None = None, slug: str | None = None
) -> tuple[str, str]:
    """The model id and slug under which Neuronpedia keeps ``graph``."""
    model = model_id or str(public_metadata(graph).get("scan") or "")
    slug = slug or graph_slug(graph)
    for flag, value, example in (("model_id", model, "gemma-2-2b"), ("slug", slug, "my-graph")):
        if not _IDENTIFIER.fullmatch(value):
            raise OptionError(
                f'Neuronpedia takes only letters, digits and "_.-" in a {flag}, not "{value}"; '
                f'give one such as `{flag}="{example}"`'
            )
    return model, slug


def as_model(graph: AttributionGraph, model: str) -> AttributionGraph:
    """The graph as a viewer sees it under this model id, which decides how nodes are pinned."""
    return graph if model == HAIKU_SCAN else replace(graph, pin_ids=graph.ids)


def circuit_tracer_url(graph: AttributionGraph, viewer: str | None = None) -> str:
    """Opens the skeleton in circuit-tracer's viewer, which ignores the supernodes in a file."""
    pins, groups = subgraph(graph)
    groups = [[without_tags(label), *ids] for label, *ids in groups]
    # That viewer decodes each value twice, and a bare % stops the second pass.
    values = _query(graph_slug(graph), pins, groups)
    query = urlencode({k: text.replace("%", "%25") for k, text in values.items()}, quote_via=quote)
    return f"{(viewer or CIRCUIT_TRACER_URL).rstrip('/')}/index.html?{query}"


def neuronpedia_url(
    graph: AttributionGraph, site: str, model_id: str | None = None, slug: str | None = None
) -> str | None:
    """Lays the skeleton over the site's copy of the graph. None if it cannot have one."""
    try:
        model, slug = site_address(graph, model_id, slug)
    except OptionError:
        return None
    query = _query(slug, *subgraph(as_model(graph, model)))
    if own := [[neuronpedia_key(graph, n), graph.labels[n]] for n in sorted(graph.own_labels)]:
        query["clerps"] = json.dumps(own, ensure_ascii=False, separators=(",", ":"))
    return page_url(site, model, query)


def dashboard_urls(graph: AttributionGraph, nodes: Iterable[int]) -> dict[int, str]:
    """The address of each node's dashboard on Neuronpedia, where the graph tells that."""
    source = source_set_of(graph)
    if not (source and all(map(_IDENTIFIER.fullmatch, source))):
        return {}
    return {
        node: f"{NEURONPEDIA_URL}/{source.model}/{feature.layer}-{source.name}/{feature.number}"
        for node in nodes
        if (feature := feature_of(graph, node))
    }


def page_url(site: str, model: str, query: Mapping[str, str]) -> str:
    """The address of the site's graph viewer for ``model``, with this query."""
    return f"{site}/{quote(model, safe='')}/graph?{urlencode(query, quote_via=quote)}"


def _query(slug: str, pins: list[str], groups: list[list[str]]) -> dict[str, str]:
    supernodes = json.dumps(groups, ensure_ascii=False, separators=(",", ":"))
    return {"slug": slug, "pinnedIds": ",".join(pins), "supernodes": supernodes}
