"""Selection by whole steps: group the features first, then keep the groups that matter most.

Flow alone favours single features that fire on any prompt. A step of the mechanism is several
features that do the same thing, and each of them may carry little.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from graph_skel.columns import MAX_PINS, Floats, Indices, Mask
from graph_skel.graph import AttributionGraph
from graph_skel.grouping.methods.circuit import CircuitGrouping
from graph_skel.grouping.partition import best_partition
from graph_skel.scoring.impact import Scores
from graph_skel.scoring.roles import answer_effects, on_start_token
from graph_skel.selection.candidates import Candidates, find_candidates, pulling_apart
from graph_skel.selection.focus import Focus, with_endpoints
from graph_skel.selection.method import Choice
from graph_skel.selection.ranker import StepRanker, fitted_ranker
from graph_skel.similarity.lexical import is_filler

# A diagram with more groups of features is hard to read.
MAX_GROUPS = 14
# The rest of the pins are left for embeddings and logits.
MAX_FEATURES = MAX_PINS * 3 // 4
# A main word starts this share of the flow that all content words start. Not fitted: it was set
# by reading skeletons, those of two reference graphs among them.
MAIN_WORD = 0.15


class Step(NamedTuple):
    """Features that do the same thing, and the overlap with a researcher's step to expect."""

    members: list[int]
    """The most typical and weighty first."""
    worth: float


@dataclass(frozen=True)
class Steps:
    """Keeps the main steps, which are also the skeleton's groups."""

    circuit: CircuitGrouping = field(default_factory=CircuitGrouping)
    """Says which features belong together. Its ``n_groups_hint`` is how many steps to keep."""
    ranker: StepRanker = field(default_factory=fitted_ranker)

    def __call__(
        self, focus: Focus, scores: Scores, sizes: Iterable[int | None], /
    ) -> Iterator[Choice]:
        candidates = find_candidates(focus, self.circuit, self.ranker.largest_size)
        ranked, limit = self._ranked(focus, candidates), self.circuit.n_groups_hint or MAX_GROUPS
        steps = self._main_steps(focus, candidates, ranked, limit)
        # All features stand in one queue, and a size takes its head. So sizes are nested.
        queue = list(dict.fromkeys(_included(focus) + _shared_out(steps)))
        default, is_extended = len(queue), False
        for size in sizes:
            if size is not None and size > default and not is_extended:
                steps = self._extended(focus.graph, steps, ranked, candidates.pool, limit)
                queue = list(dict.fromkeys(queue + [n for step in steps for n in step.members]))
                is_extended = True
            count = min(default if size is None else size, MAX_FEATURES)
            features = np.array(queue[: max(count, len(_included(focus)))], np.intp)
            groups = [np.intersect1d(step.members, features) for step in steps]
            nodes = np.flatnonzero(with_endpoints(focus, features, scores))
            yield Choice(nodes, [group for group in groups if len(group)])

    def _ranked(self, focus: Focus, candidates: Candidates) -> list[Step]:
        """The `best_disjoint` candidates as steps."""
        pool, members, together, _ = candidates
        if not len(members):
            return []
        worths, steps = self.ranker.worths(focus, candidates), []
        for best in best_disjoint(members, worths, self.ranker):
            rows = np.flatnonzero(members[best])
            weights = focus.node_flows[pool[rows]] * together[np.ix_(rows, rows)].sum(axis=1)
            features = pool[rows[np.argsort(-weights, kind="stable")]]
            steps.append(Step(features.tolist(), max(float(worths[best]), 0)))
        return steps

    def _main_steps(
        self, focus: Focus, candidates: Candidates, ranked: list[Step], limit: int
    ) -> list[Step]:
        """The steps of the skeleton when no size is given."""
        graph, included = focus.graph, _included(focus)
        if candidates.is_whole:
            steps = self._joined(graph, ranked[:limit], candidates.pool.tolist(), limit)
        elif self.circuit.n_groups_hint:
            steps = self._joined(graph, ranked[:limit], _strongest_promoter(focus), limit)
        else:
            # One group is left for the promoter.
            best = _with_main_words(focus, ranked, self._best_count(ranked))[: limit - 1]
            steps = self._joined(graph, best, _strongest_promoter(focus), limit)
        steps = self._joined(graph, steps, included, len(graph))
        # Where included features need groups of their own, the last steps make room.
        spare = [step for step in steps if set(included).isdisjoint(step.members)]
        dropped = spare[::-1][: max(len(steps) - limit, 0)]
        return [step for step in steps if step not in dropped]

    def _best_count(self, ranked: list[Step]) -> int:
        """How many of the steps give the highest expected story score."""
        return 1 + int(np.argmax(self.ranker.expected_stories(step.worth for step in ranked) or 0))

    def _extended(
        self,
        graph: AttributionGraph,
        main: list[Step],
        ranked: list[Step],
        pool: Indices,
        limit: int,
    ) -> list[Step]:
        """``main`` with the next steps, and then with every other feature that fits in."""
        taken = {node for step in main for node in step.members}
        rests = (Step([n for n in members if n not in taken], worth) for members, worth in ranked)
        steps = main + [step for step in rests if step.members][: max(limit - len(main), 0)]
        return self._joined(graph, steps, pool[:MAX_FEATURES].tolist(), limit)

    def _joined(
        self, graph: AttributionGraph, steps: list[Step], features: Sequence[int], limit: int
    ) -> list[Step]:
        """``steps``, with each of ``features`` in one that the circuit grouping would join it to.

        A feature that fits none starts a step, unless there are ``limit`` already.
        """
        kept = [node for step in steps for node in step.members]
        nodes = np.array(list(dict.fromkeys([*kept, *features])), np.intp)
        if len(nodes) == len(kept):
            return steps
        together = self.circuit.probabilities(graph, nodes)
        apart = pulling_apart(graph, nodes)
        natural = best_partition(together, apart=apart) if len(nodes) > 1 else np.zeros(1)
        starts = np.cumsum([0, *(len(step.members) for step in steps)])
        groups = [list(range(*ends)) for ends in pairwise(starts)]
        for row in range(len(kept), len(nodes)):
            fits = [
                together[row, rows].mean()
                if np.mean(natural[rows] == natural[row]) >= 0.5 and not apart[row, rows].any()
                else 0
                for rows in groups
            ]
            if any(fits):
                groups[np.argmax(fits)].append(row)
            elif len(groups) < limit:
                groups.append([row])
        worths = [step.worth for step in steps] + [0.0] * (len(groups) - len(steps))
        return [Step(nodes[rows].tolist(), w) for rows, w in zip(groups, worths, strict=True)]


