"""Whether each cited passage supports what it is cited for.

The detector is asked about the sentence with that passage as the whole context. A passage that
does not support the whole may still support its share, so further questions follow if needed.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from spectral_trust.errors import NothingToCheckError, RowError
from spectral_trust.exchange import Exchange
from spectral_trust.heads.verdict import CheckedCitation, Verdict
from spectral_trust.text.claims import Claims
from spectral_trust.text.references import (
    CitedClaim,
    as_statement,
    cited_claims,
    clauses,
    named_passages,
    numbers_its_sources,
)
from spectral_trust.text.sentences import Range

MOST_CITATIONS = 1000  # of one response; later ones are listed, with ``supports`` unknown
_RECALLED = 1000  # characters of earlier sentences that are shown, for pronouns and lists
_MOST_JOINT = 4  # passages that are tried together
_MOST_LISTED_FOR = 4  # sentences that a passage in a list of sources is tried on


@dataclass(frozen=True)
class _Question:
    """Do ``passages`` support ``claim``? ``before`` is what the response said up to it."""

    passages: tuple[str, ...]
    asked: str
    before: str
    claim: str

    def exchange(self) -> Exchange:
        response = self.before + self.claim
        return Exchange(
            response=response,
            question=self.asked,
            passages=self.passages,
            passage_indices=range(len(self.passages)),
            focus=(len(self.before), len(response)),
        )

    def answer(self, result: Verdict | RowError) -> bool | None:
        if isinstance(result, RowError):
            return False if isinstance(result, NothingToCheckError) else None
        own = [sentence for sentence in result.sentences if sentence.end > len(self.before)]
        is_marked = any(mark.end > len(self.before) for mark in result.unsupported)
        return not is_marked and any(sentence.status != "no_claim" for sentence in own)


# Yields questions, is sent their answers, and returns ``supports``.
_Inquiry: TypeAlias = Generator[_Question, bool | None, bool | None]
Judge: TypeAlias = Callable[[list[Exchange]], Sequence[Verdict | RowError]]


def with_citations(
    exchanges: Sequence[Exchange], results: Sequence[Verdict | RowError], judge: Judge
) -> list[Verdict | RowError]:
    """``results`` with ``citations``, where a verdict has sentences and its context is a list."""
    found = {
        row: list(_citations(exchange, result))
        for row, (exchange, result) in enumerate(zip(exchanges, results, strict=True))
        if isinstance(result, Verdict) and result.sentences and _can_be_cited(exchange)
    }
    inquiries = [inquiry for own in found.values() for _, inquiry in own if inquiry]
    supports = _answered(inquiries, judge)

    def completed(row: int, result: Verdict | RowError) -> Verdict | RowError:
        if row not in found or isinstance(result, RowError):
            return result
        own = [replace(one, supports=supports[ask]) if ask else one for one, ask in found[row]]
        return replace(result, citations=own)

    return [completed(row, result) for row, result in enumerate(results)]


def _can_be_cited(exchange: Exchange) -> bool:
    if not exchange.context_is_list or exchange.focus:
        return False
    return exchange.context_size != 1 or not numbers_its_sources("".join(exchange.passages[:1]))


def _answered(inquiries: Sequence[_Inquiry], judge: Judge) -> dict[_Inquiry, bool | None]:
    """What each inquiry returns. Their questions go to the model in rounds, and none twice."""
    answers: dict[_Question, bool | None] = {}
    outcomes: dict[_Inquiry, bool | None] = {}
    waiting: dict[_Inquiry, _Question | None] = dict.fromkeys(inquiries)
    while waiting:
        for inquiry, question in list(waiting.items()):
            try:
                waiting[inquiry] = inquiry.send(answers[question] if question else None)
            except StopIteration as stop:
                outcomes[inquiry] = stop.value
                del waiting[inquiry]
        new = list(dict.fromkeys(q for q in waiting.values() if q and q not in answers))
        new.sort(key=lambda question: question.passages)  # so that a long one is indexed once
        results = judge([question.exchange() for question in new])
        answers |= {q: q.answer(result) for q, result in zip(new, results, strict=True)}
    return outcomes


def _citations(
    exchange: Exchange, verdict: Verdict
) -> Iterator[tuple[CheckedCitation, _Inquiry | None]]:
    """Each source of each marker, and the inquiry that decides ``supports`` if one must."""
    if not any(part.why == "citation" for part in verdict.unchecked):
        return
    claims = Claims(exchange.response, exchange.passages)
    numbered = zip(exchange.passage_indices, exchange.passages, strict=True)
    passages = {index: text for index, text in numbered if index < exchange.context_size}
    named = named_passages([name for c in claims.citations for name in c.sources], passages)
    sentences = [(sentence.start, sentence.end) for sentence in verdict.sentences]
    in_text = [(claims.in_text(start), claims.in_text(end)) for start, end in sentences]
    cited, count = _CitedText(claims.text, in_text, passages, exchange.question, verdict), 0
    for claim in cited_claims(claims, sentences):
        sources = [(marker, named[name]) for marker in claim.markers for name in marker.sources]
        together = sorted({passage for _, passage in sources if passage is not None})
        for marker, passage in sources:
            count += 1
            supports = False if passage is None else None
            citation = CheckedCitation(marker.start, marker.end, marker.text, passage, supports)
            if passage is None or count > MOST_CITATIONS:
                yield citation, None
            else:
                yield citation, cited.supports(claim, passage, together, len(sources) > 1)


@dataclass(frozen=True)
class _CitedText:
    """A response's checked ``text``, with the ``sentences`` in it that ``verdict`` judged."""

    text: str
    sentences: Sequence[Range]
    passages: Mapping[int, str]
    asked: str
    verdict: Verdict

    def supports(
        self, claim: CitedClaim, passage: int, together: Sequence[int], is_shared: bool
    ) -> _Inquiry:
        """Whether ``passage`` supports ``claim``, for which ``together`` are all cited."""
        if claim.is_list:
            return (yield from self._supports_any(claim.sentence, passage))
        if self.verdict.sentences[claim.sentence].status == "no_claim":
            return True
        alone = yield self._question([passage], claim.sentence)
        if alone is not False:
            return alone
        # The words after a sentence's last marker need not be cited, but a full stop is no word.
        is_whole = claim.share[0] == claim.span[0] and not any(
            map(str.isalnum, self.text[claim.share[1] : claim.span[1]])
        )
        has_share = not is_whole and as_statement(self.text[slice(*claim.share)])
        share = claim.share if has_share else claim.span
        parts = [share] if has_share else []
        if is_shared or not (is_whole or has_share):
            parts += [part for part in clauses(self.text, share) if part != share]
        for part in parts:
            if (yield self._question([passage], claim.sentence, part)):
                return True
        # No clause of "Oslo is older than Rome" follows from either passage, but both are needed.
        if not 1 < len(together) <= _MOST_JOINT:
            return False
        others = [other for other in together if other != passage]
        if (yield self._question(others, claim.sentence)) is not False:
            return False
        return (yield self._question(together, claim.sentence))

    def _supports_any(self, last: int, passage: int) -> _Inquiry:
        """Whether it supports a sentence up to ``last``. Those that quote it are tried first."""

        def is_quoted(place: int) -> bool:
            evidence = self.verdict.sentences[place].evidence
            return evidence is not None and evidence.passage == passage

        for place in sorted(range(last + 1), key=is_quoted)[::-1][:_MOST_LISTED_FOR]:
            if (found := (yield self._question([passage], place))) is not False:
                return found
        return False

    def _question(
        self, cited: Sequence[int], sentence: int, part: Range | None = None
    ) -> _Question:
        start, end = self.sentences[sentence]
        first = sentence
        while first and start - self.sentences[first - 1][0] <= _RECALLED:
            first -= 1
        passages, since = tuple(self.passages[p] for p in cited), self.sentences[first][0]
        if part is None:
            return _Question(passages, self.asked, self.text[since:start], self.text[start:end])
        # A part is a sentence of its own, after one that holds the words before it.
        before = self.text[since : part[0]] + "\n\n" * (part[0] > start)
        return _Question(passages, self.asked, before, as_statement(self.text[slice(*part)]))
