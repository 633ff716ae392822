"""An attribution graph of the difference between a prompt and its baseline."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from graph_skel.columns import Kind
from graph_skel.graph import AttributionGraph
from graph_skel.models.transformer import FIRST_MLP, Readout, Transformer, with_gradients
from graph_skel.names import Name
from graph_skel.traces import Baseline, Route
from graph_skel.tracing.building import (
    Node,
    build_graph,
    embedding_node,
    error_node,
    logit_nodes,
    rounded,
)
from graph_skel.tracing.contrast.gradients import Effects, mean_gradients, site_effects
from graph_skel.tracing.contrast.head_labels import describe_head, head_role
from graph_skel.tracing.contrast.pair import PROMPT, OnePair, Pair
from graph_skel.tracing.contrast.search import CANDIDATES, Search
from graph_skel.tracing.contrast.wiring import Connections, connect
from graph_skel.tracing.profiles import describe_neurons
from graph_skel.tracing.pruning import error_share, prune_links
from graph_skel.tracing.request import Request
from graph_skel.tracing.settings import DEFAULT_SIZE, Progress

EDGE_THRESHOLD = 0.98
#: The graph has this many heads and neurons besides the chosen ones.
RUNNERS_UP = 60

logger = logging.getLogger(__name__)


class InTask(NamedTuple):
    """What holds of a head or a neuron across the pairs of a task."""

    share: float
    """Its mean effect, over the size of the mean gap."""
    place: str
    action: Name | None


def pair_of(request: Request) -> Pair:
    """The pair of a request that has been `Request.settled`."""
    assert request.answer
    return Pair(tuple(request.token_ids), tuple(request.baseline_ids), request.answer)


def trace_difference(
    transformer: Transformer, request: Request, progress: Progress
) -> AttributionGraph:
    """Score all heads and neurons, choose those that explain the gap, and link them."""
    size = request.settings.size or DEFAULT_SIZE
    pair = OnePair(transformer, pair_of(request), request.settings.measure)
    _warn_of_gap(pair, request)
    effects = Effects(by_position=True)
    effects.add(pair, gradients := mean_gradients(pair))
    progress(1, 3)
    sites, own, strengths = effects.strongest(CANDIDATES)
    search = Search([pair.batch], sites, own, strengths, size)
    ranked = sites[search.swapped(search.thinned(size))[: size + RUNNERS_UP]]
    progress(2, 3)
    graph = draw_difference(pair, request, gradients, ranked, size)
    progress(3, 3)
    return graph


def draw_difference(
    pair: OnePair,
    request: Request,
    gradients: list[Tensor],
    ranked: Tensor,
    size: int,
    in_task: Sequence[InTask] = (),
) -> AttributionGraph:
    """The graph of the ``ranked`` sites, of which the first ``size`` are tested together.

    With ``in_task``, which has an entry for each, they are named by that and not by this pair.
    """
    threshold, chosen = request.settings.edge_threshold or EDGE_THRESHOLD, ranked[:size]
    # Nodes are listed in the order in which they run.
    ranks = sorted(range(len(ranked)), key=ranked.tolist().__getitem__)
    sites, everywhere = ranked[ranks], list(site_effects(pair, gradients))
    effects = torch.stack([everywhere[n][0, at - pair.start, i] for n, at, i in sites.tolist()])
    connections = connect(pair, sites, gradients)
    length, one = pair.batch.embeddings.shape[1], effects.new_ones(1)
    errors = error_share(connections.parts.sum(-1), length, one)
    connections.extend_embeddings(pair)
    # As in any graph, a positive link strengthens its target, also one that lowers the score.
    parts = connections.parts * torch.cat([effects.sign(), one])[:, None, None]
    links = prune_links(parts.sum(-1), length, one, threshold)

    across = [in_task[rank] if in_task else None for rank in ranks]
    nodes = _site_nodes(pair, request, sites, effects, gradients, connections, across)
    nodes = [node.with_measured(rank=rank) for node, rank in zip(nodes, ranks, strict=True)]
    nodes += _other_nodes(pair, request)
    columns = links.targets, links.weights, parts[links.rows, links.sources]
    routes = [
        Route(rounded(weight), tuple(map(rounded, split)) if nodes[end].kind == Kind.HEAD else ())
        for end, weight, split in zip(*(column.tolist() for column in columns), strict=True)
    ]
    baseline = Baseline(
        token_ids=tuple(request.baseline_ids),
        tokens=tuple(request.vocabulary.pieces(request.baseline_ids)),
        scores=(rounded(pair.score), rounded(pair.baseline_score)),
        size=len(chosen),
        removed=rounded(pair.removed(chosen)),
        alone=rounded(pair.alone(chosen)),
        measure=request.settings.measure,
    )
    return build_graph(
        request,
        nodes,
        links,
        routes,
        settings={"pruning_settings": {"edge_threshold": threshold}},
        targets=[pair.target],
        error_share=errors,
        baseline=baseline,
    )


def _warn_of_gap(pair: OnePair, request: Request) -> None:
    label = pair.target.label.strip()
    if pair.has_same_answer:
        settings = request.settings
        shares_response = settings.response and settings.baseline_response is None
        logger.warning(
            'the two prompts hardly differ in their answer: "%s" scores %+.2f and %+.2f%s',
            *(label, pair.score, pair.baseline_score),
            "; the response follows both, so give a `baseline_response`" if shares_response else "",
        )
    elif pair.gap < 0:
        logger.warning('"%s" scores higher on the baseline than on the prompt', label)


def _site_nodes(
    pair: OnePair,
    request: Request,
    sites: Tensor,
    effects: Tensor,
    gradients: list[Tensor],
    connections: Connections,
    in_task: Sequence[InTask | None],
) -> list[Node]:
    outgoing = connections.parts[:, : len(sites)]
    direct, steering = outgoing[-1].sum(-1), outgoing[..., :-1].sum((0, 2))
    is_neuron = sites[:, 0] % 2 == 1
    neurons = torch.cat([sites[is_neuron, :1] // 2, sites[is_neuron, 1:]], dim=1)
    written, both = connections.written[is_neuron], torch.stack([direct, effects], 1)[is_neuron]
    is_direct = pair.target.against and request.settings.measure != "kl"
    real = effects[is_neuron] if is_direct else _on_probability(pair, sites[is_neuron])
    described = iter(
        describe_neurons(
            *(pair.transformer, pair.prompt, request, neurons, written, both),
            *(real[:, None], pair.target),
        )
    )
    nodes = []
    for site, figures, across in zip(
        sites.tolist(), torch.stack([effects, direct, steering], 1).tolist(), in_task, strict=True
    ):
        number, position, index = site
        if number % 2:
            own = pair.prompt.steps[number].units[0, position, index]
            other = pair.batch.units[number][0, position - pair.start, index]
            values = rounded(float(own)), rounded(float(other))
            node = next(described).with_measured(activations=values)
        else:
            role = head_role(*figures)
            if across and across.share * figures[0] <= 0:  # this pair is not like the others
                role = "suppress" if across.share < 0 else "on"
            node = describe_head(pair, request, site, gradients, role, across and across.action)
            node = replace(node, effect=rounded(figures[0]))
        if across:
            node = node.with_measured(place=across.place, task_share=rounded(across.share))
        nodes.append(node)
    return nodes


def _on_probability(pair: OnePair, neurons: Tensor) -> Tensor:
    """Each neuron's `Measured.output_effects` when it takes its baseline value."""
    run = with_gradients(pair.transformer, pair.batch.embeddings[0])
    readout = Readout(pair.transformer, pair.target)
    gradients = readout.neuron_gradients(run, pair.probabilities[PROMPT])
    changes = torch.cat([pair.change(n)[..., 0] for n in range(FIRST_MLP, len(run.steps), 2)])
    return (gradients * changes)[neurons[:, 0] // 2, neurons[:, 1] - pair.start, neurons[:, 2]]


def _other_nodes(pair: OnePair, request: Request) -> list[Node]:
    """Error nodes, embeddings and the logit, in the order of `Connections`."""
    token_ids, depth = request.token_ids, pair.transformer.depth
    tokens = list(enumerate(request.tokens))[pair.start :]
    return [
        *(
            error_node(number // 2, *token, of_heads=number % 2 == 0)
            for number in range(2 * depth)
            for token in tokens
        ),
        *(embedding_node(position, token_ids[position], text) for position, text in tokens),
        *logit_nodes([pair.target], pair.probabilities[0], depth, len(token_ids) - 1),
    ]
