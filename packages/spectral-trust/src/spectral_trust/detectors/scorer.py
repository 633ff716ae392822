"""A detector bound to its model: exchanges in, verdicts or errors out."""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, TypeVar

from spectral_trust.detectors.citing import with_citations
from spectral_trust.detectors.detector import DetectorSource, open_detector
from spectral_trust.detectors.streaming import Stream
from spectral_trust.detectors.turns import joined_turns, turns_to_check
from spectral_trust.errors import InputError, RowError, map_batch, map_rows, require_known
from spectral_trust.exchange import Exchange
from spectral_trust.families.family import Family
from spectral_trust.heads.head import Reader
from spectral_trust.heads.token_head import TokenHead
from spectral_trust.heads.verdict import Verdict
from spectral_trust.jobs.overlap import prepared_for
from spectral_trust.jobs.resuming import CHUNK_ROWS, plan_chunks
from spectral_trust.models import Model, Tokenizer
from spectral_trust.models.loading import ModelSource, as_settings
from spectral_trust.models.settings import ModelSettings
from spectral_trust.settings import BatchSettings, check_share
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.forms import CELLS, read_exchange
from spectral_trust.tables.records import TableLike
from spectral_trust.tables.rows import read_exchanges

if TYPE_CHECKING:
    from spectral_trust.probes.live import LiveScores

Item = TypeVar("Item")

_LOADING = threading.Lock()
_NOT_IN_STREAMS = ("response", "response_ids", "every_turn")


