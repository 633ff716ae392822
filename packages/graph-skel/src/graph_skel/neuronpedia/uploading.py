"""Putting a whole graph on Neuronpedia: ask for a signed address, store the file, register it."""

from dataclasses import replace
from typing import Any

import msgspec

from graph_skel.errors import OptionError
from graph_skel.formats.nodes import node_records
from graph_skel.formats.pins import query_params
from graph_skel.formats.traced import public_metadata
from graph_skel.formats.writer import encode_graph
from graph_skel.graph import AttributionGraph
from graph_skel.neuronpedia.client import Neuronpedia, NeuronpediaError

MIN_UPLOAD_BYTES = 1024
MAX_UPLOAD_BYTES = 100 * 2**20


class _SignedPut(msgspec.Struct, rename="camel"):
    url: str
    put_request_id: str


def upload_graph(site: Neuronpedia, graph: AttributionGraph, model: str, slug: str) -> None:
    """Upload ``graph`` as ``model``/``slug``. Anyone with its address can then read it."""
    content = _as_uploaded(graph, model, slug)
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


def _as_uploaded(graph: AttributionGraph, model: str, slug: str) -> bytes:
    """The file with every field that the site's schema requires, which not all dialects have."""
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
    nodes = [_completed(graph, node, record) for node, record in enumerate(records)]
    changed = {"metadata": metadata, "nodes": nodes}
    document = {key: memoryview(msgspec.json.encode(value)) for key, value in changed.items()}
    params = _without_nulls(query_params(graph, graph.pins, graph.supernodes))
    content = b"".join(
        encode_graph(replace(graph, document={**graph.document, **document}), params)
    )
    if len(content) > MAX_UPLOAD_BYTES:
        raise _too_large(graph, len(content))
    return content.ljust(MIN_UPLOAD_BYTES)


def _completed(graph: AttributionGraph, node: int, record: dict[str, Any]) -> dict[str, Any]:
    label = record.get("clerp") or graph.labels[node]
    if graph.is_logit[node] and "(p=" not in label:
        # The site's viewer fails on a logit label without this.
        label = f"{label} (p={graph.probabilities[node]:.3f})".strip()
    number = int(graph.features[node])
    return {
        **record,
        "node_id": graph.ids[node],
        "jsNodeId": record.get("jsNodeId") or graph.ids[node],
        "feature": record["feature"] if isinstance(record.get("feature"), int) else number,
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
