"""A detector bound to its model: exchanges in, verdicts or errors out."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self

from spectral_trust.detectors.detector import DetectorSource, open_detector
from spectral_trust.errors import InputError, RowError, map_batch, map_rows, require_known
from spectral_trust.exchange import Exchange
from spectral_trust.families.family import Family
from spectral_trust.heads.head import Reader
from spectral_trust.heads.verdict import Verdict
from spectral_trust.jobs.resuming import plan_chunks
from spectral_trust.models import Model, Tokenizer
from spectral_trust.models.loading import ModelSource, as_settings
from spectral_trust.models.settings import ModelSettings
from spectral_trust.settings import BatchSettings
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.forms import CELLS, read_exchange
from spectral_trust.tables.records import TableLike
from spectral_trust.tables.rows import read_exchanges

if TYPE_CHECKING:
    from spectral_trust.probes.live import LiveScores

_LOADING = threading.Lock()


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
    ) -> None:
        self.detector = open_detector(detector).with_families(families)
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
        **settings: Any,
    ) -> Self:
        """A scorer for ``detector``, by default the shipped one, with its model loaded.

        Args:
            detector: A ``Detector`` or its file.
            config: Which model to load, and how. By default it is loaded from where, and in the
                precision in which, the detector was fitted.
            batch_size: As for a ``Scorer``; by default a ``GSPConfig``'s, or 8.
            max_length: As for a ``Scorer``; by default a ``GSPConfig``'s.
            **settings: Fields of ``ModelSettings`` to change, such as ``device`` and ``dtype``.
        """
        require_known(settings, [field.name for field in fields(ModelSettings)])
        fitted, limits = open_detector(detector), BatchSettings.of(config, batch_size, max_length)
        usual = fitted.model_settings(settings.get("name")) if config is None else config
        chosen = fitted.pinned(as_settings(replace(as_settings(usual), **settings)))
        return cls(fitted, *fitted.head.load_model(chosen), **vars(limits))

    def score(self, prompt: Any = None, response: Any = None, **cells: Any) -> Verdict:
        """Judge one response.

        Args:
            prompt: Text, or chat messages, which may end with the response.
            response: Text, or the assistant's message with any ``tool_calls``.
            **cells: Other columns of a table's row: ``context``, ``question``, ``messages``,
                ``tools``, ``response_ids`` or ``raw_prompt``.

        Returns:
            The verdict. What would be a row's ``error`` in a table is raised.
        """
        require_known(cells, CELLS)
        [verdict] = self.score_batch([{"prompt": prompt, "response": response, **cells}])
        if isinstance(verdict, RowError):
            raise verdict
        return verdict

    def score_batch(
        self, rows: "TableLike | Iterable[Exchange]", columns: Columns | None = None
    ) -> list[Verdict | RowError]:
        """Judge many responses, in batches that read a shared context or beginning once.

        Args:
            rows: A list of dicts, each like a table's row; a DataFrame; or a table's file.
            columns: The names of its columns, where they are not the usual ones.

        Returns:
            For each row in order, its verdict or the error that says why it has none.
        """
        return map_batch(partial(self._judged, self.reader), read_exchanges(rows, columns))

    def columns(self, exchanges: Sequence[Exchange]) -> list[dict[str, Any] | RowError]:
        """For each of ``exchanges``, the JSON values that its row gains, or why it has none."""
        judged = partial(self._judged, self.detector.head.table_reader(self.reader))
        return map_rows(Verdict.to_dict, map_batch(judged, read_exchanges(list(exchanges))))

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
        return self.detector.head.judge(state, self.detector.calibration)

    def _judged(self, read: Reader[Any], exchanges: list[Exchange]) -> list[Verdict | RowError]:
        """One chunk's states are in memory at a time."""
        results: dict[int, Verdict | RowError] = {}
        for chunk in plan_chunks(exchanges):
            verdicts = map_rows(self.judge, read([exchanges[at] for at in chunk]))
            results.update(zip(chunk, verdicts, strict=True))
        return [results[at] for at in range(len(exchanges))]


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

    Returns:
        The ``probability`` that some of the response is unsupported, whether it is ``flagged``,
        the ``unsupported`` words, and its ``sentences`` with their evidence.
    """
    cells = {"context": context, "question": question, "response": response, "messages": messages}
    cells["system"] = system
    read_exchange(cells)  # bad input is refused before the reader loads
    with _LOADING:
        scorer = _shipped()
    return scorer.score(**cells)


@cache
def _shipped() -> Scorer:
    return Scorer.load()


def _require_loaded(model: object, tokenizer: object) -> None:
    """Refuse what a detector cannot be bound to, such as a name in place of a loaded model."""
    for value, mark, expected in [
        (model, "named_parameters", "a loaded model"),
        (tokenizer, "decode", "a loaded tokenizer"),
    ]:
        if not hasattr(value, mark):
            raise InputError(f"expected {expected}, not {type(value).__name__}")
