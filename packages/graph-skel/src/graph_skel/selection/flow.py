"""Two selections by the flow that they keep.

Both search a `Pool` of the features with most flow. A choice is a mask over the pool's rows, and
always holds the last, which stands for the logits.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graph_skel.columns import MAX_PINS, Floats, Indices, Mask
from graph_skel.graph import AttributionGraph
from graph_skel.scoring.impact import Scores
from graph_skel.scoring.paths import NEGLIGIBLE, Flow
from graph_skel.selection.focus import Focus, with_endpoints
from graph_skel.selection.method import Choice

# With no size given, flow and balanced keep the fewest features that hold this share of the flow
# that passes through any feature, within these bounds.
ENOUGH_FLOW = 0.8
READABLE_SIZES = 12, 30
# The share of features that survives each round of thinning.
THINNING = 0.75
# The tokens that start most flow are followed one by one, and the others as one.
MAX_FOLLOWED = 12


# A smaller relative gain may be rounding.
MIN_GAIN = 1e-9
# To `balanced_flow`, a token that keeps less than this share of its flow is as good as lost.
FLOOR = 0.05


class Removals(NamedTuple):
    """The pool's rows, last dropped first, and the flow kept by the first 0, 1, ... of them."""

    rows: Indices
    flows: Floats


@dataclass(frozen=True, eq=False)
class Pool:
    """Rows are `features` in topological order, then one row for all logits."""

    features: Indices
    shares: Floats
    """Strictly lower triangular."""
    starts: Floats
    """The mass that each row gets straight from the embeddings, a column for each token."""
    totals: Floats
    """The flow that each of those tokens starts in the whole graph."""

    @cached_property
    def flow_removals(self) -> Removals:
        """The order of greedy removal when all flow counts alike."""
        return _remove(self, self.starts.sum(axis=1, keepdims=True), lambda lost, _: lost[:, 0])

    @cached_property
    def balanced_removals(self) -> Removals:
        """The order of greedy removal under the objective of `balanced_flow`."""

        def cost(lost: Floats, kept: Floats) -> Floats:
            return -np.log1p(-lost / (kept + FLOOR * self.totals)) @ self.totals

        return _remove(self, self.starts, cost)

    def path_mass(self, rows: Mask | slice = slice(None)) -> Floats:
        """``(I - shares)^-1`` among ``rows``: the mass of all paths from column to row."""
        inner = self.shares[rows][:, rows]
        # Not SciPy's triangular inverse: its own pool of BLAS threads would fight NumPy's.
        return np.asarray(np.linalg.inv(np.eye(len(inner)) - inner), np.float64)


class _Prospects(NamedTuple):
    """The flow that a choice keeps, and what each change to it would gain."""

    flow: float
    additions: Floats
    """From adding each row, ``(rows,)``."""
    swaps: Floats
    """From adding each row in place of each chosen one, ``(rows, chosen)``."""


def most_flow(focus: Focus, scores: Scores, sizes: Iterable[int | None]) -> Iterator[Choice]:
    """The features whose flow no single swap can raise.

    Greedy removal clings to long paths and greedy addition never finds them, so both are tried.
    """
    pool = _pool(focus)
    removals = pool.flow_removals

    def best(size: int) -> Indices:
        chosen = np.zeros(len(pool.shares), bool)
        chosen[[*removals.rows[:size], -1]] = True
        _, rows = max(_swap(pool, chosen), _swap(pool, _grow(pool, size)), key=lambda pair: pair[0])
        return pool.features[rows[:-1]]

    return (_choice(focus, scores, removals, best, size) for size in sizes)


def balanced_flow(focus: Focus, scores: Scores, sizes: Iterable[int | None]) -> Iterator[Choice]:
    """The features that keep a fair part of each token's flow.

    A long path keeps nothing until all of it is kept, so `most_flow` may give up a whole branch:
    all that follows "Dallas", say, for more features on "capital". This maximises the sum over
    tokens of ``total * log(kept / total + FLOOR)``, which makes losing a token expensive.
    """
    pool = _pool(focus)
    removals = pool.balanced_removals

    def best(size: int) -> Indices:
        return pool.features[removals.rows[:size]]

    return (_choice(focus, scores, removals, best, size) for size in sizes)


