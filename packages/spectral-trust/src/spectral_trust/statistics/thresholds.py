"""From a detector's log-odds to a probability and a flag."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from spectral_trust.errors import InputError
from spectral_trust.statistics.measures import Array, expit


@dataclass(frozen=True)
class Calibration:
    """The probability is ``expit(slope * log_odds + shift)``; at ``threshold`` a row is flagged.

    ``max_false_alarms`` is the share of faithful rows that the threshold was chosen to flag at
    most, if it was chosen that way.
    """

    slope: float = 1.0
    shift: float = 0.0
    threshold: float = 0.5
    max_false_alarms: float | None = None

    def probability(self, log_odds: Array | float) -> Array:
        """The probability for each of a detector's own ``log_odds``."""
        return np.asarray(expit(self.slope * np.asarray(log_odds, np.float64) + self.shift))

    def flagged(self, probability: Array | float) -> Array:
        """Whether each ``probability`` reaches the threshold."""
        return np.asarray(np.asarray(probability) >= self.threshold)

    def then(self, later: "Calibration") -> "Calibration":
        """One map that does this and then ``later``, with the threshold of ``later``."""
        shift = later.slope * self.shift + later.shift
        return replace(later, slope=later.slope * self.slope, shift=shift)

    def to_json(self) -> dict[str, Any]:
        """The fields as JSON values."""
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Calibration":
        """The calibration that ``to_json`` described."""
        return cls(**stored)


def fit_calibration(
    log_odds: Array, labels: Array, max_false_alarms: float | None = None
) -> Calibration:
    """Platt scaling: a logistic regression of the labels on the log-odds, both ``(rows,)``.

    The labels are softened as Platt (1999) does, so that a few rows which the detector separates
    perfectly do not make it certain. The slope's logarithm has a standard normal prior, so the
    rows keep their order. The threshold is 0.5 unless ``max_false_alarms`` is given.
    """
    from scipy.optimize import minimize

    ones, zeros = labels.sum(), (1 - labels).sum()
    targets = np.where(labels == 1, (ones + 1) / (ones + 2), 1 / (zeros + 2))
    centre = log_odds.mean()
    centred = log_odds - centre

    def loss(parameters: Array) -> tuple[float, Array]:
        log_slope, middle = parameters
        odds = np.exp(log_slope) * centred + middle
        errors = expit(odds) - targets
        value = np.logaddexp(0, odds).sum() - targets @ odds + log_slope**2 / 2
        return value, np.array([np.exp(log_slope) * errors @ centred + log_slope, errors.sum()])

    log_slope, middle = minimize(loss, np.zeros(2), jac=True, method="L-BFGS-B").x
    slope = np.exp(log_slope)
    fitted = Calibration(float(slope), float(middle - slope * centre))
    if max_false_alarms is None:
        return fitted
    threshold = threshold_at(fitted.probability(log_odds), labels, max_false_alarms)
    return replace(fitted, threshold=threshold, max_false_alarms=max_false_alarms)


def check_false_alarms(rate: float | None) -> None:
    """Refuse a rate of false alarms that is no share, such as 5 for 5%."""
    if rate is not None and not 0 < rate < 1:
        raise InputError(f"max_false_alarms is {rate}; expected a share between 0 and 1, as 0.05")


def choose_threshold(probabilities: Array, labels: Array, max_false_alarms: float | None) -> float:
    """The threshold for a rate of false alarms or, without one, that with the best F1."""
    if max_false_alarms is None:
        return best_f1_threshold(probabilities, labels)
    return threshold_at(probabilities, labels, max_false_alarms)


def threshold_at(probabilities: Array, labels: Array, max_false_alarms: float) -> float:
    """The lowest threshold at which a new faithful row is flagged with at most this chance.

    It lies just above the k-th lowest of the n faithful rows, k = ceil((n + 1)(1 - rate)), as in
    conformal prediction. With fewer rows than ``faithful_rows_needed`` it lies above them all.

    >>> round(threshold_at(np.arange(19) / 20, np.zeros(19), 0.1), 2)
    0.85
    """
    check_false_alarms(max_false_alarms)
    faithful = np.sort(probabilities[labels == 0])
    rank = math.ceil(round((len(faithful) + 1) * (1 - max_false_alarms), 9))
    # The margin keeps that row below the threshold when it is scored again in another batch.
    highest = float(faithful[min(rank, len(faithful)) - 1])
    return highest + max(1e-5 * highest * (1 - highest), 1e-12)


def faithful_rows_needed(max_false_alarms: float) -> int:
    """The fewest faithful rows from which ``threshold_at`` can promise this rate.

    >>> faithful_rows_needed(0.05)
    19
    """
    return math.ceil(round(1 / max_false_alarms, 9)) - 1


def broken_promise(max_false_alarms: float | None, faithful_rows: int) -> str | None:
    """What to expect instead, if ``faithful_rows`` are too few to promise that rate.

    >>> broken_promise(0.05, 9)
    'Promising 5% false alarms takes 19 faithful rows; with 9, expect up to 10.0% on new rows.'
    """
    if not max_false_alarms or faithful_rows >= (needed := faithful_rows_needed(max_false_alarms)):
        return None
    return (
        f"Promising {100 * max_false_alarms:g}% false alarms takes {needed} faithful rows; with "
        f"{faithful_rows}, expect up to {1 / (faithful_rows + 1):.1%} on new rows."
    )


def flag_rates(flagged: Array, labels: Array) -> tuple[float, float]:
    """The shares of the hallucinated rows and of the faithful rows that are ``flagged``."""
    return float(flagged[labels == 1].mean()), float(flagged[labels == 0].mean())


def best_f1_threshold(probabilities: Array, labels: Array) -> float:
    """The threshold with the highest F1 on these rows.

    >>> best_f1_threshold(np.array([0.1, 0.3, 0.4, 0.8]), np.array([0, 1, 0, 1]))
    0.3
    """
    levels, level = np.unique(-probabilities, return_inverse=True)
    caught, flagged = np.bincount(level, labels).cumsum(), np.bincount(level).cumsum()
    return float(-levels[np.argmax(caught / (flagged + labels.sum()))])