class Scorer:
    """Scores responses in memory. The model is checked once, here, and is left as it was.

    Args:
        detector: A ``Detector``, its file, or ``None`` for the shipped one.
        model: The detector's model, loaded; ``Scorer.load`` does the loading too. Make a new
            scorer after changing its weights or adapters.
        tokenizer: That model's tokenizer.
        families: The families of your own that the detector uses, if it came from a file.
        batch_size: The most rows in one forward pass. It is halved when memory runs out.
        max_length: Refuse rows of more tokens; by default, only those that cannot be read.
        threshold: The probability from which a response is flagged; by default the detector's.

    Raises:
        InputError: If the detector belongs to another model.
    """

    def __init__(
        self,
        detector: DetectorSource,
        model: Model,
        tokenizer: Tokenizer,
        *,
        families: Sequence[Family] = (),
        batch_size: int = 8,
        max_length: int | None = None,
        threshold: float | None = None,
    ) -> None:
        self.detector = open_detector(detector).with_families(families)
        self.threshold = chosen_threshold(threshold, self.detector.calibration.threshold)
        _require_loaded(model, tokenizer)
        self.model, self.tokenizer, self.max_length = model, tokenizer, max_length
        head, own = self.detector.head, self.detector.model
        own.require(head.identify(model, tokenizer, own), "this detector")
        self.reader = head.reader(model, tokenizer, batch_size, max_length)

    @classmethod
    def load(
        cls,
        detector: DetectorSource = None,
        config: ModelSource | None = None,
        *,
        batch_size: int | None = None,
        max_length: int | None = None,
        threshold: float | None = None,
        **settings: Any,
    ) -> Self:
        """A scorer for ``detector``, by default the shipped one, with its model loaded.

        Args:
            detector: A ``Detector`` or its file.
            config: Which model to load, and how. By default it is loaded from where, and in the
                precision in which, the detector was fitted.
            batch_size: As for a ``Scorer``; by default a ``GSPConfig``'s, or 8.
            max_length: As for a ``Scorer``; by default a ``GSPConfig``'s.
            threshold: As for a ``Scorer``.
            **settings: Fields of ``ModelSettings`` to change, such as ``device`` and ``dtype``.
        """
        require_known(settings, [field.name for field in fields(ModelSettings)])
        check_share("threshold", threshold)
        fitted, limits = open_detector(detector), BatchSettings.of(config, batch_size, max_length)
        usual = fitted.model_settings(settings.get("name")) if config is None else config
        chosen = fitted.pinned(as_settings(replace(as_settings(usual), **settings)))
        return cls(fitted, *fitted.head.load_model(chosen), **vars(limits), threshold=threshold)

    def with_threshold(self, threshold: float | None) -> Self:
        """A scorer on the same loaded model that flags from ``threshold``, if that is given."""
        other = copy.copy(self)
        other.threshold = chosen_threshold(threshold, self.threshold)
        return other

    def score(
        self,
        prompt: Any = None,
        response: Any = None,
        *,
        threshold: float | None = None,
        **cells: Any,
    ) -> Verdict:
        """Judge one response.

        Args:
            prompt: Text, or chat messages, which may end with the response.
            response: Text, or the assistant's message with any ``tool_calls``.
            threshold: The probability from which it is flagged; by default the scorer's.
            **cells: Other columns of a table's row: ``context``, ``question``, ``messages``,
                ``tools``, ``response_ids``, ``raw_prompt`` or ``every_turn``.

        Returns:
            The verdict. What would be a row's ``error`` in a table is raised.
        """
        require_known(cells, CELLS)
        row = {"prompt": prompt, "response": response, **cells}
        [verdict] = self.score_batch([row], threshold=threshold)
        if isinstance(verdict, RowError):
            raise verdict
        return verdict

    def score_batch(
        self,
        rows: "TableLike | Iterable[Exchange]",
        columns: Columns | None = None,
        *,
        threshold: float | None = None,
        every_turn: bool = False,
    ) -> list[Verdict | RowError]:
        """Judge many responses, in batches that read a shared context or beginning once.

        Args:
            rows: A list of dicts, each like a table's row; a DataFrame; or a table's file.
            columns: The names of its columns, where they are not the usual ones.
            threshold: The probability from which a row is flagged; by default the scorer's.
            every_turn: Whether to check each assistant turn of a chat, and not only the last.

        Returns:
            For each row in order, its verdict or the error that says why it has none.
        """
        columns = replace(columns or Columns(), every_turn=True) if every_turn else columns
        judged = partial(self.with_threshold(threshold)._judged, self.reader)
        return map_batch(judged, read_exchanges(rows, columns))

    def columns(
        self, exchanges: Sequence[Exchange], *, citations: bool = True
    ) -> list[dict[str, Any] | RowError]:
        """For each of ``exchanges``, the JSON values that its row gains, or why it has none."""
        return self.prepare_columns(exchanges, citations=citations)()

    def prepare_columns(
        self, exchanges: Sequence[Exchange], *, citations: bool = True
    ) -> Callable[[], list[dict[str, Any] | RowError]]:
        """Tokenize a chunk of ``exchanges`` now; the function returned gives their ``columns``.

        The turns of a chat wait until then, since all of them might not fit in memory.
        """
        given = read_exchanges(list(exchanges))
        whole = [one for one in given if isinstance(one, Exchange) and one.turns is None]
        read = prepared_for(self.detector.head.table_reader(self.reader), whole[:CHUNK_ROWS])
        judged = partial(self._judged, read, citations=citations)
        return lambda: map_rows(Verdict.to_dict, map_batch(judged, given))

    def stream(
        self, pieces: Iterable[str | None] = (), *, threshold: float | None = None, **cells: Any
    ) -> Stream:
        """Follow a response that arrives in ``pieces`` of text. The context is read once, now.

        Args:
            pieces: What iterating over the stream consumes. Leave it out to call ``feed``.
            threshold: As for ``score``.
            **cells: As for ``score``, without a response.

        Returns:
            The stream, which yields each sentence when it ends, and then has the ``verdict``.
        """
        require_known(cells, [name for name in CELLS if name not in _NOT_IN_STREAMS])
        # A stand-in for the response, so that a chat that already ends with one is refused.
        scorer, exchange = self.with_threshold(threshold), read_exchange(cells | {"response": "-"})
        read = self.detector.head.stream_reader(self.reader, exchange)
        return Stream(exchange, lambda so_far: scorer._judged(read, [so_far])[0], pieces)

    def generating(self, prompts: Any) -> "LiveScores":
        """A context in which to call ``model.generate``, so that its own pass gives the verdicts.

        Args:
            prompts: The batch's prompts in order: texts, chats, or dicts like a table's rows.

        Returns:
            The context manager. Its ``running()`` gives the probabilities so far, and its
            ``verdicts(output)`` the final ones. The generated text does not change.
        """
        from spectral_trust.probes.live import LiveScores
        from spectral_trust.probes.reader import AnswerReader

        if not isinstance(reader := self.reader, AnswerReader):
            raise InputError("only a detector of whole answers can score during generation")
        return LiveScores(reader.extractor, lambda *x: self.judge(reader.spelled(*x)), prompts)

    def judge(self, state: Any) -> Verdict:
        """The verdict on the ``state`` that ``reader`` made of one exchange."""
        calibration = replace(self.detector.calibration, threshold=self.threshold)
        return replace(self.detector.head.judge(state, calibration), threshold=self.threshold)

    def _judged(
        self, read: Reader[Any], exchanges: list[Exchange], *, citations: bool = True
    ) -> list[Verdict | RowError]:
        """The verdict on each row. A row with turns is judged turn by turn."""
        marks_words = isinstance(self.detector.head, TokenHead)
        by_row: list[list[tuple[int, Verdict | RowError]]] = [[] for _ in exchanges]
        for chunk in plan_chunks(exchanges):
            waiting = (
                (row, position, turn)
                for row in chunk
                for position, turn in turns_to_check(exchanges[row], prose_only=marks_words)
            )
            for batch in _in_chunks(waiting):
                rows, positions, turns = zip(*batch, strict=True)
                results = map_batch(partial(self._responses, read, citations), turns)
                for row, position, result in zip(rows, positions, results, strict=True):
                    by_row[row].append((position, result))
        return [
            joined_turns(results) if exchange.turns else results[0][1]
            for exchange, results in zip(exchanges, by_row, strict=True)
        ]

    def _responses(
        self, read: Reader[Any], citations: bool, exchanges: list[Exchange]
    ) -> list[Verdict | RowError]:
        verdicts = map_rows(self.judge, read(exchanges))
        if not citations:
            return verdicts
        return with_citations(exchanges, verdicts, partial(self._judged, self.reader))