def _choice(
    focus: Focus,
    scores: Scores,
    removals: Removals,
    best: Callable[[int], Indices],
    size: int | None,
) -> Choice:
    """The ``best`` features that leave room for the included ones, the embeddings and logits."""
    included = focus.included & focus.graph.is_feature
    if size is None:
        flows = removals.flows
        enough = np.searchsorted(flows, flows[0] + ENOUGH_FLOW * (focus.flow.total - flows[0]))
        size = max(int(np.clip(enough, *READABLE_SIZES)), int(included.sum()))
    budget = min(size, MAX_PINS)
    while True:
        features = _connected(focus, best(budget)) | included
        kept = with_endpoints(focus, np.flatnonzero(features), scores)
        excess = max(int(features.sum()) - size, (int(kept.sum()) - MAX_PINS + 1) // 2)
        if excess <= 0 or budget == 0:
            return Choice(scores.ranking[kept[scores.ranking]])
        budget = max(budget - excess, 0)


def _pool(focus: Focus) -> Pool:
    """That of the whole flow is kept with the graph, since a page's slider asks for it again."""
    graph, flow = focus.graph, focus.flow
    return graph.derived(_whole_pool) if flow is graph.derived(Flow) else _thinned(graph, flow)


def _whole_pool(graph: AttributionGraph) -> Pool:
    return _thinned(graph, graph.derived(Flow))


def _thinned(graph: AttributionGraph, flow: Flow) -> Pool:
    """Drop the features with least ``flow`` through them, in rounds, until `MAX_PINS` are left."""
    through = whole = flow.through(graph.is_feature)
    while (count := int((kept := graph.is_feature & (through > 0)).sum())) > MAX_PINS:
        ranked = np.argsort(-through * kept, kind="stable")
        kept[ranked[max(int(count * THINNING), MAX_PINS) :]] = False
        through = flow.through(kept)
    order = np.concatenate(graph.waves)
    features = order[kept[order]]

    starts = np.flatnonzero(flow.starts & (whole > 0))
    starts = starts[np.argsort(-whole[starts], kind="stable")]
    tokens = np.zeros((len(graph), min(len(starts), MAX_FOLLOWED + 1)))
    tokens[starts, np.minimum(np.arange(len(starts)), MAX_FOLLOWED)] = 1
    direct = tokens * ~graph.is_feature[:, None]

    inputs, into_logits = graph.shares[features], flow.ends @ graph.shares
    shares = np.zeros((len(features) + 1,) * 2)
    shares[:, :-1] = np.vstack([inputs[:, features].toarray(), into_logits[features]])
    started = np.vstack([inputs @ direct + tokens[features], into_logits @ direct])
    return Pool(features, shares, started, whole @ tokens)


def _remove(pool: Pool, starts: Floats, cost: Callable[[Floats, Floats], Floats]) -> Removals:
    """Drop one feature at a time, always the one that costs least.

    ``cost`` is told each token's flow through each feature, and each token's flow in all.
    """
    count, tokens = len(pool.features), starts.shape[1]
    between = pool.path_mass()
    mass = np.hstack([between @ starts, between])
    reach, drive = mass[:, :tokens], mass[-1, tokens:-1, None]
    dropped, order, flows = np.zeros(count), [], [reach[-1].sum()]
    for _ in range(count):
        row = int((cost(reach[:-1] * drive, reach[-1]) + dropped).argmin())
        # Take away the paths through it, which lead from earlier nodes to later ones.
        column = tokens + row
        mass[row + 1 :, :column] -= mass[row + 1 :, column, None] * mass[row, :column]
        mass[:, column], dropped[row] = 0, np.inf
        order.append(row)
        flows.append(reach[-1].sum())
    return Removals(np.array(order[::-1], np.intp), np.array(flows[::-1]))


def _grow(pool: Pool, size: int) -> Mask:
    """Add one feature at a time, always the one that gains most."""
    chosen = np.zeros(len(pool.shares), bool)
    chosen[-1] = True
    for _ in range(min(size, len(pool.features))):
        chosen[_prospects(pool, chosen).additions.argmax()] = True
    return chosen


def _swap(pool: Pool, chosen: Mask) -> tuple[float, Mask]:
    """Make the best swap for as long as one gains flow. Returns the flow, and the new choice."""
    chosen = chosen.copy()
    while True:
        flow, _, swaps = _prospects(pool, chosen)
        new, old = np.unravel_index(swaps.argmax(), swaps.shape)
        if not swaps[new, old] > MIN_GAIN * pool.totals.sum():
            return flow, chosen
        chosen[[new, np.flatnonzero(chosen)[old]]] = True, False


def _prospects(pool: Pool, chosen: Mask) -> _Prospects:
    mass, starts = pool.path_mass(chosen), pool.starts.sum(axis=1)
    reach, drive = mass @ starts[chosen], mass[-1]
    into, out_of = pool.shares[:, chosen] @ mass, pool.shares[chosen].T @ mass.T
    reach_new, drive_new = (starts + into @ starts[chosen])[:, None], out_of[:, -1:]
    # The flow through the new feature that avoids the old one, less the flow through the old one.
    swaps = (reach_new - into * reach) * (drive_new - out_of * drive) - reach * drive
    swaps[chosen] = swaps[:, -1] = -np.inf
    return _Prospects(reach[-1], np.where(chosen, -np.inf, (reach_new * drive_new)[:, 0]), swaps)


def _connected(focus: Focus, features: Indices) -> Mask:
    """Those of ``features`` that lie on a path of them from an embedding to a logit."""
    kept = np.zeros(len(focus.graph), bool)
    kept[features] = True
    return kept & (focus.flow.through(kept) > NEGLIGIBLE)
