"""Choosing the sites that explain the gap by themselves, on one pair or on many.

A set costs its mean *miss*, the distance of each pair's score alone from its score in the whole
model, less the *merit* of its sites. One backward pass gives every pair's slope at every site, and
so a linear model of what dropping or adding any sites would do. The candidates are *thinned* in
steps by that model, which is measured anew after each. Then it proposes *swaps*, which stay if
the set itself does better.

One pair is easily fitted and says little about others. So the fewer the pairs, the more merit
counts, and the less a small miss does.

The constants were chosen on the tuning sets of ``tools/circuit_pairs.py`` and ``circuit_tasks.py``.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from graph_skel.tracing.contrast.pair import Batch, Pair, Subnetwork, mean_gap

#: The search considers this many of the strongest sites.
CANDIDATES = 4000
#: The share of the sites that a step of thinning keeps, while there are many and once few.
FAST_THINNING, SLOW_THINNING, MANY = 0.6, 0.85, 250
#: While there are many, this share of those that a step drops are simply the weakest.
SLIGHT = 0.7
#: On one pair, a site's merit is this times its share of the gap, whatever the sign.
MERIT = 0.015
#: A head tells a reader more than one neuron does, so the root of its share counts too: this
#: much, and the second number at the last position, where the answer is gathered.
HEAD_BONUS, LAST_HEAD_BONUS = 0.1, 0.5
#: On one pair, the third of a set with the largest effects has this much merit, and so stays. Of
#: those that work against the gap, that holds only from the second number's share of it: weaker
#: ones may give way, but alone is not bought by hiding a strong suppressor.
MAJOR_MERIT, MAJOR_SHARE = 2, 0.22
#: A miss costs as its square up to about this share of the gap over the root of the number of
#: pairs, and linearly beyond.
SMALL_MISS = 1.0
#: The linear model is taken to be off by this share of each slope that it uses.
DOUBT = 0.6
#: Swaps exchange one of the cheapest sites to drop for one of this many spare ones.
CHEAPEST, SPARES = 64, 400
SWAP_ROUNDS, SWAPS_AT_ONCE = 12, 4


class _Linear(NamedTuple):
    """What a set does on each pair, in shares of the mean gap."""

    misses: Tensor  # (pairs,)
    slopes: Tensor  # (pairs, sites)


@dataclass(frozen=True)
class Search:
    """A search for ``size`` of the candidate ``sites``. Sets and orders are indices into those."""

    batches: Sequence[Batch]
    sites: Tensor
    effects: Tensor
    strengths: Tensor
    """These three are as `Effects.strongest` gives them."""
    size: int
    on_pass: Callable[[], None] = lambda: None
    """Called after each pass over the pairs."""

    def thinned(self, smallest: int) -> Tensor:
        """All candidates, the last to be dropped first, when they are thinned to ``smallest``."""
        order = torch.arange(len(self.sites), device=self.sites.device)
        for count, left in thinning_steps(len(order), smallest):
            alive = order[:count]
            linear = self._measured(self._subnetwork(alive), torch.ones_like(alive))
            order[:count] = alive[self._dropping(linear, self._merits[alive], count - left)]
        return order

    def swapped(self, order: Tensor) -> Tensor:
        """``order`` with a better set in its first `size` places, and the rest by merit."""
        rest = order[self.size :]
        by_merit = rest[self._merits[rest].argsort(descending=True, stable=True)]
        spares = torch.cat([rest[: SPARES // 2], by_merit[: SPARES // 2]]).unique()
        if not len(spares):
            return order
        pool = torch.cat([order[: self.size], spares])
        subnetwork, merits = self._subnetwork(pool), self._merits[pool]
        kept = torch.arange(len(pool), device=pool.device) < self.size
        linear, at_once = self._measured(subnetwork, kept), SWAPS_AT_ONCE
        for _ in range(SWAP_ROUNDS):
            trial = self._swapping(linear, merits, kept, at_once)
            if not (changed := trial != kept).any():
                break
            tried = self._measured(subnetwork, trial)
            old, new = (self._cost(each.misses[:, None].square()) for each in (linear, tried))
            if new - merits[trial].sum() < old - merits[kept].sum():
                linear, kept, at_once = tried, trial, at_once + 1
            else:  # their mean slopes between shut and open tell more, so the next proposal differs
                linear.slopes[:, changed] = (linear.slopes + tried.slopes)[:, changed] / 2
                at_once = max(1, at_once // 2)
        chosen = pool[kept]
        others = order[~torch.isin(order, chosen)]
        return torch.cat(
            [chosen, others[self._merits[others].argsort(descending=True, stable=True)]]
        )

    def typical_pair(self, members: Tensor) -> Pair:
        """The pair that is nearest the mean in its gap, its miss, and each member's part in it."""
        linear = self._measured(self._subnetwork(members), torch.ones_like(members))
        gaps = torch.cat([batch.scores - batch.baseline_scores for batch in self.batches])
        figures = torch.column_stack([gaps / self._gap, *linear])
        pairs = [pair for batch in self.batches for pair in batch.pairs]
        return pairs[int((figures - figures.mean(0)).square().sum(1).argmin())]

    @cached_property
    def _gap(self) -> float:
        return mean_gap(self.batches)

    @cached_property
    def _pairs(self) -> int:
        return sum(len(batch.scores) for batch in self.batches)

    @cached_property
    def _merits(self) -> Tensor:
        """How much each site is worth keeping for its own sake, in units of the miss."""
        sites, shares = self.sites, self.strengths / abs(self._gap)
        is_head, is_last = sites[:, 0] % 2 == 0, sites[:, 1] == sites[:, 1].max()
        merits = (
            shares + is_head * torch.where(is_last, LAST_HEAD_BONUS, HEAD_BONUS) * shares.sqrt()
        )
        merits, signed = MERIT * merits / self._pairs, self.effects / self._gap
        largest = signed.abs().topk(min(self.size // 3, len(signed))).indices
        is_major = (signed[largest] > 0) | (signed[largest] <= -MAJOR_SHARE)
        merits[largest[is_major]] += MAJOR_MERIT / self._pairs**2
        return merits

    def _cost(self, squares: Tensor) -> Tensor:
        """The cost of each column of squared misses, ``(pairs, ...) -> (...)``."""
        return (squares + SMALL_MISS**2 / self._pairs).sqrt().mean(0)

    def _subnetwork(self, members: Tensor) -> Subnetwork:
        return Subnetwork(self.batches[0].transformer, self.sites[members])

    @torch.enable_grad()
    def _measured(self, subnetwork: Subnetwork, is_open: Tensor) -> _Linear:
        misses, slopes = [], []
        for batch in self.batches:
            gates = is_open.float().repeat(len(batch.scores), 1).requires_grad_()
            miss = (subnetwork.alone(batch, gates) - batch.scores) / self._gap
            slopes.append(torch.autograd.grad(miss.sum(), gates)[0])
            misses.append(miss.detach())
        self.on_pass()
        return _Linear(torch.cat(misses), torch.cat(slopes))

    def _dropping(self, linear: _Linear, merits: Tensor, count: int) -> Tensor:
        """An order of the sites that ends with the ``count`` cheapest to drop, the first last."""
        weakest = (self._cost(linear.slopes.square()) + merits).argsort(stable=True)
        slight = int(SLIGHT * count) if len(merits) > MANY else 0
        gone, rest = weakest[:slight], weakest[slight:]
        misses = (linear.misses - linear.slopes[:, gone].sum(1))[:, None]
        slopes, merits, dropped = linear.slopes[:, rest], merits[rest], list[int]()
        doubts, doubt = (DOUBT * slopes).square(), torch.zeros_like(misses)
        for _ in range(count - slight):
            costs = self._cost((misses - slopes).square() + doubt + doubts) + merits
            dropped.append(cheapest := int(costs.argmin()))
            misses, doubt = misses - slopes[:, cheapest, None], doubt + doubts[:, cheapest, None]
            merits[cheapest] = torch.inf
        left = merits.isfinite().nonzero()[:, 0]
        left = left[costs[left].argsort(descending=True, stable=True)]
        return torch.cat([rest[left], rest[dropped[::-1]], gone.flip(0)])

    def _swapping(self, linear: _Linear, merits: Tensor, kept: Tensor, count: int) -> Tensor:
        """``kept`` after the best swaps, up to ``count``, that the linear model expects to pay."""
        misses, trial = linear.misses[:, None], kept.clone()
        doubt = torch.zeros_like(misses)
        for _ in range(min(count, int(kept.sum()), int((~kept).sum()))):
            old, new = (kept & trial).nonzero()[:, 0], (~kept & ~trial).nonzero()[:, 0]
            harm = self._cost((misses - linear.slopes[:, old]).square()) + merits[old]
            old = old[harm.topk(min(CHEAPEST, len(old)), largest=False).indices]
            lost, gained = linear.slopes[:, old, None], linear.slopes[:, None, new]
            after = (misses[..., None] - lost + gained).flatten(1)
            doubts = (doubt[..., None] + DOUBT**2 * (lost.square() + gained.square())).flatten(1)
            costs = (
                self._cost(after.square() + doubts) + (merits[old, None] - merits[new]).flatten()
            )
            if costs[best := int(costs.argmin())] >= self._cost(misses.square() + doubt):
                break
            trial[old[best // len(new)]], trial[new[best % len(new)]] = False, True
            misses, doubt = after[:, best, None], doubts[:, best, None]
        return trial


def thinning_steps(count: int, smallest: int) -> list[tuple[int, int]]:
    """How many sites each step of thinning starts with, and how many it leaves.

    >>> thinning_steps(300, 140)
    [(300, 180), (180, 153), (153, 140)]
    """
    steps = []
    while count > smallest:
        left = max(smallest, int(count * (FAST_THINNING if count > MANY else SLOW_THINNING)))
        steps.append((count, count := left))
    return steps
