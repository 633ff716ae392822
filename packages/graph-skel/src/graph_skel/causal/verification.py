"""Does a skeleton explain the prediction? Ablate it and its groups in the real model."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from graph_skel.causal.intervention import trace_of
from graph_skel.causal.on_pairs import verify_on_pairs
from graph_skel.causal.replay import Replay, replaying
from graph_skel.causal.results import (
    Ablation,
    Patching,
    TaskVerification,
    Verification,
    Zeroing,
    prediction_failed,
)
from graph_skel.errors import OptionError
from graph_skel.faithfulness import MEASURES, Measure
from graph_skel.graph import AttributionGraph
from graph_skel.models.vocabulary import MAX_TOKENS
from graph_skel.pipelines import SkeletonLike, as_skeleton
from graph_skel.skeleton import Skeleton
from graph_skel.text import aligned
from graph_skel.tracing.contrast.pair import BASELINE
from graph_skel.tracing.frozen.ablation import matched_neurons, predicted_changes
from graph_skel.tracing.frozen.attribution import direct_effects
from graph_skel.tracing.frozen.linear import LinearModel, linearise
from graph_skel.tracing.pruning import error_share
from graph_skel.tracing.settings import Progress
from graph_skel.tracing.task.circuit import NEEDS_PAIRS, Circuit, read_circuit
from graph_skel.tracing.task.table import PairsLike
from graph_skel.tracing.tracer import Tracer

RANDOM_DRAWS = 10


_Model = Tracer | str | os.PathLike[str] | None


@overload
def verify(
    skeleton: SkeletonLike | Circuit, model: _Model = None, *, pairs: PairsLike, **options: Any
) -> TaskVerification: ...
@overload
def verify(skeleton: SkeletonLike, model: _Model = None, **options: Any) -> Verification: ...
def verify(  # type: ignore[misc]
    skeleton: SkeletonLike | Circuit,
    model: _Model = None,
    *,
    pairs: PairsLike | None = None,
    paraphrases: str | Sequence[str] = (),
    measure: Measure | None = None,
    chat: bool | None = None,
    device: str | None = None,
    device_map: str | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Verification | TaskVerification:
    """Test the skeleton of a built-in trace on its model, or any circuit on a table of pairs.

    On its own prompt each group is ablated, and then the whole skeleton: with a baseline by taking
    its values, and otherwise by zeroing. It is also run alone, or compared with random neurons.

    Args:
        skeleton: A skeleton, a graph, a path or parsed JSON. One without pins gets the default.
            With ``pairs`` it may be a task's circuit, or any JSON with ``heads`` and ``neurons``.
        model: A `Tracer`, or a name or folder to load. By default the model that was traced.
        pairs: A table as `Tracer.find_circuit` takes it. Each node then counts at every position.
        paraphrases: Without a baseline, other wordings of the prompt to zero the same neurons on.
        measure: With ``pairs``, by default the one that the circuit was chosen by.
        chat: The same, for whether the prompts are a user's messages.
        device: Where to load the model. By default the GPU if there is one.
        device_map: Or how to spread it over several GPUs.
        seed: Of the random neurons or circuits.
        progress: With ``pairs``, called with the pairs done and their total.

    Returns:
        The verdict and the figures behind it.
    """
    paraphrases = [paraphrases] if isinstance(paraphrases, str) else paraphrases
    if pairs is not None and not paraphrases:
        return verify_on_pairs(
            skeleton, pairs, model, (device, device_map), measure, chat, seed, progress
        )
    if measure or chat:
        raise OptionError(
            "`measure` and `chat` need `pairs`; a skeleton is tested as it was traced"
        )
    if isinstance(skeleton, Circuit) or read_circuit(skeleton):
        raise OptionError(NEEDS_PAIRS)
    chosen = as_skeleton(skeleton)
    if paraphrases and (pairs is not None or chosen.graph.baseline):
        raise OptionError("`paraphrases` are for a trace without a baseline; others take `pairs`")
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
    with replaying(graph, model, device, device_map, MAX_TOKENS * bool(paraphrases)) as replay:
        if trace.baseline:
            return _against_baseline(replay, chosen, members)
        sites, others = replay.sites(kept), {}
        for prompt in paraphrases:
            token_ids = replay.encode(prompt, "paraphrase")
            moved = sites.clone()
            moved[:, 1] = moved.new_tensor(
                [_same_word(at, trace.token_ids, token_ids) for at in sites[:, 1].tolist()]
            )
            other = Replay(graph, replay.vocabulary, replay.transformer, token_ids)
            others[prompt] = _against_zero(other, chosen, {}, moved.unique(dim=0), seed)
        groups = {label: replay.sites(nodes) for label, nodes in members.items()}
        return replace(_against_zero(replay, chosen, groups, sites, seed), paraphrases=others)


def _same_word(position: int, tokens: Sequence[int], other: Sequence[int]) -> int:
    """The last position for the last; else the nearest with the same token; else `aligned`.

    >>> [_same_word(at, "abcde", "acXbYZ") for at in range(5)]
    [0, 3, 1, 4, 5]
    """
    usual = aligned(position, tokens, other)
    same = [at for at, token in enumerate(other) if token == tokens[position]]
    is_last = position == len(tokens) - 1
    return usual if is_last else min(same, key=lambda at: abs(at - usual), default=usual)


def _against_baseline(replay: Replay, chosen: Skeleton, members: dict[str, list[int]]) -> Patching:
    sets = [*members.values(), [node for nodes in members.values() for node in nodes]]
    pair, sites = replay.pair, [replay.sites(nodes) for nodes in sets]
    predicted = [-_joint_effect(replay.graph, nodes) for nodes in sets]
    return Patching(
        **_ablated(replay, chosen, list(members), sites, predicted),
        baseline_logit=pair.baseline_score,
        baseline_probability=replay.target_probability(pair.probabilities[BASELINE]),
        has_same_answer=pair.has_same_answer,
        is_of_task=replay.trace.task is not None,
        alone=pair.alone(sites[-1]),
        error_share=replay.trace.error_share or 0,
    )


def _joint_effect(graph: AttributionGraph, nodes: list[int]) -> float:
    """The sum of the nodes' effects, less what they pass to each other, which would count twice."""
    effects = graph.effects[nodes]
    return float(effects.sum() - np.sign(effects) @ graph.weights[nodes][:, nodes].sum(axis=1))


