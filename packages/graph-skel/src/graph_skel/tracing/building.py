"""From what either way of tracing measured to an `AttributionGraph`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from graph_skel.columns import EMBEDDING_LAYER, Evidence, FeatureKey, Kind
from graph_skel.errors import OptionError
from graph_skel.formats.numbering import pair
from graph_skel.graph import AttributionGraph
from graph_skel.text import without_markup
from graph_skel.traces import Baseline, Measured, Route, Target, Trace
from graph_skel.tracing.pruning import PrunedLinks
from graph_skel.tracing.request import Request


@dataclass(frozen=True)
class Node:
    """A row of the graph's node table."""

    kind: Kind
    feature_type: str
    layer: int
    position: int
    unit: str
    """The middle of its id, between the layer and the position."""
    feature: int
    label: str
    index: int = -1
    output: str = ""
    probability: float = math.nan
    activation: float = math.nan
    effect: float = math.nan
    evidence: Evidence = field(default_factory=Evidence)
    measured: Measured = field(default_factory=Measured)

    def with_measured(self, **figures: Any) -> "Node":
        """A copy with these fields of `measured`."""
        return replace(self, measured=replace(self.measured, **figures))


def neuron_node(layer: int, position: int, index: int, label: str, **columns: Any) -> Node:
    place = layer, position, str(index), pair(layer, index)
    return Node(Kind.FEATURE, "mlp_neuron", *place, label, index, **columns)


def head_node(layer: int, position: int, head: int, label: str, **columns: Any) -> Node:
    # Viewers need a feature number. Those from 0 up are neurons', and -1 is an error node's.
    place = layer, position, f"h{head}", -2 - head
    return Node(Kind.HEAD, "attention_head", *place, label, head, **columns)


def error_node(layer: int, position: int, token: str, *, of_heads: bool = False) -> Node:
    """All the neurons, or all the heads, of a layer and position that have no node."""
    if of_heads:
        label = f'Err: attention "{token}"'
        return Node(Kind.ERROR, "attn_error", layer, position, "attnerr", -1, label)
    label = f'Err: mlp "{token}"'
    return Node(Kind.ERROR, "mlp reconstruction error", layer, position, "err", -1, label)


def embedding_node(position: int, token_id: int, token: str) -> Node:
    place = EMBEDDING_LAYER, position, str(token_id), position
    return Node(Kind.EMBEDDING, "embedding", *place, f'Emb: "{token}"')


def logit_nodes(
    targets: Sequence[Target], probabilities: Tensor, depth: int, position: int
) -> list[Node]:
    """A node for each target, with the summed probability of its tokens."""
    if len({target.tokens[0] for target in targets}) < len(targets):
        raise OptionError("two targets start with the same token; trace them one at a time")
    nodes = []
    for target in targets:
        probability = min(1.0, float(probabilities[list(target.tokens)].sum()))
        place = depth + 1, position, str(target.tokens[0]), target.tokens[0]
        label, output = f'Output "{target.label}" (p={probability:.3f})', target.label
        nodes.append(
            Node(
                Kind.LOGIT, "logit", *place, label, output=output, probability=rounded(probability)
            )
        )
    return nodes


def build_graph(
    request: Request,
    nodes: Sequence[Node],
    links: PrunedLinks,
    routes: Iterable[Route],
    *,
    settings: Mapping[str, Any],
    targets: Sequence[Target],
    error_share: float,
    baseline: Baseline | None = None,
) -> AttributionGraph:
    """The graph of a trace. Error nodes without a link are left out.

    Args:
        request: What was traced.
        nodes: Numbered as ``links`` are.
        links: Those that survived pruning.
        routes: The weight and the parts of each link, with the model's own signs.
        settings: Entries for the metadata.
        targets: One for each logit.
        error_share: See `Trace`.
        baseline: The same.
    """
    is_kept = np.array([node.kind != Kind.ERROR for node in nodes])
    is_kept[links.sources.numpy(force=True)] = True
    influence = [*map(rounded, links.cumulative_influence.tolist()), *[None] * len(targets)]
    rows = [
        nodes[at].with_measured(influence=influence[at]) for at in np.flatnonzero(is_kept).tolist()
    ]
    sources, ends = (
        (is_kept.cumsum() - 1)[each.numpy(force=True)].tolist()
        for each in (links.sources, links.targets)
    )
    signed = [
        route.times(-1) if rows[end].activation < 0 else route
        for route, end in zip(routes, ends, strict=True)
    ]
    trace = Trace(
        model=request.model,
        token_ids=tuple(request.token_ids),
        targets=tuple(targets),
        chat=request.settings.chat,
        response=request.lead_in,
        error_share=rounded(error_share),
        baseline=baseline,
        nodes=tuple(row.measured for row in rows),
        routes={
            (source, end): route
            for source, end, route in zip(sources, ends, signed, strict=True)
            if route.inputs or route.heads
        },
    )
    model = request.model.rpartition("/")[2].lower()
    metadata = {
        "slug": request.slug,
        "prompt": request.text,
        "prompt_tokens": list(request.tokens),
        **settings,
        # Neuronpedia reads this as its own id of the model.
        "scan": "gpt2-small" if model == "gpt2" else model,
        "schema_version": 1,
        "info": {"generator": {"name": "graph-skel"}},
    }
    weights, places = [route.weight for route in signed], np.array([ends, sources], np.int32)
    return AttributionGraph(
        request.slug,
        **_columns(rows),
        weights=csr_array((weights, tuple(places)), shape=(len(rows), len(rows))),
        tokens=request.tokens,
        metadata=metadata,
        trace=trace,
        placeholders=frozenset(at for at, row in enumerate(rows) if row.kind == Kind.FEATURE),
    )


def rounded(value: float, digits: int = 5) -> float:
    """``value`` to this many significant digits, which keeps the file small."""
    return float(f"{value:.{digits}g}")


def _columns(rows: Sequence[Node]) -> dict[str, Any]:
    def column(name: str, dtype: type) -> Any:
        return np.array([getattr(row, name) for row in rows], dtype)

    ids = tuple(
        f"{'E' if row.kind == Kind.EMBEDDING else row.layer}_{row.unit}_{row.position}"
        for row in rows
    )
    stated = column("probability", float)
    weights, is_logit = np.nan_to_num(stated), ~np.isnan(stated)
    return {
        "ids": ids,
        "pin_ids": ids,
        "kinds": column("kind", np.int8),
        "feature_types": tuple(row.feature_type for row in rows),
        "layers": column("layer", np.intp),
        "positions": column("position", np.intp),
        "features": column("feature", np.int64),
        "indices": column("index", np.int64),
        "keys": tuple(
            FeatureKey(row.feature_type, row.layer, row.index) if row.index >= 0 else None
            for row in rows
        ),
        "labels": tuple(without_markup(row.label) for row in rows),
        "outputs": tuple(without_markup(row.output) for row in rows),
        "probabilities": weights if weights.any() else is_logit / is_logit.sum(),
        "stated_probabilities": stated,
        "activations": column("activation", float),
        "effects": column("effect", float),
        "evidence": tuple(row.evidence for row in rows),
    }
