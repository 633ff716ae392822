"""Reading answers for the probes: their features, with the tokens that those can be traced to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from spectral_trust.errors import RowError
from spectral_trust.exchange import Exchange
from spectral_trust.families.words import Words
from spectral_trust.features.extraction import Extractor
from spectral_trust.features.reduction import Extracted
from spectral_trust.jobs.overlap import StagedReader
from spectral_trust.models.encoding import Encoded
from spectral_trust.models.tokens import token_texts

_Prepared: TypeAlias = tuple[Exchange, tuple[Encoded, Words]]


@dataclass(frozen=True)
class ReadAnswer:
    """The features ``extracted`` from an ``exchange``, and its response's ``tokens`` as text."""

    exchange: Exchange
    extracted: Extracted
    tokens: Sequence[str] = ()


@dataclass(frozen=True)
class AnswerReader(StagedReader[_Prepared, ReadAnswer]):
    """Reads with ``extractor``. If it ``is_brief``, tokens get no part unless a row has tools."""

    extractor: Extractor
    is_brief: bool = False

    def prepare(self, exchange: Exchange) -> _Prepared:
        """``exchange``, its tokens, and their roles."""
        return exchange, self.extractor.prepare(exchange)

    def read(self, prepared: list[_Prepared]) -> list[ReadAnswer | RowError]:
        """Each exchange as it was read, or why it cannot be."""
        by_token = not self.is_brief or any(exchange.tools for exchange, _ in prepared)
        extracted = self.extractor.read([tokens for _, tokens in prepared], by_token)
        answer = self.spelled if by_token else ReadAnswer
        pairs = zip(prepared, extracted, strict=True)
        return [x if isinstance(x, RowError) else answer(given, x) for (given, _), x in pairs]

    def spelled(self, exchange: Exchange, extracted: Extracted) -> ReadAnswer:
        """What was ``extracted`` from ``exchange``, with the text of each token."""
        tokenizer = self.extractor.tokenizer
        tokens = tokenizer.convert_ids_to_tokens(list(extracted.answer_ids))
        return ReadAnswer(exchange, extracted, token_texts(tokenizer, tokens))
