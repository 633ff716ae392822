"""Reading responses beside their contexts, however long either is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate

import torch
from torch import Tensor

from spectral_trust.errors import InputError, NothingToCheckError, RowError, map_rows
from spectral_trust.exchange import Exchange
from spectral_trust.heads.verdict import Evidence
from spectral_trust.jobs.overlap import StagedReader
from spectral_trust.models import Model, Tokenizer
from spectral_trust.models.tokens import require_unicode
from spectral_trust.precision import without_autocast
from spectral_trust.text.claims import Claims
from spectral_trust.text.sentences import composed
from spectral_trust.text.statements import Statement, read_statements
from spectral_trust.transfers import to_host
from spectral_trust.words.attention import AnswerAttention, AttentionReader
from spectral_trust.words.cues import content_stems
from spectral_trust.words.layout import AnswerTokens, Excerpt, Layout, ReaderInput
from spectral_trust.words.responses import ReadResponse
from spectral_trust.words.token_features import Votes, model_features, token_features

# The share of the window that the best statements of a long context may fill: 1,500 tokens.
_DIGEST_SHARE = 0.65
_CANDIDATES = 32  # statements kept for each sentence while the parts go by


@dataclass
class _Piece:
    """A response or a piece of one, and what is known of it so far."""

    answer: AnswerTokens
    excerpt: Excerpt
    result: tuple[dict[str, Tensor], list[Statement]] | RowError | None = None


@dataclass(frozen=True)
class _Response:
    """An exchange, what its response claims, and the pieces in which that is read."""

    exchange: Exchange
    claims: Claims
    pieces: list[_Piece]


class ResponseReader(StagedReader[_Response, ReadResponse]):
    """Turns exchanges into each token's features, with one loaded causal model.

    It reads rows of any length in parts, unless it is given a ``max_length`` in tokens.
    """

    def __init__(
        self, model: Model, tokenizer: Tokenizer, batch_size: int = 8, max_length: int | None = None
    ) -> None:
        self._layout, self._max_length = Layout(model, tokenizer), max_length
        self._attention_reader = AttentionReader(model, tokenizer, batch_size)
        # Rows that share their context come one after another.
        self._excerpt = lru_cache(2)(self._whole)

    @without_autocast()
    def read(self, rows: list[_Response]) -> list[ReadResponse | RowError]:
        """Each response as it was read, or why it cannot be. A shared context is read once."""
        pieces = [piece for row in rows for piece in row.pieces]
        for excerpt in {id(piece.excerpt): piece.excerpt for piece in pieces}.values():
            if len(excerpt.ids) > self._layout.context_tokens:
                self._condense(excerpt, [piece for piece in pieces if piece.excerpt is excerpt])
        pieces = [piece for piece in pieces if not piece.result]
        inputs = [self._layout.sequence(piece.excerpt, piece.answer) for piece in pieces]
        for piece, found in self._read(
            pieces, inputs, lambda p, x: model_features(p.excerpt, p.answer, x)
        ):
            piece.result = token_features(piece.excerpt, piece.answer, found)
        return map_rows(_joined, rows)

    def prepare(self, exchange: Exchange) -> _Response:
        """Tokenize ``exchange``."""
        exchange.require_within_limits()
        require_unicode(exchange.question)  # it is tokenized later, where no row can be set aside
        excerpt = self._excerpt(passages := tuple(exchange.passages))
        claims = Claims(exchange.response, passages)
        answers = self._layout.answers(composed(exchange.question), claims.text)
        if self._max_length is not None:
            count = len(self._layout.sequence(excerpt, answers[0]).ids)
            count += sum(len(answer.ids) for answer in answers[1:])
            if count > self._max_length:
                raise InputError(f"the row has {count} tokens, past max_length={self._max_length}")
        return _Response(exchange, claims, [_Piece(answer, excerpt) for answer in answers])

    def _read(
        self,
        pieces: Sequence[_Piece],
        inputs: Sequence[ReaderInput],
        reduce: Callable[[_Piece, AnswerAttention], dict[str, Tensor]],
    ) -> list[tuple[_Piece, dict[str, Tensor]]]:
        """The pieces that can be read, with what ``reduce`` keeps of each, now on the CPU."""
        kept = []
        for index, attention in self._attention_reader(inputs):
            if isinstance(attention, RowError):
                pieces[index].result = attention
            else:
                kept.append((pieces[index], reduce(pieces[index], attention)))
        copies = iter(to_host([tensor for _, own in kept for tensor in own.values()]))
        return [(piece, {name: next(copies) for name in own}) for piece, own in kept]

    def _whole(self, passages: Sequence[str]) -> Excerpt:
        statements = read_statements(passages)
        own = [statement for statement in statements if statement.is_quotable]
        is_bare_question = len(passages) == 1 and all(statement.asks for statement in own)
        if not own or is_bare_question:
            raise NothingToCheckError(
                "there is nothing to check the response against; give a context"
            )
        return self._layout.excerpt(passages, statements)

    def _condense(self, whole: Excerpt, pieces: Sequence[_Piece]) -> None:
        """Read all of a long context in parts, and give each piece what its sentences relied on.

        The piece is then judged against those statements together, so a sentence may draw on
        several parts.
        """
        found = {id(piece): _Candidates(piece.answer) for piece in pieces}
        for first, part in whole.parts(self._layout.context_tokens):
            inputs = [self._layout.sequence(part, piece.answer) for piece in pieces]
            for piece, read in self._read(pieces, inputs, partial(_votes, part)):
                found[id(piece)].add(first, part, read["votes"])
        sizes = whole.owners.bincount(minlength=len(whole.statements)).tolist()
        room = self._layout.context_tokens
        for piece, candidates in zip(pieces, found.values(), strict=True):
            chosen = candidates.best(sizes, int(room * _DIGEST_SHARE))
            statements = [whole.statements[index] for index in chosen]
            if not piece.result:
                digest = self._layout.excerpt(whole.passages, statements)
                _, piece.excerpt = next(
                    digest.parts(room)
                )  # one statement may exceed a tiny window


class _Candidates:
    """For each sentence of an answer, the statements that have served it best so far."""

    def __init__(self, answer: AnswerTokens) -> None:
        self.answer = answer
        self.stems = [content_stems(answer.text[start:end]) for start, end in answer.sentences]
        self.scores = torch.zeros(len(self.stems), 0)
        self.indices = torch.zeros(len(self.stems), 0, dtype=torch.long)

    def add(self, first: int, part: Excerpt, votes: Tensor) -> None:
        """Score a part's statements by the votes for a token, plus the share of words held."""
        votes /= self.answer.owners.bincount(minlength=len(self.stems)).clamp_min(1)[:, None]
        held = [
            [len(own & s) / max(len(own), 1) for s in part.vocabulary.stems] for own in self.stems
        ]
        scores = torch.cat([self.scores, votes + torch.tensor(held)], 1)
        indices = torch.cat(
            [self.indices, torch.arange(votes.shape[1]).expand_as(votes) + first], 1
        )
        self.scores, kept = scores.topk(min(_CANDIDATES, scores.shape[1]))
        self.indices = indices.gather(1, kept)

    def best(self, sizes: Sequence[int], room: int) -> list[int]:
        """As many statements as ``room`` tokens hold, in the context's order.

        Every sentence gets its best, then the neighbours of that, then its second best, and so on.
        """
        chosen: set[int] = set()
        for rank in self.indices.T.tolist():
            for index in (best + step for step in (0, -1, 1) for best in rank):
                is_new = index not in chosen and 0 <= index < len(sizes)
                if is_new and (sizes[index] <= room or not chosen):
                    chosen.add(index)
                    room -= sizes[index]
        return sorted(chosen)


