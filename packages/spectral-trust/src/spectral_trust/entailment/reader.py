"""Reading each sentence of a response beside its evidence."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from spectral_trust.calls.recognition import find_calls, has_prose
from spectral_trust.entailment.language import require_english
from spectral_trust.entailment.network import Network, Outputs, States
from spectral_trust.entailment.pairs import Context, Pair
from spectral_trust.entailment.retrieval import Lexicon
from spectral_trust.errors import InputError, NothingToCheckError, RowError, map_rows
from spectral_trust.exchange import Exchange, Source
from spectral_trust.heads.verdict import Evidence
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.jobs.overlap import StagedReader
from spectral_trust.precision import without_autocast
from spectral_trust.text.claims import Claims, Unchecked
from spectral_trust.text.sentences import Range

_SENTENCES_A_ROW = 16  # what ``batch_size`` rows count as
_URL = re.compile(r"""(?i)\b(?:https?://(?:www\.)?|www\.)([^\s<>"'`)\]]*[^\s<>"'`)\].,;:!?*/])""")


@dataclass(frozen=True)
class ReadSentence:
    """The characters ``start`` to ``end`` of a response, after the model has read them.

    Attributes:
        state: What the status is decided from.
        offsets: Each token's characters in the response.
        wrong: The probability that each token is wrong, if the sentence is.
        invented: The addresses in it that the context lacks, which need no model.
        evidence: The statement that most likely decides it. It is not stored in folders.
        has_evidence: Whether that is likelier than that none does.
    """

    start: int
    end: int
    state: Tensor
    offsets: Sequence[Range]
    wrong: Tensor
    invented: Sequence[Range] = ()
    evidence: Evidence | None = None
    has_evidence: bool = False


@dataclass(frozen=True)
class ReadAnswer:
    """A response, its sentences as they were read, and what was left out."""

    response: str
    sentences: Sequence[ReadSentence]
    unchecked: Sequence[Unchecked] = ()


@dataclass(frozen=True)
class _Row:
    exchange: Exchange
    sources: Sequence[Source]
    claims: Claims
    pairs: list[Pair]
    unchecked: list[Unchecked]


@dataclass(frozen=True)
class _Kept:
    """What a stream has read: its ``context``, and ``states`` by a pair's tokens and cues."""

    context: Context
    states: dict[tuple[int, ...], States] = field(default_factory=dict)


@dataclass
class SentenceReader(StagedReader[_Row, ReadAnswer]):
    """Turns exchanges into ``ReadAnswer``. A row of more than ``max_length`` tokens is refused."""

    network: Network
    outputs: Outputs
    lexicon: Lexicon
    batch_size: int = 8
    max_length: int | None = None
    kept: _Kept | None = None

    def __post_init__(self) -> None:
        self._batcher = Batcher(self.batch_size)
        self._batcher.size *= _SENTENCES_A_ROW

    @without_autocast()
    @torch.no_grad()
    def read(self, rows: list[_Row]) -> list[ReadAnswer | RowError]:
        """Each response as it was read, or why it cannot be."""
        owned = [(row, pair) for row in rows for pair in row.pairs]
        read: dict[int, ReadSentence | RowError] = {}
        for batch in self.network.batches([pair for _, pair in owned]):
            results = self._batcher.run(partial(self._read, owned), batch)
            read.update(zip(batch, results, strict=True))
        in_order = (read[index] for index in range(len(owned)))

        def answer(row: _Row) -> ReadAnswer:
            sentences = [next(in_order) for _ in row.pairs]
            if failed := [sentence for sentence in sentences if isinstance(sentence, RowError)]:
                raise failed[0]
            kept = [sentence for sentence in sentences if isinstance(sentence, ReadSentence)]
            return ReadAnswer(row.exchange.response, _with_invented(kept, row), row.unchecked)

        return map_rows(answer, rows)

    def following(self, exchange: Exchange) -> "SentenceReader":
        """A reader for responses to the context of ``exchange`` alone, which it reads now."""
        exchange.require_within_limits()
        return replace(self, kept=_Kept(self._context(exchange)))

    @without_autocast()
    def prepare(self, exchange: Exchange) -> _Row:
        """The pairs to read for ``exchange``, or an ``InputError`` if it can have no verdict."""
        exchange.require_within_limits()
        if self.max_length is not None and not exchange.focus:
            texts = [*exchange.passages, exchange.response]
            count = sum(map(len, self.lexicon.tokenizer.encode_batch_fast(texts)))
            if count > self.max_length:
                raise InputError(f"the row has {count} tokens, past max_length={self.max_length}")
        claims = Claims(exchange.response, exchange.passages)
        calls = _calls(exchange)
        context = self.kept.context if self.kept else self._context(exchange)
        if not any(claims.text.strip(" .") in passage for passage in exchange.passages):
            require_english(claims.text, "response", self.lexicon)  # unless it quotes a name
        first, last = exchange.focus or (0, len(exchange.response))

        def is_wanted(*sentence: int) -> bool:
            start, end = claims.in_response(*sentence)
            return first < end <= last and not any(c.start <= start < c.end for c in calls)

        if not (pairs := context.pairs(claims.text, is_wanted)):
            raise NothingToCheckError("the response has no words to check")
        unchecked = sorted([*claims.unchecked, *calls], key=lambda part: part.start)
        return _Row(exchange, exchange.sources, claims, pairs, unchecked)

    def _context(self, exchange: Exchange) -> Context:
        context = Context(exchange, self.lexicon)
        said = [statement.shown for statement in context.statements if statement.shown != "User:"]
        only_asks = all(text.endswith(("?", "\uff1f")) for text in said)
        # An agent that reports a refund before it has called any tool must not go unchecked.
        if only_asks and not exchange.is_turn:
            raise NothingToCheckError(
                "there is nothing to check the response against; give a context"
            )
        sample = context.statements[:: len(context.statements) // 200 + 1]
        require_english(" ".join(s.shown for s in sample), "context", self.lexicon)
        return context

    def _states(self, pairs: Sequence[Pair]) -> list[States]:
        if self.kept is None:
            return self.network(pairs)
        known = self.kept.states
        keys = [(*pair.ids, *pair.cues, *pair.owners) for pair in pairs]
        if new := {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in known}:
            known.update(zip(new, self.network(list(new.values())), strict=True))
        return [known[key] for key in keys]

    def _read(self, owned: Sequence[tuple[_Row, Pair]], batch: list[int]) -> list[ReadSentence]:
        states = self._states([owned[index][1] for index in batch])
        sentences = []
        for index, own in zip(batch, states, strict=True):
            row, pair = owned[index]
            _, wrong, deciding = self.outputs(own)
            if not own.sentence.isfinite().all():
                raise InputError("the model's states overflowed; set dtype to float32")
            evidence = None
            if pair.candidates:
                best = pair.candidates[int(deciding[:-1].argmax())]
                place = best.passage, best.start, best.end
                evidence = Evidence.quoting(row.exchange, row.sources, *place)
            sentences.append(
                ReadSentence(
                    *row.claims.in_response(pair.start, pair.end),
                    own.sentence,
                    [row.claims.in_response(*token) for token in pair.offsets],
                    wrong.sigmoid(),
                    evidence=evidence,
                    has_evidence=bool(deciding.softmax(0)[-1] < 0.5),
                )
            )
        return sentences


def _calls(exchange: Exchange) -> list[Unchecked]:
    """The tool calls in the response. Without tools, only JSON with arguments is surely one."""
    response = exchange.response
    calls = [
        call
        for call in find_calls(response, exchange.tools)
        if exchange.tools or '"arguments"' in response[call.start : call.stop]
    ]
    if calls and not has_prose(response, calls):
        raise NothingToCheckError("the response is only a tool call, which states nothing to check")
    return [Unchecked(c.start, c.stop, response[c.start : c.stop], "tool call") for c in calls]


def _with_invented(sentences: list[ReadSentence], row: _Row) -> list[ReadSentence]:
    """``sentences`` with the web addresses that are nowhere in the context or the question."""
    exchange = row.exchange
    if not _URL.search(exchange.response):
        return sentences
    known = "\n".join([*exchange.passages, exchange.question]).lower().replace("\\/", "/")

    def invented(sentence: ReadSentence) -> list[Range]:
        found = _URL.finditer(exchange.response, sentence.start, sentence.end)
        return [url.span() for url in found if url[1].lower().partition("#")[0] not in known]

    return [replace(sentence, invented=invented(sentence)) for sentence in sentences]
