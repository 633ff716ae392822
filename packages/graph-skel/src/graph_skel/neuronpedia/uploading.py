"""Putting a whole graph on Neuronpedia: ask for a signed address, store the file, register it."""

import logging
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from graph_skel.errors import OptionError
from graph_skel.formats.nodes import node_records
from graph_skel.formats.numbering import feature_of, pair
from graph_skel.formats.own_labels import neuronpedia_key
from graph_skel.formats.pins import query_params
from graph_skel.formats.provenance import source_set_of
from graph_skel.formats.traced import public_metadata
from graph_skel.formats.writer import encode_graph
from graph_skel.graph import AttributionGraph
from graph_skel.neuronpedia.client import Neuronpedia, NeuronpediaError

logger = logging.getLogger(__name__)

MIN_UPLOAD_BYTES = 1024
MAX_UPLOAD_BYTES = 100 * 2**20


class _SignedPut(msgspec.Struct, rename="camel"):
    url: str
    put_request_id: str


def upload_graph(
    site: Neuronpedia, graph: AttributionGraph, model: str, slug: str, source_set: str | None = None
) -> AttributionGraph:
    """Upload ``graph`` as ``model``/``slug``, and return it as the site now has it.

    Anyone with its address can then read it. ``source_set`` overrides the one that it names.
    """
    named = source_set_of(graph)
    uploaded = _as_uploaded(graph, model, slug, source_set or (named.name if named else None))
    # The site refuses a smaller file.
    content = _encode(uploaded).ljust(MIN_UPLOAD_BYTES)
    request = {"filename": f"{slug}.json", "contentLength": len(content)}
    signed = site.call("graph/signed-put", request, reply=_SignedPut, repeatable=False)
    site.put_file(signed.url, content)
    try:
        site.call("graph/save-to-db", {"putRequestId": signed.put_request_id}, reply=dict)
    except NeuronpediaError as error:
        if "ERR_MODEL_DOES_NOT_EXIST" not in str(error):
            raise
        raise NeuronpediaError(
            f'Neuronpedia has no model "{model}"; give its id there with --model_id', error.status
        ) from None
    return uploaded


def _as_uploaded(
    graph: AttributionGraph, model: str, slug: str, source_set: str | None
) -> AttributionGraph:
    """``graph`` with every field that the site's schema requires, which not all dialects have."""
    if (size := sum(map(len, graph.document.values()))) > MAX_UPLOAD_BYTES:
        raise _too_large(graph, size)
    if not graph.tokens:
        raise OptionError(f"{graph.name} has no metadata.prompt_tokens, which Neuronpedia needs")
    metadata = {
        **_without_nulls(public_metadata(graph)),
        "scan": model,
        "slug": slug,
        "prompt": graph.metadata.get("prompt") or "".join(graph.tokens),
        "prompt_tokens": graph.tokens,
    }
    records = node_records(graph, range(len(graph)))
    numbers = graph.features.copy()
    features = {
        node: feature_of(graph, node)
        for node, key in enumerate(graph.keys)
        if key and key.family == "transcoder"
    }
    if source_set and all(features.values()):
        # With a source set the site takes every number for a paired one, whatever the schema.
        numbers[list(features)] = [pair(*feature) for feature in features.values() if feature]
        details = metadata.get("feature_details")
        details = details if isinstance(details, dict) else {}
        metadata["feature_details"] = details | {"neuronpedia_source_set": source_set}
        metadata["schema_version"] = 1
    elif features:
        cause = "its feature numbers cannot be read" if source_set else "--source_set is needed"
        logger.warning("Neuronpedia may show no dashboards for %s: %s", graph.name, cause)
    graph = replace(graph, features=numbers, metadata=metadata)
    nodes = [_completed(graph, node, record) for node, record in enumerate(records)]
    changed = {"metadata": metadata, "nodes": nodes}
    document = {key: memoryview(msgspec.json.encode(value)) for key, value in changed.items()}
    return replace(graph, document={**graph.document, **document})


def _encode(uploaded: AttributionGraph) -> bytes:
    own = [(neuronpedia_key(uploaded, n), uploaded.labels[n]) for n in sorted(uploaded.own_labels)]
    params = query_params(uploaded, uploaded.pins, uploaded.supernodes, labels=own)
    content = b"".join(encode_graph(uploaded, _without_nulls(params)))
    if len(content) > MAX_UPLOAD_BYTES:
        raise _too_large(uploaded, len(content))
    return content


def _completed(graph: AttributionGraph, node: int, record: dict[str, Any]) -> dict[str, Any]:
    label = record.get("clerp") or graph.labels[node]
    if graph.is_logit[node] and "(p=" not in label:
        # The site's viewer fails on a logit label without this.
        probability = np.nan_to_num(graph.stated_probabilities[node])
        label = f"{label} (p={probability:.3f})".strip()
    number, given = int(graph.features[node]), record.get("feature")
    return {
        **record,
        "node_id": graph.ids[node],
        "jsNodeId": record.get("jsNodeId") or graph.ids[node],
        "feature": number if number >= 0 or not isinstance(given, int) else given,
        "layer": int(graph.layers[node]) if record.get("layer") is None else record["layer"],
        "ctx_idx": int(graph.positions[node]),
        "clerp": label,
    }


def _without_nulls(value: Any) -> Any:
    """The schema's optional fields may be absent, but not null."""
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(item) for key, item in value.items() if item is not None}


def _too_large(graph: AttributionGraph, size: int) -> OptionError:
    return OptionError(
        f"{graph.name} is {size / 2**20:.0f} MiB, and Neuronpedia takes at most "
        f"{MAX_UPLOAD_BYTES / 2**20:.0f}; trace it with lower thresholds"
    )
