"""An attribution graph of the difference between a prompt and its baseline."""

import logging
from dataclasses import replace

import torch
from torch import Tensor

from graph_skel.columns import Kind
from graph_skel.errors import OptionError
from graph_skel.graph import AttributionGraph
from graph_skel.models.transformer import FIRST_MLP, Transformer, with_gradients
from graph_skel.traces import Baseline, Route, Target
from graph_skel.tracing.building import (
    Node,
    build_graph,
    embedding_node,
    error_node,
    logit_nodes,
    rounded,
)
from graph_skel.tracing.contrast.gradients import mean_gradients, strongest_sites
from graph_skel.tracing.contrast.head_labels import describe_head, head_role
from graph_skel.tracing.contrast.pair import PROMPT, Pair
from graph_skel.tracing.contrast.search import CANDIDATES, rank_sites
from graph_skel.tracing.contrast.wiring import Connections, connect
from graph_skel.tracing.profiles import describe_neurons
from graph_skel.tracing.pruning import error_share, prune_links
from graph_skel.tracing.request import Request
from graph_skel.tracing.settings import DEFAULT_SIZE, Progress

EDGE_THRESHOLD = 0.98
#: The graph has this many heads and neurons besides the chosen ones.
RUNNERS_UP = 60

logger = logging.getLogger(__name__)


def trace_difference(
    transformer: Transformer, request: Request, progress: Progress
) -> AttributionGraph:
    """Score all heads and neurons, choose those that explain the gap, and link them."""
    size = request.settings.size or DEFAULT_SIZE
    threshold = request.settings.edge_threshold or EDGE_THRESHOLD
    pair = Pair(transformer, request.token_ids, request.baseline_ids, lambda p: _target(request, p))
    _warn_of_gap(pair, request)
    gradients = mean_gradients(pair)
    progress(1, 3)
    sites, effects, strengths = strongest_sites(pair, gradients, CANDIDATES)
    ranked = rank_sites(pair, sites, effects, strengths, size, size + RUNNERS_UP)
    chosen = sites[ranked[:size]]
    progress(2, 3)

    # Nodes are listed in the order in which they run.
    ranks = sorted(range(len(ranked)), key=sites[ranked].tolist().__getitem__)
    sites, effects = sites[ranked[ranks]], effects[ranked[ranks]]
    connections = connect(pair, sites, gradients)
    length, one = pair.embeddings.shape[1], effects.new_ones(1)
    errors = error_share(connections.parts.sum(-1), length, one)
    connections.extend_embeddings(pair)
    # As in any graph, a positive link strengthens its target, also one that lowers the score.
    parts = connections.parts * torch.cat([effects.sign(), one])[:, None, None]
    links = prune_links(parts.sum(-1), length, one, threshold)

    nodes = _site_nodes(pair, request, sites, effects, gradients, connections)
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
    )
    progress(3, 3)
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


def _target(request: Request, probabilities: Tensor) -> Target:
    target, *others = request.targets(probabilities)
    if others:
        raise OptionError("a trace with a baseline explains one target")
    return target


def _warn_of_gap(pair: Pair, request: Request) -> None:
    label = pair.target.label.strip()
    if pair.has_same_answer:
        shares_response = request.lead_in and request.settings.baseline_response is None
        logger.warning(
            'the two prompts hardly differ in their answer: "%s" scores %+.2f and %+.2f%s',
            *(label, pair.score, pair.baseline_score),
            "; the response follows both, so give a `baseline_response`" if shares_response else "",
        )
    elif pair.gap < 0:
        logger.warning('"%s" scores higher on the baseline than on the prompt', label)


def _site_nodes(
    pair: Pair,
    request: Request,
    sites: Tensor,
    effects: Tensor,
    gradients: list[Tensor],
    connections: Connections,
) -> list[Node]:
    outgoing = connections.parts[:, : len(sites)]
    direct, steering = outgoing[-1].sum(-1), outgoing[..., :-1].sum((0, 2))
    is_neuron = sites[:, 0] % 2 == 1
    neurons = torch.cat([sites[is_neuron, :1] // 2, sites[is_neuron, 1:]], dim=1)
    written, both = connections.written[is_neuron], torch.stack([direct, effects], 1)[is_neuron]
    real = effects[is_neuron] if pair.target.against else _on_probability(pair, sites[is_neuron])
    described = iter(
        describe_neurons(
            pair.transformer, pair.run, request, neurons, written, both, real[:, None], pair.target
        )
    )
    nodes = []
    for site, figures in zip(
        sites.tolist(), torch.stack([effects, direct, steering], 1).tolist(), strict=True
    ):
        number, position, index = site
        if number % 2:
            values = pair.run.steps[number].units[:, position, index, 0].tolist()
            nodes.append(next(described).with_measured(activations=tuple(map(rounded, values))))
        else:
            gradient = gradients[number][position - pair.start, index]
            head = describe_head(pair, request, site, gradient, head_role(*figures))
            nodes.append(replace(head, effect=rounded(figures[0])))
    return nodes


def _on_probability(pair: Pair, neurons: Tensor) -> Tensor:
    """How far the target's log-probability falls when each neuron takes its baseline value."""
    run = with_gradients(pair.transformer, pair.embeddings[PROMPT])
    gradients = pair.readout.neuron_gradients(run, pair.probabilities[PROMPT])
    changes = torch.stack([pair.change(n)[..., 0] for n in range(FIRST_MLP, len(run.steps), 2)])
    return (gradients * changes)[neurons[:, 0] // 2, neurons[:, 1] - pair.start, neurons[:, 2]]


def _other_nodes(pair: Pair, request: Request) -> list[Node]:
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
