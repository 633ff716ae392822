"""Putting a whole graph on Neuronpedia: ask for a signed address, store the file, register it."""

import logging
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from graph_skel.errors import OptionError
from graph_skel.formats.numbering import feature_of, pair
from graph_skel.formats.params import neuronpedia_key, query_params
from graph_skel.formats.provenance import source_set_of
from graph_skel.formats.writer import Fields, around_params, file_fields, public_metadata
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
    fields = file_fields(graph)
    _check_size(graph, sum(map(len, fields.values())))
    uploaded = _as_uploaded(graph, model, slug, source_set or (named.name if named else None))
    # The site refuses a smaller file.
    content = _encode(uploaded, fields).ljust(MIN_UPLOAD_BYTES)
    request = {"filename": f"{slug}.json", "contentLength": len(content)}
    signed = site.call("graph/signed-put", request, reply=_SignedPut, repeatable=False)
    site.put_file(signed.url, content)
    try:
        site.call("graph/save-to-db", {"putRequestId": signed.put_request_id}, reply=dict)
    except NeuronpediaError as error:
        if "ERR_MODEL_DOES_NOT_EXIST" not in str(error):
            raise
        raise NeuronpediaError(
            f'Neuronpedia has no model "{model}"; give its id there with `model_id`', error.status
        ) from None
    return uploaded


def _as_uploaded(
    graph: AttributionGraph, model: str, slug: str, source_set: str | None
) -> AttributionGraph:
    """``graph`` with the metadata and the feature numbers that the site needs."""
    if not graph.tokens:
        raise OptionError(f"{graph.name} has no metadata.prompt_tokens, which Neuronpedia needs")
    metadata = {
        **_without_nulls(public_metadata(graph)),
        "scan": model,
        "slug": slug,
        "prompt": graph.metadata.get("prompt") or "".join(graph.tokens),
        "prompt_tokens": graph.tokens,
    }
    numbers = graph.features.copy()
    features = {
        node: feature_of(graph, node)
        for node, key in enumerate(graph.keys)
        if key and key.family == "transcoder"
    }
    if source_set and (
        others := {k.family for k in graph.keys if k} & {"mlp_neuron", "attention_head"}
    ):
        # The site would look each one's number up among the transcoder's features.
        raise OptionError(
            f"{graph.name} has {min(others)} nodes, which would be shown with the dashboards of "
            f'unrelated features of "{source_set}"; publish it without a source set'
        )
    if source_set and features and all(features.values()):
        # With a source set the site takes every number for a paired one, whatever the schema.
        numbers[list(features)] = [pair(*feature) for feature in features.values() if feature]
        details = metadata.get("feature_details")
        details = details if isinstance(details, dict) else {}
        metadata["feature_details"] = details | {"neuronpedia_source_set": source_set}
        metadata["schema_version"] = 1
    elif features:
        cause = "its feature numbers cannot be read" if source_set else "`source_set` is needed"
        logger.warning("Neuronpedia may show no dashboards for %s: %s", graph.name, cause)
    return replace(graph, features=numbers, metadata=metadata)


def _encode(graph: AttributionGraph, fields: Fields) -> bytes:
    """The file, with every field that the site's schema requires, which not all dialects have."""
    records = msgspec.json.decode(fields["nodes"])
    nodes = [_completed(graph, node, record) for node, record in enumerate(records)]
    changed = {"metadata": msgspec.json.encode(graph.metadata), "nodes": msgspec.json.encode(nodes)}
    own = [(neuronpedia_key(graph, n), graph.labels[n]) for n in sorted(graph.own_labels)]
    params = _without_nulls(query_params(graph, graph.pins, graph.supernodes, labels=own))
    head, tail = around_params(fields | changed)
    content = b"".join([*head, msgspec.json.encode(params), *tail])
    _check_size(graph, len(content))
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


def _check_size(graph: AttributionGraph, size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        raise OptionError(
            f"{graph.name} is {size / 2**20:.0f} MiB, and Neuronpedia takes at most "
            f"{MAX_UPLOAD_BYTES / 2**20:.0f}; trace it with lower thresholds"
        )
