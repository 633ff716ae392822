"""The built-in tracer: an attribution graph over a model's own MLP neurons."""

import torch
from torch import Tensor

from graph_skel.errors import GraphSkelError
from graph_skel.formats import traced
from graph_skel.tracing import trace_name
from graph_skel.tracing.attribution import Attribution, direct_effects
from graph_skel.tracing.candidates import choose_neurons, total_effects
from graph_skel.tracing.linear import LinearModel, linearise
from graph_skel.tracing.models import LoadedModel, memory_errors
from graph_skel.tracing.profiles import describe_neurons
from graph_skel.tracing.pruning import prune_links
from graph_skel.tracing.settings import Progress, TraceSettings

#: Rounding leaves about 1e-6 of a node's inputs unexplained; a misread layout leaves far more.
_CONSERVATION_TOLERANCE = 1e-3


@memory_errors()
@torch.no_grad()
def trace_neurons(
    model: LoadedModel, prompt: str, settings: TraceSettings, *, progress: Progress | None = None
) -> bytes:
    """The pruned attribution graph of the prompt's next token, as JSON."""
    token_ids = model.encode(prompt)
    tokens = model.pieces(token_ids)
    linear = linearise(model.network, token_ids)
    probabilities, outputs = _likely_tokens(linear, settings)

    strength, top_effects = total_effects(linear, outputs, probabilities)
    chosen = choose_neurons(
        linear,
        strength,
        settings.node_threshold,
        settings.max_feature_nodes,
        all_neurons=settings.all_neurons,
    )
    attribution = direct_effects(
        linear, chosen, outputs, batch_size=settings.graph_batch_size, progress=progress
    )
    if not settings.all_neurons:
        attribution.extend_embeddings()
    _check_conservation(attribution, model.name)
    graph = prune_links(attribution, probabilities, settings.edge_threshold)

    depth, last, ids = len(linear.mlps), len(tokens) - 1, outputs.tolist()
    texts, totals = model.decode(ids), top_effects[chosen.unbind(1)]
    effects = torch.stack([attribution.weights[len(chosen), : len(chosen)], totals], dim=1)
    nodes = [
        traced.neuron_node(layer, position, index, activation, total, evidence)
        for (layer, position, index), activation, total, evidence in zip(
            chosen.tolist(),
            attribution.values[: len(chosen)].tolist(),
            totals.tolist(),
            describe_neurons(model, linear, tokens, chosen, texts[0], effects),
            strict=True,
        )
    ]
    nodes += [traced.error_node(layer, *at) for layer in range(depth) for at in enumerate(tokens)]
    errors = range(len(chosen), len(nodes))
    nodes += map(traced.embedding_node, range(len(tokens)), token_ids, tokens)
    nodes += [
        traced.logit_node(depth, last, token_id, text, probability, is_top=token_id == ids[0])
        for token_id, text, probability in zip(ids, texts, probabilities.tolist(), strict=True)
    ]
    influence = graph.cumulative_influence.tolist() + [None] * len(ids)
    unlinked = set(errors) - set(graph.sources.tolist())
    return traced.encode_trace(
        slug=trace_name(prompt, settings),
        prompt=prompt,
        tokens=tokens,
        record=traced.TraceRecord(model.name, tuple(token_ids)),
        settings=_recorded(settings),
        nodes=[node for at, node in enumerate(nodes) if at not in unlinked],
        influence=[share for at, share in enumerate(influence) if at not in unlinked],
        links=[
            (nodes[source]["node_id"], nodes[target]["node_id"], weight)
            for source, target, weight in zip(
                graph.sources.tolist(), graph.targets.tolist(), graph.weights.tolist(), strict=True
            )
        ],
    )


def _likely_tokens(linear: LinearModel, settings: TraceSettings) -> tuple[Tensor, Tensor]:
    """Probabilities and ids of the fewest next tokens that reach the desired probability."""
    top = linear.probabilities.topk(min(settings.max_n_logits, len(linear.probabilities)))
    count = 1 + int((top.values.cumsum(0) < settings.desired_logit_prob).sum())
    return top.values[:count], top.indices[:count]


def _check_conservation(attribution: Attribution, model: str) -> None:
    inputs = attribution.weights.sum(1) + attribution.biases
    scale = torch.linalg.vector_norm(attribution.weights, 1, dim=1) + attribution.biases.abs()
    if not ((inputs - attribution.values).abs() <= _CONSERVATION_TOLERANCE * scale).all():
        raise GraphSkelError(
            f"cannot trace {model}: its attributions do not add up to its activations, so it "
            "computes something that its layout does not describe"
        )


def _recorded(settings: TraceSettings) -> dict[str, dict[str, float]]:
    return {
        "generation_settings": {
            "max_n_logits": settings.max_n_logits,
            "desired_logit_prob": settings.desired_logit_prob,
            "max_feature_nodes": settings.max_feature_nodes,
            "all_neurons": settings.all_neurons,
        },
        "pruning_settings": {
            "node_threshold": settings.node_threshold,
            "edge_threshold": settings.edge_threshold,
        },
    }
