"""Checking responses in memory, with a detector of words and its loaded reader."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from spectral_trust.checking.responses import ReadResponse
from spectral_trust.checking.verdicts import Checked, Evidence, Sentence
from spectral_trust.checking.word_detector import SHIPPED, WordDetector
from spectral_trust.checking.word_reader import ResponseReader
from spectral_trust.errors import InputError, SpectralTrustError, require_known
from spectral_trust.exchange import Exchange, Message
from spectral_trust.models import Model, Tokenizer
from spectral_trust.models.identity import identify
from spectral_trust.models.settings import ModelSettings
from spectral_trust.protocols import require_loaded
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.forms import CELLS, read_exchange
from spectral_trust.tables.records import TableLike
from spectral_trust.tables.rows import read_exchanges
from spectral_trust.text.statements import Statement

_CHUNK = 64  # rows whose features are in memory at once
_LOADING = threading.Lock()


class Checker:
    """A ``WordDetector`` bound to its reader, which is checked once.

    Args:
        detector: The detector, such as ``WordDetector.load()``, or its file.
        model: Its reader, loaded. ``Checker.load`` does the loading too.
        tokenizer: The reader's tokenizer.
        batch_size: The most responses in one forward pass.
    """

    def __init__(
        self,
        detector: WordDetector | str | Path,
        model: Model,
        tokenizer: Tokenizer,
        *,
        batch_size: int = 8,
    ) -> None:
        self.detector = _opened(detector)
        require_loaded(model, tokenizer)
        self._reader = ResponseReader(model, tokenizer, batch_size)
        self.detector.model.require(identify(model, tokenizer), "this detector")

    @classmethod
    def load(cls, detector: WordDetector | str | Path = SHIPPED, **settings: Any) -> "Checker":
        """A checker for ``detector`` or its file, by default the shipped one, with its reader.

        ``settings`` are fields of ``ModelSettings``, such as ``device`` and ``dtype``.
        """
        require_known(settings, [field.name for field in fields(ModelSettings)])
        detector = _opened(detector or SHIPPED)
        usual = detector.model_settings(settings.get("name"))
        return detector.bind(replace(usual, **settings))

    def check(self, **cells: Any) -> Checked:
        """The verdict on one row. ``cells`` are the arguments of ``spectral_trust.check``."""
        require_known(cells, CELLS)
        [result] = self.check_batch([cells])
        if isinstance(result, SpectralTrustError):
            raise result
        return result

    def check_batch(
        self, rows: "TableLike | Iterable[Exchange]", columns: Columns | None = None
    ) -> list[Checked | SpectralTrustError]:
        """The verdict on each row, or why it has none. A context that rows share is read once.

        Args:
            rows: A list of dicts, a DataFrame or a table's file, with the columns ``context``,
                ``question`` and ``response``, or ``messages``.
            columns: The names of its columns, where they are not the usual ones.
        """
        given = dict(enumerate(read_exchanges(rows, columns)))
        exchanges = {index: row for index, row in given.items() if isinstance(row, Exchange)}
        results: dict[int, Checked | SpectralTrustError] = {
            index: error for index, error in given.items() if isinstance(error, InputError)
        }
        order = sorted(exchanges, key=lambda index: list(exchanges[index].passages))
        for chunk in (order[start : start + _CHUNK] for start in range(0, len(order), _CHUNK)):
            for index, read in zip(chunk, self._reader([exchanges[i] for i in chunk]), strict=True):
                if isinstance(read, ReadResponse):
                    results[index] = self._verdict(exchanges[index], read)
                else:
                    results[index] = read
        return [results[index] for index in sorted(results)]

    def columns(self, exchanges: Sequence[Exchange]) -> list[dict[str, Any] | SpectralTrustError]:
        """For each of ``exchanges``, the JSON values that its row gains, or why it has none."""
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


def _opened(detector: WordDetector | str | Path) -> WordDetector:
    if isinstance(detector, str | Path):
        return WordDetector.load(detector)
    if not isinstance(detector, WordDetector):
        raise InputError(f"expected a WordDetector or its file, not {type(detector).__name__}")
    return detector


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
