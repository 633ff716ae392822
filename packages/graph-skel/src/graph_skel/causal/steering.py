"""Set a skeleton's groups to other values, and see what the model says then."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import torch

from graph_skel.causal.intervention import Intervention, as_interventions, trace_of
from graph_skel.causal.replay import Replay, replaying
from graph_skel.causal.results import TopTokens, listed_tokens, percent
from graph_skel.errors import OptionError
from graph_skel.findings import Findings, Mark
from graph_skel.models.patching import Patch, run_patched, values_at
from graph_skel.models.transformer import Run
from graph_skel.models.vocabulary import MAX_TOKENS
from graph_skel.pipelines import SkeletonLike, as_skeleton
from graph_skel.skeleton import Skeleton
from graph_skel.text import aligned, quoted
from graph_skel.tracing.tracer import Tracer

MAX_NEW_TOKENS = 200
#: A group has changed if its activity has moved by this share.
CHANGED = 0.2

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """What the model says after the prompt."""

    top_tokens: TopTokens
    continuation: str
    """By always taking the likeliest token."""
    probability: float
    """Of the trace's target."""


@dataclass(frozen=True)
class Action:
    """What one intervention did to one group."""

    group: str
    """Its label, which may be that of a group in the other skeleton."""
    done: str
    """As `Intervention.action`, and to how many of its nodes if not to all."""


@dataclass(frozen=True)
class Steering:
    """The result of `steer`."""

    before: Outcome
    after: Outcome
    activity: Mapping[str, float]
    """By label, each group's activity afterwards. 1 is as before, and 0 is as on the baseline or,
    without one, silent. It is the projection of the new values on the old."""
    steered: tuple[str, ...]
    """The labels of the groups that have a node that was set."""
    has_baseline: bool
    actions: tuple[Action, ...]
    """What was done, in the order given."""
    subject: Skeleton = field(repr=False, compare=False)
    """The skeleton that was steered. A notebook shows the result on its page."""

    def findings(self) -> Findings:
        """The result in words, for `render_page`."""
        old, new = self.before.top_tokens[0], self.after.top_tokens[0]
        if old[0] == new[0]:
            verdict = (
                f"The top token stays {quoted(old[0])}: {percent(old[1])} → {percent(new[1])}."
            )
        else:
            verdict = f"The top token goes from {listed_tokens([old])} to {listed_tokens([new])}."
        done = [f"{each.done[0].upper()}{each.done[1:]}: {each.group}." for each in self.actions]
        verdict = " ".join([*done, verdict])
        lines = tuple(
            f"{name}: {listed_tokens(outcome.top_tokens)}. Continues “{outcome.continuation}”"
            for name, outcome in (("Before", self.before), ("After", self.after))
        )
        zero = "as on the baseline" if self.has_baseline else "silent"
        scale = (
            f"Each group shows its activity after steering: 100% is as before, and 0% is {zero}."
        )
        return Findings(
            verdict, lines, scale, {label: self._mark(label) for label in self.activity}
        )

    def _mark(self, label: str) -> Mark:
        activity = self.activity[label]
        now, bar = f"now {round(100 * activity)}%", max(-1, min(1, activity - 1))
        if done := [each.done for each in self.actions if each.group == label]:
            return Mark("; then ".join(done), bar, True, (f"Its activity is {now}.",))
        return Mark(now, bar, abs(activity - 1) >= CHANGED)

    def to_dict(self) -> dict[str, Any]:
        """All fields but the `subject`, as JSON takes them."""
        values = {name: value for name, value in vars(self).items() if name != "subject"}
        return dict(msgspec.to_builtins(values))

    def _repr_html_(self) -> str:
        return self.subject.notebook_frame(self.findings())