def _against_zero(
    replay: Replay, chosen: Skeleton, groups: dict[str, Tensor], kept: Tensor, seed: int
) -> Zeroing:
    linear, sites = linearise(replay.transformer, replay.run), [*groups.values(), kept]
    neurons = [_as_neurons(each) for each in sites]
    predicted = predicted_changes(linear, replay.readout.direction, neurons).tolist()
    generator = torch.Generator().manual_seed(seed)
    draws = [
        matched_neurons(linear.activations, neurons[-1], generator) for _ in range(RANDOM_DRAWS)
    ]
    scores, outcomes = replay.outcomes([torch.cat([kept[:, :2], d[:, 2:]], dim=1) for d in draws])
    drawn_size, kept_size = (
        linear.activations[rows.unbind(1)].abs().mean() for rows in (torch.cat(draws), neurons[-1])
    )
    recorded = replay.trace.error_share
    return Zeroing(
        **_ablated(replay, chosen, list(groups), sites, predicted),
        random=tuple(score - replay.score for score in scores),
        random_probability=replay.target_probability(outcomes.mean(0)),
        random_size=float(drawn_size / kept_size),
        error_share=_error_share(replay, linear) if recorded is None and groups else recorded or 0,
    )


def _ablated(
    replay: Replay, chosen: Skeleton, labels: list[str], sets: list[Tensor], predicted: list[float]
) -> dict[str, Any]:
    """The fields of any `Verification`. ``sets`` are the groups, and last the whole skeleton."""
    scores, outcomes = replay.outcomes(sets)
    before, found = replay.target_probability(replay.probabilities), []
    # A difference of logits says nothing of either token's probability, and nor does a divergence.
    is_plain, unit = (
        not replay.target.against and replay.measure != "kl",
        MEASURES[replay.measure].unit,
    )
    for sites, expected, score, outcome in zip(sets, predicted, scores, outcomes, strict=True):
        change, after = score - replay.score, replay.target_probability(outcome)
        failed = prediction_failed(
            expected / unit, change / unit, (before, after) if is_plain else None
        )
        found.append(
            Ablation(len(sites), expected, change, after, replay.top_tokens(outcome), failed)
        )
    return {
        "token": replay.target.label,
        "logit": replay.score,
        "is_difference": bool(replay.target.against),
        "measure": replay.measure,
        "probability": before,
        "top_tokens": replay.top_tokens(replay.probabilities),
        "groups": dict(zip(labels, found, strict=False)),
        "skeleton": found[-1],
        "subject": chosen,
    }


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
    return error_share(weights, replay.embeddings.shape[1], probabilities)
