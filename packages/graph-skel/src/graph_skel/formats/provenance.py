"""Which transcoders a graph was traced with, and where others keep what is known of them."""

import re
from typing import Any, NamedTuple

from graph_skel.columns import GraphData

# circuit-tracer's notation: owner/name, then optionally a folder after / or //, and @revision.
_REPOSITORY = re.compile(
    r"(?:https://huggingface\.co/)?(\w[\w.-]*/\w[\w.-]*)(?://?([^@]*?))?/?(?:@(.+))?"
)
_SOURCE_SET_URL = re.compile(r"https?://(?:www\.)?neuronpedia\.org/([\w.-]+)/([\w.-]+)/?")
_ALIASES = {"gemma": "mwhanna/gemma-scope-transcoders", "llama": "mntss/transcoder-Llama-3.2-1B"}


class Repository(NamedTuple):
    """A set of transcoders on the Hugging Face Hub."""

    name: str
    folder: str | None = None
    revision: str | None = None


class SourceSet(NamedTuple):
    """Neuronpedia's names for a model and for a set of its transcoders."""

    model: str
    name: str


# The repositories from which Neuronpedia's own graph server traces. The first has had two owners.
_HOSTED = {
    "mwhanna/gemma-scope-transcoders": SourceSet("gemma-2-2b", "gemmascope-transcoder-16k"),
    "mntss/gemma-scope-transcoders": SourceSet("gemma-2-2b", "gemmascope-transcoder-16k"),
    "mntss/clt-gemma-2-2b-2.5M": SourceSet("gemma-2-2b", "clt-hp"),
    "mwhanna/qwen3-4b-transcoders": SourceSet("qwen3-4b", "transcoder-hp"),
}


def parse_repository(text: str) -> Repository | None:
    """The repository that ``text`` names in any of circuit-tracer's forms, or None.

    >>> parse_repository("lab/set/16k@v2")
    Repository(name='lab/set', folder='16k', revision='v2')
    """
    match = _REPOSITORY.fullmatch(_ALIASES.get(text, text))
    return Repository(match[1], match[2] or None, match[3]) if match else None


def repository_of(graph: GraphData) -> Repository | None:
    """The repository of the graph's transcoders, if its metadata names one."""
    named = _field(graph, "info", "transcoder_set"), graph.metadata.get("scan")
    found = (parse_repository(str(name)) for name in [*named, *_source_urls(graph)])
    return next(filter(None, found), None)


def source_set_of(graph: GraphData) -> SourceSet | None:
    """Where Neuronpedia has the graph's features, if its metadata tells."""
    urls = map(_SOURCE_SET_URL.fullmatch, _source_urls(graph))
    linked = next((SourceSet(url[1], url[2]) for url in urls if url), None)
    if not linked and (repository := repository_of(graph)) and not repository.folder:
        linked = _HOSTED.get(repository.name)
    for part in ("feature_details", "info"):
        if name := _field(graph, part, "neuronpedia_source_set"):
            model = linked.model if linked else str(graph.metadata.get("scan") or "")
            return SourceSet(model, str(name).rstrip("/").rpartition("/")[2])
    return linked


def _source_urls(graph: GraphData) -> list[str]:
    urls = _field(graph, "info", "source_urls")
    return list(map(str, urls)) if isinstance(urls, list) else []


def _field(graph: GraphData, part: str, name: str) -> Any:
    fields = graph.metadata.get(part)
    return fields.get(name) if isinstance(fields, dict) else None
