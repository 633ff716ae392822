"""Choosing the sites that explain the gap by themselves.

Ranking once misses sites that matter only together. So the candidates are *thinned* in steps, each
judged with the dropped ones already at their baseline values. If `Circuit.alone` then falls
short of 1, a gradient *ascent* over partly open gates looks for a better set. Last, single *swaps*
bring alone close to 1, and spend any surplus on sites that matter in the whole model.

The constants were chosen on the tuning pairs of ``tools/circuit_pairs.py``.
"""

import torch
from torch import Tensor

from graph_skel.tracing.contrast.pair import Circuit, Pair

#: The ascent considers this many of the strongest sites, and thinning the second number.
CANDIDATES, THINNED = 4000, 1000
#: The share of the sites that a step of thinning keeps, while there are many and once few.
FAST_THINNING, SLOW_THINNING = 0.7, 0.9
#: A site's merit is this times its share of the gap in the whole model, whatever the sign.
MERIT = 0.4
#: A head tells a reader more than one neuron does, and has this much more merit. At the last
#: position, where the answer is gathered, it also gets
#: the second number times the root of its share.
HEAD_MERIT, LAST_HEAD_MERIT = 0.004, 0.2
#: A site that works against this share of the gap always stays, so alone is never bought by
#: hiding a strong suppressor. At most a tenth of the sites stay by this rule.
MAJOR_SHARE, MAJOR_MERIT = 0.22, 100
#: While alone is off, sites that pull it back count up to this much more, and the others less.
MAX_TILT = 0.7
#: Alone is near enough to 1 within this.
TOLERANCE = 0.01
#: Beyond this distance from 1, each further step costs this many times more.
FAR, FAR_COST = 0.15, 4
#: The ascent starts with ten times the wanted sum of gates, and lowers it by this factor a step.
ASCENT_STEPS, ASCENT_NARROWING = 28, 0.85
SWAP_ROUNDS, SWAPS_TRIED = 20, 6


def rank_sites(
    pair: Pair, sites: Tensor, effects: Tensor, strengths: Tensor, size: int, count: int
) -> Tensor:
    """Indices of ``count`` of the candidate ``sites``: the ``size`` chosen, then the runners-up.

    ``effects`` and ``strengths`` are theirs in the whole model, as `strongest_sites` gives them.
    """
    merits = _merits(sites, strengths / abs(pair.gap))
    against, suppressors = (-effects / pair.gap).topk(min(size // 10, len(sites)))
    merits[suppressors[against >= MAJOR_SHARE]] += MAJOR_MERIT
    order = torch.arange(len(sites), device=sites.device)
    if len(sites) <= size:
        return order
    order = _thinned(pair, sites, merits, order[:THINNED], size)
    if (alone := pair.alone(sites[order[:size]])) < 1 - FAR:
        other = _ascended(Circuit(pair, sites), merits >= MAJOR_MERIT, size)
        order = other if pair.alone(sites[other[:size]]) > alone else order
    runners_up = order[size:][merits[order[size:]].argsort(descending=True, stable=True)]
    order = torch.cat([order[:size], runners_up])[:count]
    chosen = _swapped(Circuit(pair, sites[order]), merits[order], size)
    return torch.cat([order[chosen], order[~chosen]])


def _merits(sites: Tensor, shares: Tensor) -> Tensor:
    """How much each site is worth keeping for its own sake, in units of alone."""
    is_head, is_last = sites[:, 0] % 2 == 0, sites[:, 1] == sites[:, 1].max()
    return MERIT * shares + is_head * (HEAD_MERIT + is_last * LAST_HEAD_MERIT * shares.sqrt())


def _miss(alone: Tensor) -> Tensor:
    """The cost of alone's distance from 1. Far from 1, it outweighs any but a major merit."""
    distance = (1 - alone).abs()
    return (distance - TOLERANCE).clamp_min(0) + FAR_COST * (distance - FAR).clamp_min(0)


@torch.enable_grad()
def _slopes(circuit: Circuit, gates: Tensor) -> tuple[Tensor, Tensor]:
    """Alone, and its gradient at each gate."""
    trial = gates[None].clone().requires_grad_()
    alone = circuit.alone(trial)[0]
    return alone.detach(), torch.autograd.grad(alone, trial)[0][0]


def _thinned(pair: Pair, sites: Tensor, merits: Tensor, order: Tensor, size: int) -> Tensor:
    """``order``, with the ``size`` sites that outlast the others first."""
    order, kept = order.clone(), len(order)
    while kept > size:
        alive = order[:kept]
        alone, slopes = _slopes(Circuit(pair, sites[alive]), merits.new_ones(kept))
        tilt = (3 * (1 - alone)).clamp(-MAX_TILT, MAX_TILT)
        worth = slopes.abs() + tilt * slopes + merits[alive]
        order[:kept] = alive[worth.argsort(descending=True, stable=True)]
        kept = max(size, int(kept * (FAST_THINNING if kept > 3 * size else SLOW_THINNING)))
    return order


def _ascended(circuit: Circuit, majors: Tensor, size: int) -> Tensor:
    """All sites, most open first, after projected gradient ascent on alone.

    Unlike thinning, it can take a site back, and so finds chains whose links matter only together.
    The gates of the ``majors`` stay open.
    """
    gates = torch.full(majors.shape, 0.5, device=majors.device)
    for step in range(ASCENT_STEPS):
        _, slopes = _slopes(circuit, gates)
        moved = gates + 0.5 * slopes / slopes.abs().topk(size).values[-1].clamp_min(1e-9)
        moved = moved.masked_fill(majors, float(moved.max()) + 1)
        gates = _with_sum(moved, max(size, 10 * size * ASCENT_NARROWING**step))
    return moved.argsort(descending=True, stable=True)


def _with_sum(values: Tensor, total: float) -> Tensor:
    """The nearest gates from 0 to 1 that sum to ``total``, by bisection on a common shift."""
    low, high = values.min() - 1, values.max()
    for _ in range(20):
        middle = (low + high) / 2
        too_open = (values - middle).clamp(0, 1).sum() > total
        low, high = middle.where(too_open, low), high.where(too_open, middle)
    return (values - high).clamp(0, 1)


def _swapped(circuit: Circuit, merits: Tensor, size: int) -> Tensor:
    """A mask of ``size`` sites: the first ones, after each swap that gains more than it costs."""
    gates = (torch.arange(len(merits), device=merits.device) < size).float()
    for _ in range(SWAP_ROUNDS if size < len(merits) else 0):
        alone, slopes = _slopes(circuit, gates)
        kept, spare = gates.nonzero()[:, 0], (1 - gates).nonzero()[:, 0]
        # Within the tolerance any gain in merit will do; outside it, alone counts for more.
        merit_lost = (merits[kept, None] - merits[spare]).flatten() / 2
        # The slopes propose swaps, and the circuit itself judges them.
        hoped = _miss(alone - slopes[kept, None] + slopes[spare]).flatten() + merit_lost
        best = hoped.topk(min(SWAPS_TRIED, len(hoped)), largest=False).indices
        trials = gates.repeat(len(best), 1)
        trials.scatter_(1, kept[best // len(spare), None], 0)
        trials.scatter_(1, spare[best % len(spare), None], 1)
        costs = _miss(circuit.alone(trials)) + merit_lost[best]
        if costs.min() >= _miss(alone):
            break
        gates = trials[costs.argmin()]
    return gates.bool()
