"""What nodes do in the circuit: the tokens that feed them, and how they move the answer."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from graph_skel.columns import Floats, Indices, Mask
from graph_skel.graph import AttributionGraph
from graph_skel.scoring.paths import Flow, Paths, excitatory_shares, signed_shares
from graph_skel.text import quoted

# In a longer prompt, only the embeddings with most influence are followed one by one.
MAX_ORIGINS = 24
# A feature that fires on this many different tokens of one prompt says little about any of them.
MANY_TOKENS = 4


class Origins(NamedTuple):
    """Which tokens each node's excitation comes from, along paths through the whole graph."""

    embeddings: Indices
    """The embeddings that are followed, ``(k,)``. A start-of-text token is not among them."""
    shares: Floats
    """``(nodes, k + 1)``. The last column holds all other embeddings but the start-of-text one."""


class AnswerEffects(NamedTuple):
    """How each node moves the top logit. The first two are signed shares of that logit's input."""

    direct: Floats
    """By its own link to the logit."""
    total: Floats
    """Along all paths. The sign is that of the tracer's own figure, where the file has one."""
    influence: Floats
    """The mass of all those paths, whatever their signs."""


def token_origins(graph: AttributionGraph) -> Origins:
    """Follow the excitatory links from each embedding. Use it through ``graph.derived``."""
    telling = graph.is_embedding & ~on_start_token(graph)
    embeddings = np.flatnonzero(telling)
    influence = graph.derived(logit_influence)[embeddings]
    embeddings = np.sort(embeddings[np.argsort(-influence, kind="stable")[:MAX_ORIGINS]])
    starts = np.zeros((len(graph), len(embeddings) + 1))
    starts[embeddings, np.arange(len(embeddings))] = 1
    starts[:, -1] = telling - starts.sum(axis=1)
    return Origins(embeddings, Paths(excitatory_shares(graph), graph.waves).forward(starts))


def answer_effects(graph: AttributionGraph) -> AnswerEffects:
    """Each node's effect on the top logit. Use it through ``graph.derived``."""
    shares, top = signed_shares(graph), 1.0 * (np.arange(len(graph)) == graph.top_logit)
    total = Paths(shares, graph.waves).backward(top)
    total = np.where(np.isnan(graph.effects), total, abs(total) * np.sign(graph.effects))
    return AnswerEffects(top @ shares, total, graph.derived(Flow).paths.backward(top))


def is_contradicted(
    graph: AttributionGraph, nodes: Iterable[int], logits: Iterable[int], sign: int
) -> bool:
    """Whether the tracer found that ``nodes`` do not move each of ``logits`` the way of ``sign``.

    Links tell of a logit in the frozen model. The real model's probability can go the other way.
    """
    measured = [graph.trace.nodes[node].output_effects for node in nodes] if graph.trace else []
    listed = np.flatnonzero(graph.is_logit)
    if not (known := [effects for effects in measured if len(effects) == len(listed)]):
        return False
    return bool((sign * np.sum(known, axis=0)[listed.searchsorted(list(logits))] <= 0).any())


def top_logit_links(graph: AttributionGraph) -> Floats:
    """The weight of each node's link to the top logit, or 0 without one, ``(nodes,)``."""
    return np.asarray(graph.weights[[graph.top_logit]].toarray()[0])


def logit_influence(graph: AttributionGraph) -> Floats:
    """Each node's path mass to the logits, weighted by their probabilities, ``(nodes,)``."""
    return graph.derived(Flow).paths.backward(graph.probabilities)


def fires_anywhere(graph: AttributionGraph) -> Mask:
    """The features that fire on many different tokens here. Use it through ``graph.derived``."""
    tokens = defaultdict(set)
    for node, key in enumerate(graph.keys):
        tokens[key].add(graph.token(node).strip().casefold())
    return np.array([key is not None and len(tokens[key]) >= MANY_TOKENS for key in graph.keys])


def on_start_token(graph: AttributionGraph) -> Mask:
    """The nodes on a first token such as ``<bos>``, which is the same in every prompt."""
    has_one = bool(graph.tokens and re.fullmatch(r"<.+>", graph.tokens[0]))
    return np.equal(graph.positions, 0) if has_one else np.zeros(len(graph), bool)


def token_name(graph: AttributionGraph, node: int) -> str:
    """The token that a logit predicts or that any other node sits on, in quotation marks."""
    if graph.is_logit[node]:
        text = graph.outputs[node]
        # A leading space shows only where it is all that tells two logits apart.
        if text[1:] and text[0] == " " and text[1:] in graph.outputs:
            text = f"␣{text[1:]}"
        return quoted(text) if text else f"logit {quoted(graph.ids[node])}"
    token = graph.token(node)
    return quoted(token) if token else f"token {graph.positions[node]}"
