"""Reading answers for the probes: their features, with the tokens that those can be traced to."""

from collections.abc import Sequence
from dataclasses import dataclass

from spectral_trust.errors import RowError
from spectral_trust.exchange import Exchange
from spectral_trust.families.family import Family
from spectral_trust.features.extraction import Extractor
from spectral_trust.features.reduction import Extracted
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.models import Model, Tokenizer
from spectral_trust.models.tokens import token_texts


@dataclass(frozen=True)
class ReadAnswer:
    """The features ``extracted`` from an ``exchange``, and its response's ``tokens`` as text."""

    exchange: Exchange
    extracted: Extracted
    tokens: Sequence[str] = ()


class AnswerReader:
    """Computes ``families`` with a loaded model. The arguments are those of ``Extractor``."""

    def __init__(
        self,
        model: Model,
        tokenizer: Tokenizer,
        families: Sequence[Family],
        batch_size: int,
        max_length: int | None,
    ) -> None:
        shared = model, tokenizer, families, Batcher(batch_size), max_length
        self.extractor, self._pooled = Extractor(*shared, by_token=True), Extractor(*shared)

    def __call__(self, exchanges: Sequence[Exchange]) -> list[ReadAnswer | RowError]:
        """Each exchange as it was read, or why it cannot be."""
        pairs = zip(exchanges, self.extractor(exchanges), strict=True)
        return [x if isinstance(x, RowError) else self.spelled(given, x) for given, x in pairs]

    def briefly(self, exchanges: Sequence[Exchange]) -> list[ReadAnswer | RowError]:
        """The same without each token's part, which takes time, unless a row has tools."""
        if any(exchange.tools for exchange in exchanges):
            return self(exchanges)
        pairs = zip(exchanges, self._pooled(exchanges), strict=True)
        return [x if isinstance(x, RowError) else ReadAnswer(given, x) for given, x in pairs]

    def spelled(self, exchange: Exchange, extracted: Extracted) -> ReadAnswer:
        """What was ``extracted`` from ``exchange``, with the text of each token."""
        tokenizer = self.extractor.tokenizer
        tokens = tokenizer.convert_ids_to_tokens(list(extracted.answer_ids))
        return ReadAnswer(exchange, extracted, token_texts(tokenizer, tokens))
