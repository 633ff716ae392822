"""How well a circuit stands for its model: the figures, and the verdict that follows from them.

A pair's *gap* is its target's score on the prompt less that on the baseline.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

Explains: TypeAlias = Literal["yes", "partly", "no"]
Measure: TypeAlias = Literal["logit", "probability", "kl"]


class Scale(NamedTuple):
    """What a `Measure` is called, and how much of it counts as one logit does."""

    name: str
    unit: float


MEASURES: dict[Measure, Scale] = {
    "logit": Scale("logit difference", 1),
    "probability": Scale("probability difference", 0.02),
    "kl": Scale("KL divergence from the prompt, negated", 0.05),
}
#: In logits. A smaller gap is hardly a behaviour.
SMALL_GAP = 0.5
#: To explain a gap, removed must reach the first share, and alone come this near to 1. Over many
#: pairs, the error must be no larger than that either.
ENOUGH_REMOVED, NEAR_ENOUGH = 0.8, 0.25
#: A circuit explains a part if its figures reach this share.
A_PART = 0.4
OPENINGS = {"yes": "explains", "partly": "explains only part of", "no": "does not explain"}
#: What the figures of a task's skeleton are for, unlike those of its circuit.
DRAWN_PAIR = "the pair that is drawn, with each node at one position"


@dataclass(frozen=True, kw_only=True)
class Shares:
    """Three shares of the mean gap."""

    alone: float
    """What remains when all other heads and neurons take their values on the baseline."""
    removed: float
    """What disappears when the circuit's own do."""
    error: float
    """The mean distance of a pair's score alone from its score in the whole model."""

    def judged(self, margin: float = 0) -> Explains:
        """Whether these figures explain the gap, with ``margin`` to spare.

        >>> Shares(alone=1.0, removed=1.0, error=0.4).judged()
        'partly'
        """
        distance = max(abs(1 - self.alone), self.error)
        if self.removed >= ENOUGH_REMOVED + margin and distance <= NEAR_ENOUGH - margin:
            return "yes"
        return "partly" if min(self.removed, self.alone) >= A_PART else "no"


@dataclass(frozen=True, kw_only=True)
class Faithfulness(Shares):
    """What a circuit of heads and neurons, each at every position, does on some pairs."""

    size: int
    pairs: int
    measure: Measure
    gap: float
    """The mean over the pairs."""
    intervals: Mapping[str, tuple[float, float]]
    """For each share, its 95% interval. Empty if all the pairs have the same two prompts."""
    random: Shares
    """The mean over random circuits of as many heads and as many neurons."""

    @property
    def has_small_gap(self) -> bool:
        """Whether the prompts hardly differ in their answers, so that shares of that say little."""
        return abs(self.gap) < SMALL_GAP * MEASURES[self.measure].unit

    @property
    def explains(self) -> Explains:
        """Whether the circuit explains the task: ``yes``, ``partly`` or ``no``."""
        return "no" if self.has_small_gap else self.judged()

    def verdict_on(self, pairs: str) -> str:
        """`explains` and its grounds, in one sentence. ``pairs`` says which pairs these are."""
        doubt = "the prompts hardly differ in their answers, so it says little that "
        return (
            f"This circuit of {self.size:,} node{'s' * (self.size != 1)} "
            f"{OPENINGS[self.explains]} the task: {doubt * self.has_small_gap}on {pairs}, "
            f"removing it closes {self.removed:.0%} of the gap, and alone it gives "
            f"{self.alone:.0%}, with an error of {self.error:.0%}."
        )

    def table(self) -> Iterator[str]:
        """The shares with their intervals, beside those of random circuits."""
        yield f"{'':8} circuit  {'95% interval':>14}  random circuits"
        for name, by_chance in vars(self.random).items():
            ends = " to ".join(f"{end:z.2f}" for end in self.intervals.get(name, ()))
            yield f"{name:8} {getattr(self, name):z7.2f}  {ends:>14}  {by_chance:z15.2f}"


@dataclass(frozen=True, kw_only=True)
class TaskResult:
    """How a task's circuit does on the pairs that were held out from every choice."""

    held_out: Faithfulness
    curve: tuple[Faithfulness, ...]
    """The same for the circuit that the search found at each size, smallest first."""
    chosen_on: tuple[str, ...] = field(repr=False)
    """A digest of the two prompts of each pair that chose the nodes or their number."""
    no_size_explains: bool = False
    """Whether the size was left to the search, and it found none that explains the task."""

    @property
    def verdict(self) -> str:
        """Whether the circuit explains the task, and on what grounds."""
        count = self.held_out.pairs
        verdict = self.held_out.verdict_on(f"{count:,} held-out pair{'s' * (count != 1)}")
        if not self.no_size_explains:
            return verdict
        return (
            f"No circuit of up to {self.curve[-1].size:,} nodes explains the pairs that chose the "
            f"size, so the one with the least error is kept. {verdict}"
        )
