"""Does a skeleton explain the prediction? Ablate it and its groups in the real model."""

import os
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graph_skel.causal.intervention import trace_of
from graph_skel.causal.replay import Replay, replaying
from graph_skel.causal.results import Ablation, Patching, Verification, Zeroing, prediction_failed
from graph_skel.errors import OptionError
from graph_skel.graph import AttributionGraph
from graph_skel.models.patching import Patch
from graph_skel.pipelines import SkeletonLike, as_skeleton
from graph_skel.tracing.contrast.pair import BASELINE
from graph_skel.tracing.frozen.ablation import matched_neurons, predicted_changes
from graph_skel.tracing.frozen.attribution import direct_effects
from graph_skel.tracing.frozen.linear import LinearModel, linearise
from graph_skel.tracing.pruning import error_share
from graph_skel.tracing.tracer import Tracer

RANDOM_DRAWS = 10


def verify(
    skeleton: SkeletonLike,
    model: Tracer | str | os.PathLike[str] | None = None,
    *,
    device: str | None = None,
    device_map: str | None = None,
    seed: int = 0,
) -> Verification:
    """Test the skeleton of a built-in trace on its model.

    Each group is ablated, and then the whole skeleton: with a baseline by taking its values, and
    otherwise by zeroing. The skeleton is also run alone, or compared with random neurons.

    Args:
        skeleton: A skeleton, a graph, a path or parsed JSON. One without pins gets the default.
        model: A `Tracer`, or a name or folder to load. By default the model that was traced.
        device: Where to load it. By default the GPU if there is one.
        device_map: Or how to spread it over several GPUs.
        seed: Of the random neurons.

    Returns:
        The verdict and the figures behind it.
    """
    chosen = as_skeleton(skeleton)
    graph = chosen.graph
    trace = trace_of(graph)
    members = {
        label: features
        for label, nodes in chosen.groups
        if (features := [node for node in nodes if graph.is_feature[node]])
    }
    kept = [node for nodes in members.values() for node in nodes]
    if not kept:
        raise OptionError(f"{graph.name} has no pinned heads or neurons to ablate")
    if len(kept) != graph.is_feature[chosen.nodes].sum():
        raise OptionError(f"{graph.name} has two supernodes of one name; rename one")
    sets = [*members.values(), kept]
    with replaying(graph, model, device, device_map) as replay:
        if trace.baseline:
            ablations, figures = _against_baseline(replay, sets)
        else:
            ablations, figures = _against_zero(replay, sets, seed)
        return (Patching if trace.baseline else Zeroing)(
            token=replay.target.label,
            logit=replay.score,
            is_difference=bool(replay.target.against),
            probability=replay.target_probability(replay.probabilities),
            top_tokens=replay.top_tokens(replay.probabilities),
            groups=dict(zip(members, ablations, strict=False)),
            skeleton=ablations[-1],
            subject=chosen,
            **figures,
        )


def _against_baseline(
    replay: Replay, sets: list[list[int]]
) -> tuple[list[Ablation], dict[str, Any]]:
    pair, sites = replay.pair, [replay.sites(nodes) for nodes in sets]
    patches = [Patch(each, pair.run, row=BASELINE) for each in sites]
    predicted = [-_joint_effect(replay.graph, nodes) for nodes in sets]
    return _ablations(replay, patches, predicted), {
        "baseline_logit": pair.baseline_score,
        "baseline_probability": replay.target_probability(pair.probabilities[BASELINE]),
        "has_same_answer": pair.has_same_answer,
        "alone": pair.alone(sites[-1]),
        "error_share": replay.trace.error_share,
    }


def _joint_effect(graph: AttributionGraph, nodes: list[int]) -> float:
    """The sum of the nodes' effects, less what they pass to each other, which would count twice."""
    effects = graph.effects[nodes]
    return float(effects.sum() - np.sign(effects) @ graph.weights[nodes][:, nodes].sum(axis=1))


def _against_zero(
    replay: Replay, sets: list[list[int]], seed: int
) -> tuple[list[Ablation], dict[str, Any]]:
    linear, sites = linearise(replay.transformer, replay.run), list(map(replay.sites, sets))
    neurons = [_as_neurons(each) for each in sites]
    predicted = predicted_changes(linear, replay.readout.direction, neurons).tolist()
    ablations = _ablations(replay, [Patch(each, replay.run, scale=0) for each in sites], predicted)

    generator = torch.Generator().manual_seed(seed)
    draws = [
        matched_neurons(linear.activations, neurons[-1], generator) for _ in range(RANDOM_DRAWS)
    ]
    drawn_sites = [torch.cat([sites[-1][:, :2], draw[:, 2:]], dim=1) for draw in draws]
    scores, outcomes = replay.outcomes([[Patch(s, replay.run, scale=0)] for s in drawn_sites])
    drawn_size, kept_size = (
        linear.activations[rows.unbind(1)].abs().mean() for rows in (torch.cat(draws), neurons[-1])
    )
    recorded = replay.trace.error_share
    return ablations, {
        "random": tuple(score - replay.score for score in scores),
        "random_probability": replay.target_probability(outcomes.mean(0)),
        "random_size": float(drawn_size / kept_size),
        "error_share": _error_share(replay, linear) if recorded is None else recorded,
    }


def _ablations(replay: Replay, patches: list[Patch], predicted: list[float]) -> list[Ablation]:
    scores, outcomes = replay.outcomes([[patch] for patch in patches])
    before, found = replay.target_probability(replay.probabilities), []
    for patch, expected, score, outcome in zip(patches, predicted, scores, outcomes, strict=True):
        effect, after = (expected, score - replay.score), replay.target_probability(outcome)
        # A difference of logits says nothing of either token's probability.
        failed = prediction_failed(*effect, None if replay.target.against else (before, after))
        found.append(Ablation(len(patch.sites), *effect, after, replay.top_tokens(outcome), failed))
    return found


def _as_neurons(sites: Tensor) -> Tensor:
    return torch.cat([sites[:, :1] // 2, sites[:, 1:]], dim=1)


def _error_share(replay: Replay, linear: LinearModel) -> float:
    """For a trace of version 1, whose links count the first MLP as part of the embeddings."""
    graph, transformer = replay.graph, replay.transformer
    neurons = _as_neurons(replay.sites(np.flatnonzero(graph.is_feature).tolist())).unique(dim=0)
    tokens = graph.features[graph.is_logit]
    replay.vocabulary.check_known(tokens.tolist())
    rows = transformer.unembedding.rows(torch.as_tensor(tokens, device=neurons.device)).weight
    weights = direct_effects(linear, neurons, rows - transformer.mean_unembedding).weights
    probabilities = weights.new_tensor(graph.probabilities[graph.is_logit])
    return error_share(weights, len(replay.embeddings), probabilities)
