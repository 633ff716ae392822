"""A detector bound to its model: exchanges in, verdicts or errors out."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from spectral_trust.calls.recognition import find_calls
from spectral_trust.calls.schemas import call_faults
from spectral_trust.detector.live import LiveScores
from spectral_trust.detector.model import Detector
from spectral_trust.detector.verdict import Verdict, argument_scores
from spectral_trust.errors import (
    NO_MEMORY,
    InputError,
    ModelError,
    SpectralTrustError,
    require_known,
)
from spectral_trust.exchange import Exchange
from spectral_trust.families.family import Family
from spectral_trust.features.extraction import Extractor
from spectral_trust.features.reduction import Extracted
from spectral_trust.features.stored_families import lacks_function
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.models import Model, Tokenizer
from spectral_trust.models.identity import identify
from spectral_trust.models.tokens import token_texts
from spectral_trust.protocols import require_loaded
from spectral_trust.statistics.measures import Array
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.forms import CELLS
from spectral_trust.tables.records import TableLike
from spectral_trust.tables.rows import read_exchanges


class Scorer:
    """Scores responses in memory. The model is checked once, here, and is left as it was.

    Args:
        detector: A ``Detector``, or its file.
        model: The loaded model that the detector was fitted for. Make a new scorer after
            changing its weights or adapters.
        tokenizer: That model's tokenizer.
        families: The families of your own that the detector uses, if it came from a file.
        batch_size: The most rows in one forward pass. It is halved when memory runs out.
        max_length: Refuse rows of more tokens; by default, those past the model's limit.

    Raises:
        InputError: If the detector belongs to another model.
    """

    def __init__(
        self,
        detector: Detector | str | os.PathLike[str],
        model: Model,
        tokenizer: Tokenizer,
        *,
        families: Sequence[Family] = (),
        batch_size: int = 8,
        max_length: int | None = None,
    ) -> None:
        if isinstance(detector, str | os.PathLike):
            detector = Detector.load(os.fspath(detector))
        if not isinstance(detector, Detector):
            raise InputError(f"expected a Detector or its file, not {type(detector).__name__}")
        require_loaded(model, tokenizer)
        self.detector, self.model, self.tokenizer = (
            detector.with_families(families),
            model,
            tokenizer,
        )
        if missing := [f.name for f in self.detector.families if lacks_function(f)]:
            raise InputError(
                f"the detector uses your own family {missing[0]}, whose function no file holds; "
                "score from Python, and pass it in families="
            )
        detector.model.require(identify(model, tokenizer, like=detector.model), "this detector")
        shared = model, tokenizer, self.detector.families, Batcher(batch_size), max_length
        self.extractor = Extractor(*shared, by_token=True)
        self._pooled_extractor = Extractor(*shared)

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
        if isinstance(verdict, SpectralTrustError):
            raise verdict
        return verdict

    def score_batch(
        self, rows: "TableLike | Iterable[Exchange]", columns: Columns | None = None
    ) -> list[Verdict | SpectralTrustError]:
        """Judge many responses, in batches that compute shared beginnings once.

        Args:
            rows: A list of dicts, each like a table's row; a DataFrame; or a table's file.
            columns: The names of its columns, where they are not the usual ones.

        Returns:
            For each row in order, its verdict or the error that says why it has none.
        """
        exchanges = read_exchanges(rows, columns)
        return [
            self.verdict(exchange, result) if isinstance(result, Extracted) else result  # type: ignore[arg-type]
            for exchange, result in zip(exchanges, _run(self.extractor, exchanges), strict=True)
        ]

    def columns(self, exchanges: Sequence[Exchange]) -> list[dict[str, Any] | SpectralTrustError]:
        """For each of ``exchanges``, the values that ``gsp-cli score`` adds, or an error."""
        # Only the arguments of tool calls need the tokens' scores, which take time to work out.
        has_tools = any(exchange.tools for exchange in exchanges)
        results = _run(self.extractor if has_tools else self._pooled_extractor, exchanges)
        return [
            self._columns(exchange, result) if isinstance(result, Extracted) else result
            for exchange, result in zip(exchanges, results, strict=True)
        ]

    def generating(self, prompts: Any) -> LiveScores:
        """A context in which to call ``model.generate``, so that its own pass gives the verdicts.

        Args:
            prompts: The batch's prompts in order: texts, chats, or dicts like a table's rows.

        Returns:
            The context manager. Its ``running()`` gives the probabilities so far, and its
            ``verdicts(output)`` the final ones. The generated text does not change.
        """
        return LiveScores(self.extractor, self.verdict, prompts)

    def verdict(self, exchange: Exchange, extracted: Extracted) -> Verdict:
        """The verdict on ``exchange`` from the features that ``extractor`` has ``extracted``."""
        detector, calibration = self.detector, self.detector.calibration
        odds, by_token = float(detector.log_odds(extracted.features)), self._by_token(extracted)
        probability = float(calibration.probability(odds))
        token_scores = (calibration.slope * by_token).tolist()
        calls = find_calls(exchange.response, exchange.tools) if exchange.tools else []
        tokens = self.tokenizer.convert_ids_to_tokens(list(extracted.answer_ids))
        return Verdict(
            probability=probability,
            tokens=token_texts(self.tokenizer, tokens),
            token_scores=token_scores,
            whole_answer=calibration.slope * (odds - detector.intercept - float(by_token.sum())),
            prior=calibration.slope * detector.intercept + calibration.shift,
            flagged=bool(calibration.flagged(probability)),
            arguments=argument_scores(calls, extracted.offsets, token_scores),
            schema_faults=[fault for call in calls for fault in call_faults(call, exchange.tools)],
        )

    def _columns(self, exchange: Exchange, extracted: Extracted) -> dict[str, Any]:
        calibration = self.detector.calibration
        probability = float(calibration.probability(self.detector.log_odds(extracted.features)))
        added = {"probability": probability, "flagged": bool(calibration.flagged(probability))}
        return added | (self.verdict(exchange, extracted).call_columns() if exchange.tools else {})

    def _by_token(self, extracted: Extracted) -> Array:
        """Each token's part of the log-odds, from the families that pool over tokens."""
        total = np.zeros(len(extracted.answer_ids))
        for name, (values, shares) in extracted.by_token.items():
            probe, pooled = self.detector.probes[name], extracted.features[name]
            # Each token answers for its own deviation, less its share of what was clipped off.
            clipped = (pooled - probe.centre) / probe.scale - probe.standardised(pooled)
            deviations = (values.T - probe.centre) / probe.scale - clipped
            total += (shares.T * deviations) @ probe.weights
        return total


def _run(
    extractor: Extractor, exchanges: Sequence[Exchange | SpectralTrustError]
) -> list[Extracted | SpectralTrustError]:
    """Each exchange's features or its error; an error among ``exchanges`` keeps its place."""
    done = iter(extractor([exchange for exchange in exchanges if isinstance(exchange, Exchange)]))
    results = (next(done) if isinstance(given, Exchange) else given for given in exchanges)
    return [
        (ModelError if result == NO_MEMORY else InputError)(result)
        if isinstance(result, str)
        else result
        for result in results
    ]
