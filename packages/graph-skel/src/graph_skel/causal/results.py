"""What `verify` measured, what follows from it, and the same in words for a terminal or a page."""

import math
import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np

from graph_skel.faithfulness import (
    A_PART,
    DRAWN_PAIR,
    MEASURES,
    OPENINGS,
    Explains,
    Faithfulness,
    Measure,
    Shares,
)
from graph_skel.files import write_output
from graph_skel.findings import Findings, Mark
from graph_skel.skeleton import Skeleton
from graph_skel.text import quoted

FORMAT_VERSION = 3
_OF_A_PARAPHRASE = "explains", "logit", "probability", "top_tokens", "kept", "random"
#: A prediction holds if the measured change is within this factor of it, or this many logits.
AGREEING_FACTOR, AGREEING_LOGITS = 3, 0.25
#: Without a baseline, zeroing must take away this share of the probability or the difference.
ENOUGH_LOST = 0.75

TopTokens: TypeAlias = tuple[tuple[str, float], ...]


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
class Verification(ABC):
    """The result of `verify`: a `Patching` or a `Zeroing`. A *score* is defined by `Target`."""

    _ABLATION = ""

    token: str
    """The target's label."""
    logit: float
    """Its score on the prompt."""
    is_difference: bool
    """Whether the target has tokens against it."""
    measure: Measure = "logit"
    probability: float
    top_tokens: TopTokens
    groups: Mapping[str, Ablation]
    """By label, for each supernode that has heads or neurons."""
    skeleton: Ablation
    """Of all of them at once."""
    error_share: float
    """The share of the influence that starts at error nodes, the first MLP among them."""
    subject: Skeleton = field(repr=False, compare=False)
    """The skeleton that was tested. A notebook shows the result on its page."""

    @property
    @abstractmethod
    def explains(self) -> Explains:
        """Whether the skeleton explains the prediction: ``yes``, ``partly`` or ``no``."""

    @property
    def verdict(self) -> str:
        """`explains` and its grounds, in one sentence."""
        opening = f"This skeleton {OPENINGS[self.explains]} the prediction"
        return f"{opening}: on {self._tested_on()}, {self._grounds()}."

    @property
    def correlation(self) -> float | None:
        """Between the groups' predicted and measured effects."""
        return correlation(self.groups.values())

    def findings(self) -> Findings:
        """The result in words, for `render_page`."""
        score = "logit difference" if self.is_difference else "logit, less the mean logit"
        score = score if self.measure == "logit" else MEASURES[self.measure].name
        scale = (
            f"Each group shows the target's probability when that group {self._ABLATION}, and the "
            f"change in its {score} ({self.logit:+.2f} on the prompt). A failed group did not do "
            "what the attribution predicted."
        )
        lines = (
            *self._lines(),
            f"Top tokens: {listed_tokens(self.top_tokens[:3])}.",
            f"Without the skeleton: {listed_tokens(self.skeleton.top_tokens[:3])}.",
        )
        marks = {label: self._mark(group) for label, group in self.groups.items()}
        return Findings(self.verdict, lines, scale, marks)

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes. The figures of the other experiment are null."""
        names = "verdict explains token measure logit baseline_logit probability top_tokens"
        names += " removed alone"
        document = {
            "format_version": FORMAT_VERSION,
            **{name: getattr(self, name, None) for name in names.split()},
            "error_share": self.error_share,
            "supernodes": [{"label": label, **asdict(g)} for label, g in self.groups.items()],
            "correlation": self.correlation,
            "kept": asdict(self.skeleton),
            "random": {
                "measured": getattr(self, "random", ()),
                "probability": getattr(self, "random_probability", None),
                "relative_size": getattr(self, "random_size", None),
            },
            "ratio": getattr(self, "ratio", None),
            "paraphrases": [
                {"prompt": prompt, **{key: each.to_dict()[key] for key in _OF_A_PARAPHRASE}}
                for prompt, each in getattr(self, "paraphrases", {}).items()
            ],
        }
        return dict(msgspec.json.decode(msgspec.json.encode(document)))

    def save(self, path: str | Path) -> Path:
        """Write `to_dict` as JSON, and return ``path``."""
        return _saved(self.to_dict(), path)

    def _repr_html_(self) -> str:
        return self.subject.notebook_frame(self.findings())

    @abstractmethod
    def _tested_on(self) -> str: ...

    @abstractmethod
    def _grounds(self) -> str: ...

    @abstractmethod
    def _lines(self) -> Iterator[str]: ...

    def _mark(self, group: Ablation) -> Mark:
        largest = max(abs(each.measured) for each in self.groups.values()) or 1
        change = f"{percent(self.probability)} → {percent(group.probability)}"
        text = f"{change}, {group.measured:+.2f}" + ("\nprediction failed" if group.failed else "")
        details = (
            f"The target's probability: {change}",
            f"Its score: {group.measured:+.2f} measured, {group.predicted:+.2f} predicted",
            f"Top tokens without this group: {listed_tokens(group.top_tokens)}",
        )
        return Mark(text, group.measured / largest, group.failed, details)


@dataclass(frozen=True, kw_only=True)
class Patching(Verification):
    """With a baseline: nodes took their values on that."""

    _ABLATION = "takes its baseline values"

    baseline_logit: float
    """The target's score on the baseline."""
    baseline_probability: float
    alone: float
    """The share of the gap that remains when all other heads and neurons take baseline values."""
    has_same_answer: bool
    """Whether the prompts hardly differ in their answer, so that the gap is not the prediction."""
    is_of_task: bool = False
    """Whether the skeleton draws a task's circuit, of which this pair is only an example."""

    @property
    def removed(self) -> float:
        """The share of the gap that disappears when the skeleton takes its baseline values."""
        return self.skeleton.measured / (self.baseline_logit - self.logit)

    @property
    def explains(self) -> Explains:
        shares = Shares(alone=self.alone, removed=self.removed, error=abs(1 - self.alone))
        return "no" if self.has_same_answer else shares.judged()

    def findings(self) -> Findings:
        return replace(super().findings(), removed=self.removed, alone=self.alone)

    def _tested_on(self) -> str:
        return DRAWN_PAIR if self.is_of_task else "the pair that it was chosen on"

    def _grounds(self) -> str:
        shares = (
            f"removing it closes {self.removed:.0%} of the gap to the baseline, and alone it "
            f"gives {self.alone:.0%}"
        )
        if not self.has_same_answer:
            return shares
        return (
            f"the two prompts hardly differ in their answer ({percent(self.probability)} and "
            f"{percent(self.baseline_probability)} for the target), so it says little that {shares}"
        )

    def _lines(self) -> Iterator[str]:
        yield (
            f"{quoted(self.token)} scores {self.logit:+.2f} on the prompt and "
            f"{self.baseline_logit:+.2f} on the baseline. Removed {self.removed:.2f}, alone "
            f"{self.alone:.2f}; 1 is the whole gap."
        )
        yield "That says little about other prompts; `graph-skel verify --pairs` tests it on them."
        if self.has_same_answer:
            yield "Trace against a baseline on which the model gives another answer."
        elif self.alone > 1 and self.explains != "yes":
            yield "Alone overshoots, so the skeleton lacks nodes that work against the target."