def steer(
    skeleton: SkeletonLike,
    interventions: Intervention | Sequence[Intervention],
    model: Tracer | str | os.PathLike[str] | None = None,
    *,
    new_tokens: int = 8,
    device: str | None = None,
    device_map: str | None = None,
) -> Steering:
    """Run a built-in trace's prompt with some groups set to other values.

    The nodes are set at their own positions in the prompt. All else is free to respond.

    Args:
        skeleton: A skeleton, a graph, a path or parsed JSON. One without pins gets the default.
        interventions: They apply together. Where two set one node, the later holds.
        model: A `Tracer`, or a name or folder to load. By default the model that was traced.
        new_tokens: The length of the continuations.
        device: Where to load the model. By default the GPU if there is one.
        device_map: Or how to spread it over several GPUs.

    Returns:
        The top tokens and a continuation before and after, and how each group changed.
    """
    chosen, listed = as_skeleton(skeleton), as_interventions(interventions)
    if not (isinstance(new_tokens, int) and 1 <= new_tokens <= MAX_NEW_TOKENS):
        raise OptionError(f"`new_tokens` is {new_tokens}; expected 1 to {MAX_NEW_TOKENS}")
    graph, trace = chosen.graph, trace_of(chosen.graph)
    others = [each.other_skeleton() for each in listed]
    nodes = [each.nodes(chosen, other) for each, other in zip(listed, others, strict=True)]
    if not trace.baseline and any(each.from_baseline for each in listed):
        raise OptionError(f"{graph.name} has no baseline; give the other prompt with `source`")
    with replaying(graph, model, device, device_map, MAX_TOKENS) as replay:
        patches = [_patch(replay, *each) for each in zip(listed, others, nodes, strict=True)]
        run = run_patched(replay.transformer, replay.embeddings, [patches], keep=True)
        set_nodes = {node for own, _ in nodes for node in own}
        return Steering(
            subject=chosen,
            before=_outcome(replay, replay.run, new_tokens),
            after=_outcome(replay, run, new_tokens),
            activity={
                label: _activity(replay, run, features)
                for label, members in chosen.groups
                if (features := [node for node in members if graph.is_feature[node]])
            },
            steered=tuple(label for label, members in chosen.groups if set_nodes & set(members)),
            has_baseline=bool(trace.baseline),
            actions=tuple(
                action
                for each, other, (own, theirs) in zip(listed, others, nodes, strict=True)
                for action in _actions(each, chosen, own) or _actions(each, other or chosen, theirs)
            ),
        )


def _actions(intervention: Intervention, skeleton: Skeleton, nodes: list[int]) -> list[Action]:
    """One for each group of ``skeleton`` that holds any of ``nodes``, or such a node in none."""
    actions, done = [], intervention.action
    for label, members in skeleton.groups:
        features = {node for node in members if skeleton.graph.is_feature[node]}
        if count := len(features.intersection(nodes)):
            part = f" ({count} of its {len(features)} nodes)" if count < len(features) else ""
            actions.append(Action(label, done + part))
    loose = sorted(set(nodes).difference(skeleton.nodes.tolist()))
    return actions + [Action(f"Unpinned node {skeleton.graph.ids[node]}", done) for node in loose]


def _patch(
    replay: Replay,
    intervention: Intervention,
    other: Skeleton | None,
    nodes: tuple[list[int], list[int]],
) -> Patch:
    own_ids, sites = replay.trace.token_ids, replay.sites(nodes[0])
    source_ids = _source_tokens(replay, intervention, other)
    read = [aligned(position, own_ids, source_ids) for position in sites[:, 1].tolist()]
    if other is not None:
        theirs = replay.sites(nodes[1], other.graph)
        read += (positions := theirs[:, 1].tolist())
        theirs[:, 1] = theirs.new_tensor([aligned(at, source_ids, own_ids) for at in positions])
        sites = torch.cat([sites, theirs])
    source = replay.transformer.run(replay.transformer.embed(source_ids)[None])
    return Patch(sites, source.units, intervention.scale, source_positions=sites.new_tensor(read))


def _source_tokens(
    replay: Replay, intervention: Intervention, other: Skeleton | None
) -> Sequence[int]:
    trace, vocabulary = replay.trace, replay.vocabulary
    if other is not None:
        if (theirs := trace_of(other.graph)).model != trace.model:
            raise OptionError(f"{other.graph.name} was traced on another model, {theirs.model}")
        vocabulary.check(theirs.token_ids)
        return theirs.token_ids
    if isinstance(prompt := intervention.source, str):
        if trace.response:
            logger.warning(
                'the other prompt is followed by the traced response, "%s"; for a response of its '
                "own, trace it and give its skeleton as `source`",
                trace.response.strip(),
            )
        return replay.encode(prompt, "other prompt")
    return (
        trace.baseline.token_ids
        if trace.baseline and intervention.from_baseline
        else trace.token_ids
    )


def _outcome(replay: Replay, run: Run, new_tokens: int) -> Outcome:
    transformer, vocabulary, ids = replay.transformer, replay.vocabulary, [*replay.trace.token_ids]
    probabilities = transformer.next_logits(run)[0].softmax(-1)
    start = len(ids)
    ids.append(int(probabilities.argmax()))
    while len(ids) < min(start + new_tokens, vocabulary.max_length) and not vocabulary.is_end(
        ids[-1]
    ):
        run = transformer.after(run, len(ids) - 1).run(transformer.embed(ids[-1:])[None])
        ids.append(int(transformer.next_logits(run).argmax()))
    continuation = "".join(vocabulary.pieces(ids)[start:])
    return Outcome(
        replay.top_tokens(probabilities), continuation, replay.target_probability(probabilities)
    )


def _activity(replay: Replay, run: Run, nodes: list[int]) -> float:
    sites = replay.sites(nodes)
    old, new = (values_at(each.units, sites) for each in (replay.run, run))
    if replay.trace.baseline:
        zero = values_at(replay.pair.batch.units, sites, replay.pair.start)
        old, new = old - zero, new - zero
    return float(new @ old / (old @ old).clamp_min(1e-30))
