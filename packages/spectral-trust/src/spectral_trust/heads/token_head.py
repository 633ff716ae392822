"""A head that marks words, from states of each token that a feature folder can hold."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from spectral_trust.errors import InputError
from spectral_trust.features.states import TokenStates, read_response, read_states
from spectral_trust.heads.head import Comparison, Fitting, Head, Method, Predictions, Rounds, State
from spectral_trust.heads.verdict import Unsupported, Verdict
from spectral_trust.statistics.measures import Array
from spectral_trust.statistics.thresholds import Calibration
from spectral_trust.text.sentences import Range, word_ranges

if TYPE_CHECKING:
    from spectral_trust.features.store import Features

# In a flagged response with no word at the threshold, words this near to the worst are marked.
_NEAR_WORST = 0.8
_LENGTH = Method(
    "length",
    "Length",
    "Flags and marks everything, longest first. It is not calibrated.",
    "baseline",
    fit_families=None,
)


class TokenHead(Head[State]):
    """Gets predictions and comparisons from ``fit`` and ``judge``."""

    methods: ClassVar[Sequence[Method]]  # what ``evaluate`` compares, the default first

    @staticmethod
    @abstractmethod
    def pack(state: State) -> TokenStates:
        """What ``fit`` and ``judge`` need of ``state``. The context's text must not be in it."""

    @staticmethod
    @abstractmethod
    def unpack(stored: TokenStates) -> State:
        """The state that ``pack`` stored."""

    def predict(self, rows: "Features", calibration: Calibration) -> Array:
        """The probability of each row of stored states, ``(rows,)``."""
        return np.array([verdict.probability for verdict in self.verdicts(rows, calibration)])

    def verdicts(self, rows: "Features", calibration: Calibration) -> Iterator[Verdict]:
        """The verdict on each row of stored states."""
        return (self.judge(self.unpack(read_states(path)), calibration) for path in rows.states)

    @classmethod
    def compare(cls, rounds: Rounds, fitting: Fitting) -> Comparison:
        """Each of ``methods``, and a baseline that knows only a response's length."""
        if fitting.families:
            raise InputError("families can be chosen only among features of whole answers")
        _require_unseen(rounds)
        train, judged, masks = rounds.train, rounds.judged, rounds.masks
        report = fitting.progress or (lambda *_: None)
        steps = len(cls.methods) * len(masks) + rounds.is_cross_validation
        predictions, default = list[Predictions](), None
        for method in cls.methods:
            asked = replace(fitting, families=method.fit_families or (), progress=None)
            said: dict[int, Verdict] = {}
            for done, (fitted, held) in enumerate(masks, len(predictions) * len(masks)):
                report(done, steps)
                fit = cls.fit(train.select(fitted), asked)
                if default is None and fitted.all():
                    default = fit
                calibration = fit.calibration(train.labels[fitted], fitting.max_false_alarms)
                assert isinstance(fit.head, TokenHead)
                verdicts = fit.head.verdicts(judged.select(held), calibration)
                said.update(zip(np.flatnonzero(held).tolist(), verdicts, strict=True))
            predictions.append(_predictions(method, [said[row] for row in sorted(said)]))
        predictions.append(_predictions(_LENGTH, [_all_marked(path) for path in judged.states]))
        report(steps - rounds.is_cross_validation, steps)
        return Comparison(predictions, default or cls.fit(train, replace(fitting, progress=None)))


def _require_unseen(rounds: Rounds) -> None:
    """A head of many weights learns a context by heart, so figures on it would mean nothing."""
    if rounds.is_cross_validation:
        return
    train, judged = rounds.train, rounds.judged
    if len(shared := np.intersect1d(train.groups, judged.groups)):
        raise InputError(f'the group "{shared[0]}" is both fitted on and tested')
    if len(seen := judged.ids[np.isin(judged.prompt_digests, train.prompt_digests)]):
        raise InputError(f'the context of the tested row "{seen[0]}" is also fitted on')


def _predictions(method: Method, verdicts: Sequence[Verdict]) -> Predictions:
    return Predictions(method, np.array([one.probability for one in verdicts]), verdicts=verdicts)


def _all_marked(path: Path) -> Verdict:
    text = read_response(path)
    return Verdict(text, 1 - 1 / (1 + len(text)), True, [Unsupported(0, len(text), text, 1.0)])


def marked_words(
    text: str,
    sentences: Sequence[Range],
    offsets: Sequence[Sequence[int]],
    probabilities: Array,
    threshold: float,
) -> list[Unsupported]:
    """The runs of whole words to mark in the ``sentences`` of a flagged response.

    ``offsets`` places the tokens, which have these ``probabilities``. A word has its worst token's
    probability. No run crosses the end of a sentence.
    """
    characters = np.zeros(len(text))
    for (start, end), probability in zip(offsets, probabilities, strict=True):
        np.maximum(characters[start:end], probability, out=characters[start:end])
    by_sentence = [
        [
            (first + start, first + end, float(characters[first + start : first + end].max()))
            for start, end in word_ranges(text[first:last]) or [(0, last - first)]
        ]
        for first, last in sentences
    ]
    worst = max(probability for words in by_sentence for _, _, probability in words)
    least = threshold if worst >= threshold else worst * _NEAR_WORST
    runs = (
        list(run)
        for words in by_sentence
        for is_marked, run in groupby(words, lambda word: word[2] >= least)
        if is_marked
    )
    spans = ((run[0][0], run[-1][1], max(word[2] for word in run)) for run in runs)
    return [Unsupported(start, end, text[start:end], peak) for start, end, peak in spans]