@dataclass(frozen=True, kw_only=True)
class Zeroing(Verification):
    """Without a baseline: neurons were set to zero, and so were random ones, as a control."""

    _ABLATION = "is zeroed"

    random: tuple[float, ...]
    """The change for each draw of as many neurons of like place and size."""
    random_probability: float
    """The target's mean probability over those draws."""
    random_size: float
    """The random neurons' mean absolute activation over that of the kept ones."""
    paraphrases: Mapping[str, "Zeroing"] = field(default_factory=dict)
    """The same test of the same neurons on other wordings of the prompt, without `groups`."""

    @property
    def random_change(self) -> float:
        """The mean magnitude of `random`."""
        return statistics.fmean(map(abs, self.random))

    @property
    def ratio(self) -> float | None:
        """How many times as far the kept neurons move the score as random ones."""
        return abs(self.skeleton.measured) / self.random_change if self.random_change else None

    @property
    def explains(self) -> Explains:
        if self.is_difference:
            lost = -self.skeleton.measured / self.logit if self.logit else 0
            by_chance = -statistics.mean(self.random) / self.logit if self.logit else 0
        else:
            lost = 1 - self.skeleton.probability / (self.probability or 1)
            by_chance = 1 - self.random_probability / (self.probability or 1)
        # What is lost of that which as many random neurons leave.
        lost = min(lost, (lost - by_chance) / (1 - by_chance)) if by_chance < 1 else 0
        still_first = self.top_tokens[0][0] == self.skeleton.top_tokens[0][0] == self.token
        if lost >= ENOUGH_LOST and not still_first:
            return "yes"
        return "partly" if lost >= A_PART else "no"

    def _tested_on(self) -> str:
        return "the prompt that it was chosen on"

    def _grounds(self) -> str:
        opening = f"zeroing it takes {quoted(self.token)} from"
        if self.is_difference:
            return (
                f"{opening} {self.logit:+.2f} to {self.logit + self.skeleton.measured:+.2f} logits"
            )
        return (
            f"{opening} {percent(self.probability)} to {percent(self.skeleton.probability)}, "
            f"and zeroing random neurons to {percent(self.random_probability)}"
        )

    def _lines(self) -> Iterator[str]:
        yield (
            f"Zeroing the skeleton changes the target's score by {self.skeleton.measured:+.2f}. "
            f"As many random neurons, with {self.random_size:.0%} of the activation, move it by "
            f"{self.random_change:.2f} (mean of {len(self.random)} draws)."
        )
        for prompt, other in self.paraphrases.items():
            yield f"On “{prompt}” it {OPENINGS[other.explains]} the prediction: {other._grounds()}."
        yield "Zeroing tests whether neurons are needed. A baseline tests whether they suffice."
        yield (
            f"{self.error_share:.0%} of the influence starts at error nodes, with the first MLP "
            "counted as error."
        )


