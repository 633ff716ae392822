"""Two ways to choose features from the pool by the flow that they keep.

A choice is a mask over the pool's rows, and always holds the last, which stands for the logits.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graph_skel.graph import Floats, Indices, Mask
from graph_skel.scoring.paths import NEGLIGIBLE
from graph_skel.selection.focus import Focus
from graph_skel.selection.pool import Pool, Removals

# A smaller relative gain may be rounding.
MIN_GAIN = 1e-9
# To `balanced_flow`, a token that keeps less than this share of its flow is as good as lost.
FLOOR = 0.05


class _Prospects(NamedTuple):
    """The flow that a choice keeps, and what each change to it would gain."""

    flow: float
    additions: Floats
    """From adding each row, ``(rows,)``."""
    swaps: Floats
    """From adding each row in place of each chosen one, ``(rows, chosen)``."""


def most_flow(focus: Focus, size: int) -> Mask:
    """A mask of at most ``size`` features whose flow no single swap can raise.

    Greedy removal clings to long paths and greedy addition never finds them, so both are tried.
    """
    pool = focus.pool
    chosen = np.zeros(len(pool.shares), bool)
    chosen[[*flow_removals(pool).rows[:size], -1]] = True
    _, best = max(_swap(pool, chosen), _swap(pool, _grow(pool, size)), key=lambda found: found[0])
    return _connected(focus, pool.features[best[:-1]])


def balanced_flow(focus: Focus, size: int) -> Mask:
    """A mask of at most ``size`` features that keep a fair part of each token's flow.

    A long path keeps nothing until all of it is kept, so `most_flow` may give up a whole branch:
    all that follows "Dallas", say, for more features on "capital". This maximises the sum over
    tokens of ``total * log(kept / total + FLOOR)``, which makes losing a token expensive.
    """
    rows = balanced_removals(focus.pool).rows[:size]
    return _connected(focus, focus.pool.features[rows])


def flow_removals(pool: Pool) -> Removals:
    """The order of greedy removal when all flow counts alike."""
    if "flow" not in pool.removals:
        starts = pool.starts.sum(axis=1, keepdims=True)
        pool.removals["flow"] = _remove(pool, starts, lambda lost, _: lost[:, 0])
    return pool.removals["flow"]


def balanced_removals(pool: Pool) -> Removals:
    """The order of greedy removal under the objective of `balanced_flow`."""

    def cost(lost: Floats, kept: Floats) -> Floats:
        return -np.log1p(-lost / (kept + FLOOR * pool.totals)) @ pool.totals

    if "balanced" not in pool.removals:
        pool.removals["balanced"] = _remove(pool, pool.starts, cost)
    return pool.removals["balanced"]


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
