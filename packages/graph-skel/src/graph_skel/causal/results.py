"""What `verify` measured, and what follows from it."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec
import numpy as np

from graph_skel.causal import wording
from graph_skel.files import write_output
from graph_skel.findings import Findings

FORMAT_VERSION = 2
#: A prediction holds if the measured change is within this factor of it, or this many logits.
AGREEING_FACTOR, AGREEING_LOGITS = 3, 0.25
#: With a baseline, removed must reach the first share and alone come this near to 1.
ENOUGH_REMOVED, NEAR_ENOUGH = 0.8, 0.25
#: Without a baseline, zeroing must take away this share of the probability or the difference.
ENOUGH_LOST = 0.75
#: A skeleton explains a part if its figures reach this share.
A_PART = 0.4

Explains: TypeAlias = Literal["yes", "partly", "no"]
TopTokens: TypeAlias = tuple[tuple[str, float], ...]


class Effect(NamedTuple):
    """The change in the target's score when some nodes are ablated."""

    predicted: float
    measured: float


@dataclass(frozen=True)
class Ablation:
    """What happened when some nodes were zeroed or, with a baseline, took its values."""

    nodes: int
    predicted: float
    """The change in the target's score that the attribution expects."""
    measured: float
    probability: float
    """Of the target, afterwards."""
    top_tokens: TopTokens
    failed: bool
    """Whether the prediction was wrong; see `prediction_failed`."""


@dataclass(frozen=True, kw_only=True)
class Verification:
    """The result of `verify`. A *score* is defined by `Target`."""

    token: str
    """The target's label."""
    logit: float
    """Its score on the prompt."""
    is_difference: bool
    """Whether the target has tokens against it."""
    probability: float
    top_tokens: TopTokens
    groups: Mapping[str, Ablation]
    """By label, for each supernode that has heads or neurons."""
    skeleton: Ablation
    """Of all of them at once."""
    error_share: float
    """The share of the influence that starts at error nodes, the first MLP among them."""
    baseline_logit: float | None = None
    """The target's score on the baseline, if there is one."""
    alone: float | None = None
    """The share of the gap that remains when all other heads and neurons take baseline values."""
    random: tuple[float, ...] = ()
    """With no baseline: the change for each draw of as many neurons of like place and size."""
    random_probability: float | None = None
    """The target's mean probability over those draws."""
    random_size: float | None = None
    """The random neurons' mean absolute activation over that of the kept ones."""

    @property
    def removed(self) -> float | None:
        """The share of the gap that disappears when the skeleton takes its baseline values."""
        if self.baseline_logit is None:
            return None
        return self.skeleton.measured / (self.baseline_logit - self.logit)

    @property
    def explains(self) -> Explains:
        """Whether the skeleton explains the prediction: ``yes``, ``partly`` or ``no``."""
        if self.removed is not None and self.alone is not None:
            if self.removed >= ENOUGH_REMOVED and abs(1 - self.alone) <= NEAR_ENOUGH:
                return "yes"
            return "partly" if min(self.removed, self.alone) >= A_PART else "no"
        if self.is_difference:
            lost = -self.skeleton.measured / self.logit if self.logit else 0
            by_chance = -statistics.mean(self.random) / self.logit if self.logit else 0
        else:
            lost = 1 - self.skeleton.probability / (self.probability or 1)
            by_chance = 1 - (self.random_probability or 0) / (self.probability or 1)
        # What is lost of that which as many random neurons leave.
        lost = min(lost, (lost - by_chance) / (1 - by_chance)) if by_chance < 1 else 0
        still_first = self.top_tokens[0][0] == self.skeleton.top_tokens[0][0] == self.token
        if lost >= ENOUGH_LOST and not still_first:
            return "yes"
        return "partly" if lost >= A_PART else "no"

    @property
    def verdict(self) -> str:
        """`explains` and its grounds, in one sentence."""
        return wording.verdict(self)

    @property
    def effects(self) -> dict[str, Effect]:
        return {label: Effect(g.predicted, g.measured) for label, g in self.groups.items()}

    @property
    def neurons(self) -> dict[str, int]:
        """How many heads and neurons each group has."""
        return {label: group.nodes for label, group in self.groups.items()}

    @property
    def kept(self) -> Effect:
        return Effect(self.skeleton.predicted, self.skeleton.measured)

    @property
    def correlation(self) -> float | None:
        return correlation(list(self.effects.values()))

    @property
    def random_change(self) -> float:
        """The mean magnitude of `random`."""
        return statistics.fmean(map(abs, self.random or [0]))

    @property
    def ratio(self) -> float | None:
        """How many times as far the kept neurons move the score as random ones."""
        return abs(self.kept.measured) / self.random_change if self.random_change else None

    def findings(self) -> Findings:
        """The result in words, for `render_page`."""
        return wording.findings(self)

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes."""
        names = "verdict explains token logit baseline_logit probability top_tokens removed alone"
        document = {
            "format_version": FORMAT_VERSION,
            **{name: getattr(self, name) for name in names.split()},
            "error_share": self.error_share,
            "supernodes": [
                {"label": label, "neurons": group.nodes, **asdict(group)}
                for label, group in self.groups.items()
            ],
            "correlation": self.correlation,
            "kept": asdict(self.skeleton),
            "random": {
                "measured": self.random,
                "probability": self.random_probability,
                "relative_size": self.random_size,
            },
            "ratio": self.ratio,
        }
        return dict(msgspec.json.decode(msgspec.json.encode(document)))

    def save(self, path: str | Path) -> Path:
        """Write `to_dict` as JSON, and return ``path``."""
        return write_output(path, msgspec.json.format(msgspec.json.encode(self.to_dict())))


def prediction_failed(effect: Effect, probabilities: tuple[float, float] | None) -> bool:
    """Whether the model did something else than the attribution predicted.

    A logit can fall while its probability rises, if its rivals fall further. So where the target's
    ``probabilities`` before and after are given, they too must move the predicted way.

    >>> prediction_failed(Effect(-5.0, -5.9), (0.2, 0.3)), prediction_failed(Effect(-5, -3), None)
    (True, False)
    """
    predicted, measured = effect
    if probabilities and abs(predicted) > AGREEING_LOGITS:
        before, after = probabilities
        if (after - before) * predicted < 0:
            return True
    if math.isclose(predicted, measured, abs_tol=AGREEING_LOGITS):
        return False
    return not predicted or not 1 / AGREEING_FACTOR <= measured / predicted <= AGREEING_FACTOR


def correlation(effects: Sequence[Effect]) -> float | None:
    """Pearson's r of predicted and measured; None for under three effects, or constant ones.

    >>> round(correlation([Effect(-1, -2), Effect(0, 0), Effect(2, 4)]), 6)
    1.0
    """
    if len(effects) < 3 or not np.ptp(effects, axis=0).all():
        return None
    return statistics.correlation(*zip(*effects, strict=True))