@dataclass(frozen=True, kw_only=True)
class TaskVerification(Faithfulness):
    """The result of `verify` on a table of pairs, over all its rows."""

    seen: int
    """How many of the pairs have two prompts that the circuit was chosen on."""

    @property
    def verdict(self) -> str:
        """`explains` and its grounds, in one sentence."""
        pairs = f"{self.pairs:,} pair{'s' * (self.pairs != 1)}"
        return self.verdict_on(
            pairs + f" (it was chosen on {self.seen:,} of them)" * bool(self.seen)
        )

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes."""
        opening = {
            "format_version": FORMAT_VERSION,
            "verdict": self.verdict,
            "explains": self.explains,
        }
        return opening | dict(msgspec.json.decode(msgspec.json.encode(self)))

    def save(self, path: str | Path) -> Path:
        """Write `to_dict` as JSON, and return ``path``."""
        return _saved(self.to_dict(), path)


def _saved(document: dict[str, Any], path: str | Path) -> Path:
    return write_output(path, msgspec.json.format(msgspec.json.encode(document)))


def percent(probability: float) -> str:
    """A probability, with enough digits to see it change.

    >>> percent(0.68), percent(0.0312), percent(0.00042), percent(1e-9)
    ('68%', '3.1%', '0.042%', '0%')
    """
    share = round(100 * probability, 4)
    return f"{share:.0f}%" if share >= 9.95 else f"{share:.2g}%"


def listed_tokens(top_tokens: Iterable[tuple[str, float]]) -> str:
    return ", ".join(f"{quoted(token)} {percent(p)}" for token, p in top_tokens)


def prediction_failed(
    predicted: float, measured: float, probabilities: tuple[float, float] | None
) -> bool:
    """Whether the model did something else than the attribution predicted.

    A logit can fall while its probability rises, if its rivals fall further. So where the target's
    ``probabilities`` before and after are given, they too must move the predicted way.

    >>> prediction_failed(-5.0, -5.9, (0.2, 0.3)), prediction_failed(-5, -3, None)
    (True, False)
    """
    if probabilities and abs(predicted) > AGREEING_LOGITS:
        before, after = probabilities
        if (after - before) * predicted < 0:
            return True
    if math.isclose(predicted, measured, abs_tol=AGREEING_LOGITS):
        return False
    return not predicted or not 1 / AGREEING_FACTOR <= measured / predicted <= AGREEING_FACTOR


def correlation(ablations: Iterable[Ablation]) -> float | None:
    """Pearson's r of predicted and measured; None for under three ablations, or constant ones."""
    effects = [(each.predicted, each.measured) for each in ablations]
    if len(effects) < 3 or not np.ptp(effects, axis=0).all():
        return None
    return statistics.correlation(*zip(*effects, strict=True))
