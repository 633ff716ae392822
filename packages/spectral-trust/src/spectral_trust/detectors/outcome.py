"""What an evaluation found."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from spectral_trust.models.identity import ModelIdentity
from spectral_trust.statistics.measures import Array


@dataclass(frozen=True)
class Result:
    """One method on the held-out rows. ``family`` is attention, hybrid or baseline.

    ``task_auroc`` is the mean of each ``task``'s own AUROC, or ``auroc`` without that column. The
    last four figures are those of a detector that marks words, with thresholds chosen inside each
    fold. ``span_f1`` counts the characters of all rows whose spans are known, as RAGTruth does.
    """

    name: str
    title: str
    note: str
    fit_command: str | None  # what saves this method as a detector
    family: str
    published: bool
    auroc: float
    auroc_interval: tuple[float, float]
    average_precision: float
    recall_at_5_percent_fpr: float
    calibration_error: float
    difference_interval: tuple[float, float]  # of its AUROC less the default detector's
    task_auroc: float
    f1: float | None = None
    precision: float | None = None
    recall: float | None = None
    span_f1: float | None = None

    @property
    def standing(self) -> str:
        """``ahead`` of the default detector, ``behind`` it, or ``level`` within noise."""
        low, high = self.difference_interval
        return "ahead" if low > 0 else "behind" if high < 0 else "level"


@dataclass(frozen=True)
class OperatingPoint:
    """The threshold that ``fit`` stores for the default detector, and what it flagged."""

    max_false_alarms: float | None  # ``None`` for the threshold with the best F1
    threshold: float
    caught: float  # the share of hallucinated rows
    false_alarms: float  # the share of faithful rows
    enough_rows: bool  # whether there are enough faithful rows to promise this rate
    caveat: str | None  # if there are not, what to expect instead


@dataclass(frozen=True)
class Evaluation:
    """The table, what to beware of, and the held-out probabilities behind it.

    ``lead`` is the default detector's AUROC less that of ``best_published``, the best published
    attention family. They are ``None`` if the features hold no such family.
    """

    model: ModelIdentity
    protocol: str
    shuffled: bool
    rows: int
    groups: int
    hallucinated: int
    results: dict[str, Result]  # the default detector first
    best_published: str | None
    lead: float | None
    lead_interval: tuple[float, float] | None
    max_false_alarms: float | None
    thresholds: list[OperatingPoint]
    length_explains_labels: bool
    warnings: list[str]
    layers: list[int]
    head_auroc: Array | None = field(repr=False)  # (layers, heads): their parts of the default
    labels: Array = field(repr=False)
    probabilities: dict[str, Array] = field(repr=False)

    @property
    def default(self) -> Result:
        """The detector that ``fit`` gives unless told otherwise."""
        return next(iter(self.results.values()))

    @property
    def ranked(self) -> list[Result]:
        """The results from the highest AUROC to the lowest."""
        return sorted(self.results.values(), key=lambda result: -result.auroc)

    @property
    def chosen_threshold(self) -> OperatingPoint:
        """The threshold for ``max_false_alarms``."""
        return next(p for p in self.thresholds if p.max_false_alarms == self.max_false_alarms)

    def findings(self) -> list[str]:
        """In sentences: whether the detector works, and whether any lead is real."""
        default, best = self.default, self.ranked[0]
        low, high = default.auroc_interval
        works = "is better than chance" if low > 0.5 else "cannot be told from chance"
        works = "is worse than chance" if high < 0.5 else works
        said = [
            f"The default detector {works}: its AUROC is {default.auroc:.3f} "
            f"(95% interval {low:.3f} to {high:.3f})."
        ]
        if default.f1 is not None:
            said.append(
                f"With thresholds chosen on other rows, it catches {default.recall:.0%} of the "
                f"hallucinated answers, and {default.precision:.0%} of its flags are right."
            )
        if self.best_published:
            rival = self.results[self.best_published]
            said.append(_compared(default, rival, "the best published attention family"))
        if best.name not in (default.name, self.best_published):
            said.append(_compared(default, best, "the method with the highest AUROC"))
        return said

    def to_dict(self) -> dict[str, Any]:
        """Everything but the rows' labels and probabilities, as JSON values."""
        summary = asdict(replace(self, probabilities={}))
        del summary["labels"], summary["probabilities"]
        head_auroc = None if self.head_auroc is None else self.head_auroc.round(4).tolist()
        return summary | {"model": self.model.to_json(), "head_auroc": head_auroc}


def _compared(default: Result, other: Result, role: str) -> str:
    low, high = other.difference_interval
    gap = f"{default.auroc - other.auroc:+.3f} ({-high:+.3f} to {-low:+.3f})"
    meaning = {
        "behind": "The default's lead is real.",
        "ahead": "The default is really behind.",
        "level": "That could be chance: neither has a real lead.",
    }
    return f"Against {role}, {other.title}, it is {gap}. {meaning[other.standing]}"