def _votes(part: Excerpt, piece: _Piece, attention: AnswerAttention) -> dict[str, Tensor]:
    return {"votes": Votes.of(attention).by_sentence(part, piece.answer)}


def _joined(row: _Response) -> ReadResponse:
    claims, pieces = row.claims, row.pieces
    if errors := [piece.result for piece in pieces if isinstance(piece.result, RowError)]:
        raise errors[0]
    read = [piece.result for piece in pieces if isinstance(piece.result, tuple)]
    answers = [piece.answer for piece in pieces]
    earlier = accumulate((len(answer.sentences) for answer in answers), initial=0)
    offsets = torch.cat([answer.offsets + answer.start for answer in answers])
    sentences = [(a.start + start, a.start + end) for a in answers for start, end in a.sentences]
    sources, relied_on = row.exchange.sources, [one for _, own in read for one in own]
    return ReadResponse(
        claims.response,
        {name: torch.cat([features[name] for features, _ in read]) for name in read[0][0]},
        torch.tensor([claims.in_response(*token) for token in offsets.tolist()]),
        torch.cat([a.owners + count for a, count in zip(answers, earlier, strict=False)]),
        [claims.in_response(*sentence) for sentence in sentences],
        [Evidence.quoting(row.exchange, sources, s.passage, s.start, s.end) for s in relied_on],
        claims.unchecked,
    )
