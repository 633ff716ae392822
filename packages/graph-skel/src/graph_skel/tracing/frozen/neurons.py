"""An attribution graph over a model's own MLP neurons."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from graph_skel.errors import GraphSkelError
from graph_skel.graph import AttributionGraph
from graph_skel.models.transformer import Readout, Transformer, with_gradients
from graph_skel.traces import Route, Target
from graph_skel.tracing.building import (
    build_graph,
    embedding_node,
    error_node,
    logit_nodes,
    rounded,
)
from graph_skel.tracing.frozen.attribution import Attribution, direct_effects
from graph_skel.tracing.frozen.candidates import choose_neurons, eligible_neurons, total_effects
from graph_skel.tracing.frozen.carriers import Carriers
from graph_skel.tracing.frozen.linear import linearise
from graph_skel.tracing.frozen.needed import rank_neurons
from graph_skel.tracing.profiles import describe_neurons
from graph_skel.tracing.pruning import PrunedLinks, error_share, prune_links
from graph_skel.tracing.request import Request
from graph_skel.tracing.settings import Progress

NODE_THRESHOLD, EDGE_THRESHOLD, MAX_NEURONS = 0.5, 0.8, 8192
#: Rounding leaves about 1e-6 of a node's inputs unexplained; a misread layout leaves far more.
_CONSERVATION_TOLERANCE = 1e-3


def trace_neurons(
    transformer: Transformer, request: Request, progress: Progress
) -> AttributionGraph:
    """Freeze the model on the prompt, choose neurons, link them and prune the links."""
    settings, token_ids = request.settings, request.token_ids
    node_threshold = settings.node_threshold or NODE_THRESHOLD
    edge_threshold = settings.edge_threshold or EDGE_THRESHOLD
    limit, all_neurons = settings.max_feature_nodes or MAX_NEURONS, settings.all_neurons

    run = with_gradients(transformer, embeddings := transformer.embed(token_ids))
    probabilities = transformer.next_logits(run).softmax(-1)
    # The likeliest target is the graph's top logit, and comes first.
    targets = sorted(
        request.targets(probabilities), key=lambda t: -float(probabilities[0, list(t.tokens)].sum())
    )
    readouts = [Readout(transformer, target) for target in targets]
    directions = torch.stack([readout.direction for readout in readouts])
    weights = directions.new_tensor([target.weight for target in targets])
    linear = linearise(transformer, run)

    lowest = 0 if all_neurons else 1
    strength, top_effects = total_effects(linear, directions, weights, lowest)
    eligible = eligible_neurons(linear, all_neurons)
    needed, real = rank_neurons(transformer, embeddings, run, readouts[0], eligible)
    chosen = choose_neurons(strength * eligible, node_threshold, limit, needed)
    carriers = Carriers(linear, chosen, len(chosen) + len(targets), extended=not all_neurons)
    attribution = direct_effects(
        linear,
        chosen,
        directions,
        carriers=carriers,
        batch_size=settings.graph_batch_size,
        progress=progress,
    )
    _check_conservation(attribution)
    errors = error_share(attribution.weights, len(token_ids), weights)
    if not all_neurons:
        attribution.extend_embeddings()
    links = prune_links(attribution.weights, len(token_ids), weights, edge_threshold)

    count, totals = len(chosen), top_effects[chosen.unbind(1)]
    effects = torch.stack([attribution.weights[count, :count], totals], dim=1)
    on_outputs = _on_each_output(attribution, real[chosen.unbind(1)], targets)
    neurons = describe_neurons(
        transformer, run, request, chosen, linear.outputs(chosen), effects, on_outputs, targets[0]
    )
    values = attribution.values[:count].tolist()
    ranks = {tuple(neuron): rank for rank, neuron in enumerate(needed.tolist())}
    nodes = [
        replace(node, activation=rounded(value)).with_measured(rank=ranks.get(tuple(neuron)))
        for node, value, neuron in zip(neurons, values, chosen.tolist(), strict=True)
    ]
    tokens, depth = request.tokens, transformer.depth
    nodes += [error_node(layer, *at) for layer in range(depth) for at in enumerate(tokens)]
    nodes += map(embedding_node, range(len(tokens)), token_ids, tokens)
    nodes += logit_nodes(targets, probabilities[0], depth, len(tokens) - 1)
    generation = {
        "max_n_logits": settings.max_n_logits,
        "desired_logit_prob": settings.desired_logit_prob,
        "max_feature_nodes": limit,
        "all_neurons": all_neurons,
    }
    pruning = {"node_threshold": node_threshold, "edge_threshold": edge_threshold}
    return build_graph(
        request,
        nodes,
        links,
        _routes(links, carriers),
        settings={"generation_settings": generation, "pruning_settings": pruning},
        targets=targets,
        error_share=errors,
    )


def _on_each_output(attribution: Attribution, real: Tensor, targets: list[Target]) -> Tensor:
    """`Measured.output_effects`, ``(neurons, targets)``, given the ``real`` ones on the first.

    A backward pass for each target would double the time of a trace. But log-probabilities differ
    as their logits do, so the others follow from the frozen model's effects on the logits.
    """
    count = len(real)
    weights = attribution.weights[:, :count]
    # Each neuron's effect on the logits along all paths through the graph's neurons.
    passed_on = weights[:count] / attribution.values[:count, None]
    frozen: Tensor = torch.linalg.solve_triangular(
        -passed_on, weights[count:], upper=False, left=False, unitriangular=True
    ).T
    if any(target.against for target in targets):
        return torch.cat([real[:, None], frozen[:, 1:]], dim=1)
    return frozen + (real - frozen[:, 0])[:, None]


def _routes(links: PrunedLinks, carriers: Carriers) -> Iterator[Route]:
    carried = carriers.of(links.rows, links.sources)
    for weight, heads in zip(links.weights.tolist(), carried, strict=True):
        parts = tuple((layer, head, rounded(part, 3)) for layer, head, part in heads)
        yield Route(rounded(weight), heads=parts)


def _check_conservation(attribution: Attribution) -> None:
    inputs = attribution.weights.sum(1) + attribution.biases
    scale = torch.linalg.vector_norm(attribution.weights, 1, dim=1) + attribution.biases.abs()
    if not ((inputs - attribution.values).abs() <= _CONSERVATION_TOLERANCE * scale).all():
        raise GraphSkelError(
            "cannot trace this model: its attributions do not add up to its activations"
        )