class Checker(Scorer):
    """A ``Scorer`` whose methods are also called ``check`` and ``check_batch``."""

    check, check_batch = Scorer.score, Scorer.score_batch


def check(
    *,
    context: str | Sequence[str] | None = None,
    question: str | None = None,
    response: Any = None,
    messages: Sequence[Any] | None = None,
    system: Any = None,
    threshold: float | None = None,
    every_turn: bool = False,
) -> Verdict:
    """Check a response against its documents with the shipped detector.

    The first call loads the reader, and downloads it if need be. No text leaves the machine.

    Args:
        context: A text, or a list of passages, of any length.
        question: What was asked, if anything. It supports nothing.
        response: The answer to check: a text, or a provider's message or whole reply.
        messages: A chat in any provider's form. Its system, user and tool turns are context, and
            a last assistant turn is the response.
        system: A system prompt that is not among the messages.
        threshold: The probability from which it is flagged; by default the detector's.
        every_turn: Whether to check each assistant turn of ``messages``, which gives ``turns``.

    Returns:
        The ``probability`` that some of the response is unsupported, whether it is ``flagged``,
        the ``unsupported`` words, and its ``sentences`` with their evidence.
    """
    cells = {"context": context, "question": question, "response": response, "messages": messages}
    cells |= {"system": system, "every_turn": every_turn or None}
    read_exchange(cells)  # bad input is refused before the reader loads
    check_share("threshold", threshold)
    return _shipped().score(threshold=threshold, **cells)


def check_stream(
    pieces: Iterable[str | None] = (), *, threshold: float | None = None, **cells: Any
) -> Stream:
    """``check`` for a response that arrives in ``pieces``; see ``Scorer.stream``."""
    check_share("threshold", threshold)
    return _shipped().stream(pieces, threshold=threshold, **cells)


def _shipped() -> Scorer:
    with _LOADING:
        return _load_shipped()


@cache
def _load_shipped() -> Scorer:
    return Scorer.load()


def chosen_threshold(threshold: float | None, default: float) -> float:
    """``threshold``, which must be a share, or else ``default``."""
    check_share("threshold", threshold)
    return default if threshold is None else float(threshold)


def _in_chunks(items: Iterator[Item]) -> Iterator[list[Item]]:
    """One chunk's states are in memory at a time."""
    while chunk := list(islice(items, CHUNK_ROWS)):
        yield chunk


def _require_loaded(model: object, tokenizer: object) -> None:
    """Refuse what a detector cannot be bound to, such as a name in place of a loaded model."""
    for value, mark, expected in [
        (model, "named_parameters", "a loaded model"),
        (tokenizer, "decode", "a loaded tokenizer"),
    ]:
        if not hasattr(value, mark):
            raise InputError(f"expected {expected}, not {type(value).__name__}")
