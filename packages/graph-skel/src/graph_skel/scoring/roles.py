"""What kept features do in the circuit: the tokens that they read, the logits that they drive."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graph_skel.graph import AttributionGraph, Floats, Indices
from graph_skel.text import quoted

_QUOTED = re.compile(r'["“](.*)["”]', re.DOTALL)


@dataclass(frozen=True)
class Wiring:
    """Links and paths of some features, one row each. Paths run through these features only.

    That keeps the work independent of the size of the graph, and true to the skeleton.
    """

    inner: Floats
    """Signed share of each feature's input that comes from each other, ``[target, source]``."""
    origins: Floats
    """Mass of the excitatory paths from each embedding of the graph."""
    direct: Floats
    """Signed share of each logit's input, times that logit's probability."""
    effects: Floats
    """The same, summed over paths of any length."""


def trace_wiring(graph: AttributionGraph, features: Indices) -> Wiring:
    """Follow the paths among ``features``, back to the embeddings and on to the logits."""
    count = len(features)
    targets = np.r_[features, np.flatnonzero(graph.is_logit)]
    totals = graph.magnitudes[targets] @ ~graph.is_error
    scale = 1 / np.where(totals > 0, totals, np.inf)[:, None]
    inputs = graph.weights[targets]
    shares = inputs[:, features].toarray() * scale
    embedded = (inputs[:, np.flatnonzero(graph.is_embedding)].toarray() * scale)[:count]
    inner, direct = shares[:count], shares[count:].T * graph.probabilities[graph.is_logit]
    identity = np.eye(count)
    return Wiring(
        inner=inner,
        origins=_solve(identity - inner.clip(min=0), embedded.clip(min=0)),
        direct=direct,
        effects=_solve(identity - inner.T, direct),
    )


def _solve(matrix: Floats, right: Floats) -> Floats:
    paths: Floats = np.linalg.solve(matrix, right).astype(np.float64, copy=False)
    # Where there is no path, leave an exact zero: cosines would blow rounding noise up.
    return np.where(abs(paths) > 1e-12, paths, 0.0)


def token_name(graph: AttributionGraph, node: int) -> str:
    """The token that a logit predicts or that any other node sits on, quoted."""
    if graph.is_logit[node]:
        text = _output(graph, node)
        # A leading space shows only where it is all that tells two logits apart.
        outputs = (_output(graph, int(logit)) for logit in np.flatnonzero(graph.is_logit))
        if text[:1] == " " and text[1:] in outputs:
            text = f"␣{text[1:]}"
        return quoted(text) if text else f"logit {quoted(graph.ids[node])}"
    if token := graph.token(node):
        return quoted(token)
    in_label = _QUOTED.search(graph.labels[node])
    if graph.is_embedding[node] and in_label and in_label[1]:
        return quoted(in_label[1])
    return f"token {graph.positions[node]}"


def _output(graph: AttributionGraph, logit: int) -> str:
    in_label = _QUOTED.search(label := graph.labels[logit])
    return in_label[1] if in_label else re.sub(r"\s*\(p=[^)]*\)", "", label)


def main_origins(graph: AttributionGraph, origins: Floats) -> list[int]:
    """The embeddings behind a row of `Wiring.origins`: the strongest, and one that comes close."""
    embeddings = np.flatnonzero(graph.is_embedding)
    # A start-of-text token feeds nearly everything, and so tells nothing.
    if graph.tokens and re.fullmatch(r"<.+>", graph.tokens[0]):
        origins = origins * (graph.positions[embeddings] != 0)
    best = np.argsort(-origins, kind="stable")[:2]
    return [int(embeddings[k]) for k in best if origins[k] > origins[best[0]] / 2]


def main_logit(graph: AttributionGraph, effects: Floats) -> tuple[int, float]:
    """The logit that a row of `Wiring.effects` or `Wiring.direct` moves most, and by how much."""
    best = np.argmax(abs(effects))
    return int(np.flatnonzero(graph.is_logit)[best]), float(effects[best])


def describe_roles(graph: AttributionGraph, nodes: Sequence[int] | Indices) -> list[str]:
    """One line for each node: where it sits, what it reads and what it drives.

    For example ``layer 14, on “is” (position 7); reads “Dallas”; promotes “Austin”``.
    """
    kept = np.asarray(nodes, dtype=np.intp)
    features = kept[graph.is_feature[kept]]
    wiring = trace_wiring(graph, features)
    lines = {}
    for node, origins, effects in zip(features, wiring.origins, wiring.effects, strict=True):
        parts = [f"layer {graph.layers[node]}, on {_place(graph, node)}"]
        if sources := main_origins(graph, origins):
            parts.append("reads " + " and ".join(token_name(graph, s) for s in sources))
        if effects.any():
            logit, effect = main_logit(graph, effects)
            parts.append(f"{'promotes' if effect > 0 else 'suppresses'} {token_name(graph, logit)}")
        lines[node] = "; ".join(parts)
    return [lines.get(node) or _describe_endpoint(graph, node) for node in kept]


def _describe_endpoint(graph: AttributionGraph, node: int) -> str:
    if graph.is_logit[node]:
        return f"output {token_name(graph, node)}"
    return f"{'input' if graph.is_embedding[node] else 'error on'} {_place(graph, node)}"


def _place(graph: AttributionGraph, node: int) -> str:
    return f"{token_name(graph, node)} (position {graph.positions[node]})"
