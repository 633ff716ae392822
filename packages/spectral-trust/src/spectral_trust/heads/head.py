"""A kind of head: all that sets one kind of detector apart from the others.

Files, calibration, thresholds, tables, resuming, Ray, cross-validation and its controls are
written once, against this interface. A new kind subclasses ``TokenHead``, and gets a line in
``detectors.detector.HEADS``.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from spectral_trust.errors import InputError
from spectral_trust.exchange import Exchange
from spectral_trust.families.family import Family
from spectral_trust.heads.verdict import Verdict
from spectral_trust.jobs.overlap import Reader as Reader
from spectral_trust.models.identity import ModelIdentity, identify
from spectral_trust.statistics.measures import Array
from spectral_trust.statistics.thresholds import Calibration, choose_threshold, fit_calibration

if TYPE_CHECKING:
    from spectral_trust.features.store import Features
    from spectral_trust.jobs.resuming import Progress
    from spectral_trust.models import Model, Tokenizer
    from spectral_trust.models.loading import ModelSource

# What a head's model makes of one exchange, before anything that ``fit`` changes.
State = TypeVar("State")


@dataclass(frozen=True)
class Fitting:
    """What to fit, and how.

    Attributes:
        families: What the head is to read, by name; empty for its usual choice.
        max_false_alarms: The rate that the threshold is chosen for; ``None`` for the best F1.
        seed: Decides the folds and anything else that is random.
        start: The head that read the rows, if a detector's did. Its frozen weights must stay.
        progress: Called with the steps done and the steps in all.
    """

    families: Sequence[str] = ()
    max_false_alarms: float | None = None
    seed: int = 0
    start: "Head[Any] | None" = None
    progress: "Progress | None" = None


@dataclass(frozen=True)
class Fit:
    """A fitted head, and what it says of each row while that row's group is held out.

    Attributes:
        head: Fitted on all rows.
        family: What it reads, as a user would ask for it.
        log_odds: The held-out log-odds, ``(rows,)``.
        is_calibrated: Whether those need no further slope and shift.
        unscaled: If ``log_odds`` were scaled with the rows' own labels, scores that were not.
            Only those can tell a detector from chance.
        shuffled: The held-out AUROC on each of several shuffles of the labels, if that is cheap.
    """

    head: "Head[Any]"
    family: str
    log_odds: Array
    is_calibrated: bool = False
    unscaled: Array | None = None
    shuffled: Array | None = None

    def calibration(self, labels: Array, max_false_alarms: float | None) -> Calibration:
        """The map to probabilities, and the threshold, that the held-out ``log_odds`` give."""
        scale = Calibration() if self.is_calibrated else fit_calibration(self.log_odds, labels)
        threshold = choose_threshold(scale.probability(self.log_odds), labels, max_false_alarms)
        return Calibration(scale.slope, scale.shift, threshold, max_false_alarms)


@dataclass(frozen=True)
class Method:
    """A row of an evaluation's table.

    Attributes:
        name: Its key among the results.
        title: Its name for people.
        note: What it is, in a sentence.
        family: ``attention``, ``hybrid``, ``baseline``, or another word for what it reads.
        fit_families: The ``Fitting.families`` that give it; ``None`` if nothing does.
        published: Whether it is a method from the literature.
    """

    name: str
    title: str
    note: str
    family: str
    fit_families: Sequence[str] | None = ()
    published: bool = False


@dataclass(frozen=True)
class Rounds:
    """In each round, ``masks`` picks rows of ``train`` to fit on and rows of ``judged`` to judge.

    Together they judge each row once. In cross-validation ``judged`` is ``train``.
    """

    train: "Features"
    judged: "Features"
    masks: Sequence[tuple[Array, Array]]

    @property
    def is_cross_validation(self) -> bool:
        """Whether each judged row is fitted on in the other rounds."""
        return self.judged is self.train


@dataclass(frozen=True)
class Predictions:
    """What a method said of each judged row, in the round that held it out.

    ``shuffled`` is as in a ``Fit``. ``verdicts`` have thresholds chosen inside each round.
    """

    method: Method
    probabilities: Array
    shuffled: Array | None = None
    verdicts: Sequence[Verdict] | None = None


@dataclass(frozen=True)
class Comparison:
    """The ``predictions`` of each method, the default first, and the ``default`` fitted on all.

    ``head_auroc`` is that of each attention head's part of the default, ``(layers, heads)``.
    """

    predictions: Sequence[Predictions]
    default: Fit
    head_auroc: Array | None = None


class Head(ABC, Generic[State]):
    """The fitted part of a detector, and how its model is loaded and read."""

    kind: ClassVar[str]  # its name in files and folders
    usual_false_alarms: ClassVar[float | None] = None  # without a rate, the best F1 decides

    @staticmethod
    def load_model(source: "ModelSource") -> "tuple[Model, Tokenizer]":
        """Load the model that this kind reads with; by default a causal one."""
        from spectral_trust.models import load_model

        return load_model(source)

    @staticmethod
    def identify(
        model: "Model", tokenizer: "Tokenizer", like: ModelIdentity | None = None
    ) -> ModelIdentity:
        """The identity of that model once it is loaded, before any ``reader`` is made on it."""
        return identify(model, tokenizer, like)

    @abstractmethod
    def reader(
        self, model: "Model", tokenizer: "Tokenizer", batch_size: int, max_length: int | None
    ) -> Reader[State]:
        """What reads exchanges with the loaded model. It may be called from two threads.

        ``batch_size`` limits a forward pass. A row of more than ``max_length`` tokens is refused.
        """

    def table_reader(self, reader: Reader[State]) -> Reader[State]:
        """``reader``, or a faster one that leaves out what ``Verdict.to_dict`` does."""
        return reader

    def stream_reader(self, reader: Reader[State], exchange: Exchange) -> Reader[State]:
        """A reader for ``exchange`` as its response grows, which reads nothing twice.

        Only a head whose sentences depend on nothing that comes later can have one.
        """
        raise InputError(
            "this detector judges a response as a whole, so it cannot follow a stream; "
            "score the finished response"
        )

    @abstractmethod
    def judge(self, state: State, calibration: Calibration) -> Verdict:
        """The verdict on what was read. ``calibration`` maps the response's log-odds."""

    @abstractmethod
    def predict(self, rows: "Features", calibration: Calibration) -> Array:
        """The probability of each row of stored features, ``(rows,)``."""

    def with_families(self, families: Sequence[Family]) -> Self:
        """The same head with the functions of a user's own ``families``, which no file holds."""
        if families:
            raise InputError(f"a detector of {self.kind} takes no families")
        return self

    @abstractmethod
    def to_stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Its part of a detector's file: JSON values, and arrays by name."""

    @classmethod
    @abstractmethod
    def from_stored(cls, about: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        """The head that ``to_stored`` described. A ``KeyError`` or the like means damage."""

    @classmethod
    @abstractmethod
    def fit(cls, rows: "Features", fitting: Fitting) -> Fit:
        """Fit a head to ``rows``, which all have a label, in five groups or more."""

    @classmethod
    @abstractmethod
    def compare(cls, rounds: Rounds, fitting: Fitting) -> Comparison:
        """Fit each of this kind's methods anew in each round, and judge the rows held out."""
