"""Checking responses in memory, with a detector of words and its loaded reader."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from spectral_trust.capture import Model, Tokenizer
from spectral_trust.capture.identity import identify
from spectral_trust.checking.responses import ReadResponse
from spectral_trust.checking.statements import Statement
from spectral_trust.checking.verdicts import Checked, Evidence, Sentence
from spectral_trust.checking.word_detector import WordDetector
from spectral_trust.checking.word_reader import WordReader
from spectral_trust.errors import InputError, SpectralTrustError
from spectral_trust.exchange import Exchange, Message
from spectral_trust.tables.forms import read_exchange

_CHUNK = 64  # rows whose features are in memory at once
_LOADING = threading.Lock()


class Checker:
    """A ``WordDetector`` bound to its reader, which is checked once.

    Args:
        detector: The detector, such as ``WordDetector.load()``.
        model: Its reader, loaded. ``Checker.load`` does the loading too.
        tokenizer: The reader's tokenizer.
        batch_size: The most responses in one forward pass.
    """

    def __init__(
        self, detector: WordDetector, model: Model, tokenizer: Tokenizer, *, batch_size: int = 8
    ) -> None:
        if not isinstance(detector, WordDetector):
            raise InputError(f"expected a WordDetector, not {type(detector).__name__}")
        self.detector = detector
        self._reader = WordReader(model, tokenizer, batch_size)
        detector.model.require(identify(model, tokenizer), "this detector")

    @classmethod
    def load(cls, detector: WordDetector | None = None, **settings: Any) -> "Checker":
        """Load a detector's reader; by default the shipped detector's.

        ``settings`` are fields of ``ModelSettings``, such as ``device`` and ``dtype``.
        """
        detector = detector or WordDetector.load()
        return detector.bind(replace(detector.model_settings(), **settings))

    def check(self, **cells: Any) -> Checked:
        """The verdict on one row. It takes the arguments of ``spectral_trust.check``."""
        [result] = self.check_batch([cells])
        if isinstance(result, SpectralTrustError):
            raise result
        return result

    def check_batch(
        self, rows: Iterable[Mapping[str, Any] | Exchange]
    ) -> list[Checked | SpectralTrustError]:
        """The verdict on each row, or why it has none. A context that rows share is read once.

        A row is a dict with the columns of a table: ``context``, ``question`` and ``response``,
        or ``messages``.
        """
        results: dict[int, Checked | SpectralTrustError] = {}
        exchanges: dict[int, Exchange] = {}
        for index, row in enumerate(rows):
            try:
                exchanges[index] = row if isinstance(row, Exchange) else read_exchange(row)
            except InputError as error:
                results[index] = error
        order = sorted(exchanges, key=lambda index: list(exchanges[index].passages))
        for chunk in (order[start : start + _CHUNK] for start in range(0, len(order), _CHUNK)):
            for index, read in zip(chunk, self._reader([exchanges[i] for i in chunk]), strict=True):
                is_read = isinstance(read, ReadResponse)
                results[index] = self._verdict(exchanges[index], read) if is_read else read
        return [results[index] for index in sorted(results)]

    def columns(self, exchanges: Sequence[Exchange]) -> list[dict[str, Any] | SpectralTrustError]:
        """For each exchange, the JSON values that its row gains, or why it cannot be checked."""
        return [r.to_dict() if isinstance(r, Checked) else r for r in self.check_batch(exchanges)]

    def _verdict(self, exchange: Exchange, read: ReadResponse) -> Checked:
        probability, flagged, marked, chances = self.detector.judge(read)
        sentences = [
            Sentence(start, end, chance, _evidence(exchange, source))
            for (start, end), chance, source in zip(
                read.sentences, chances, read.evidence, strict=True
            )
        ]
        return Checked(read.text, probability, flagged, marked, sentences)


def _evidence(exchange: Exchange, source: Statement) -> Evidence:
    text = exchange.passages[source.passage][source.start : source.end]
    return Evidence(exchange.passage_indices[source.passage], source.start, source.end, text)


def check(
    *,
    context: str | Sequence[str] | None = None,
    question: str | None = None,
    response: str | None = None,
    messages: Sequence[Message] | None = None,
) -> Checked:
    """Check a response against its documents with the shipped detector.

    The first call loads the reader, and downloads it if need be. No text leaves the machine.

    Args:
        context: A text, or a list of passages, of any length.
        question: What was asked, if anything. It supports nothing.
        response: The answer to check.
        messages: A chat in OpenAI's form. Its system, user and tool turns are context, and a last
            assistant turn is the response.

    Returns:
        The ``probability`` that some of the response is unsupported, whether it is ``flagged``,
        the ``unsupported`` words, and its ``sentences`` with their evidence.
    """
    cells = {"context": context, "question": question, "response": response, "messages": messages}
    read_exchange(cells)  # bad input is refused before the reader loads
    with _LOADING:
        checker = _shipped()
    return checker.check(**cells)


@cache
def _shipped() -> Checker:
    return Checker.load()