def best_disjoint(members: Mask, worths: Floats, ranker: StepRanker) -> list[int]:
    """Disjoint rows of ``members``, best first, whose first few have a high expected story score.

    Taking the best row first can shut out two that are worth more together. So each other row is
    tried in place of those that it overlaps, until none gains. That is a local optimum.
    """
    order = np.argsort(-worths, kind="stable")
    worth, sets = (
        worths[order].tolist(),
        [int.from_bytes(np.packbits(row)) for row in members[order]],
    )

    def filled(first: list[int]) -> tuple[float, list[int]]:
        taken, places = 0, []
        for place in [*first, *range(len(sets))]:
            if not taken & sets[place]:
                taken |= sets[place]
                places.append(place)
        places.sort()
        return max(ranker.expected_stories(worth[place] for place in places)), places

    before, (score, kept) = -np.inf, filled([])
    while score > before:
        before = score
        # Only a group that is worth over half the score raises it.
        for place in range(np.count_nonzero(worths > score / 2)):
            if (trial := filled([place, *kept]))[0] > score:
                score, kept = trial
    return list(order[kept].tolist())


def _with_main_words(focus: Focus, ranked: list[Step], count: int) -> list[Step]:
    """The first ``count`` steps, and the best on each main word on which none of those sits.

    The ranker judges each group alone, and may leave nothing that reads an operand or a subject.
    """
    graph, steps = focus.graph, ranked[:count]
    embeddings = np.flatnonzero(graph.is_embedding & ~on_start_token(graph))
    words = [node for node in embeddings.tolist() if not is_filler(graph.token(node))]
    flows = focus.node_flows[words]
    for position in graph.positions[words][flows > MAIN_WORD * flows.sum()]:
        there = [s for s in ranked if np.mean(graph.positions[s.members] == position) >= 0.5]
        steps += [step for step in there[:1] if step not in steps]
    return steps


def _shared_out(steps: list[Step]) -> list[int]:
    """The steps' features, so ordered that any first few are shared among them by worth."""
    # A step's second feature comes with its first, so that few steps are cut to one.
    claims = sorted(
        (-step.worth / max(rank + 1, 2), place, rank, node)
        for place, step in enumerate(steps)
        for rank, node in enumerate(step.members)
    )
    return [node for *_, node in claims]


def _included(focus: Focus) -> list[int]:
    return list(np.flatnonzero(focus.included & focus.graph.is_feature).tolist())


def _strongest_promoter(focus: Focus) -> list[int]:
    """The feature that gives the top logit most input, which a researcher looks for first."""
    direct = focus.graph.derived(answer_effects).direct * focus.on_route
    return [int(direct.argmax())] if direct.max() > 0 else []
