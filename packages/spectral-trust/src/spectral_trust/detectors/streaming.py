"""Checking a response while it arrives, a sentence at a time."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from spectral_trust.entailment.outline import split_sentences
from spectral_trust.errors import InputError, NothingToCheckError, RowError
from spectral_trust.exchange import Exchange
from spectral_trust.heads.verdict import Sentence, Unsupported, Verdict
from spectral_trust.text.claims import Claims
from spectral_trust.text.reasoning import reasoning_ranges

# A sentence can have ended only if one of these is among the last few characters.
_MAY_END, _LOOK_BACK = re.compile(r"[.!?\n\u3002\uff01\uff1f\u3011\])}>`]"), 8
# What may become a citation, such as "[doc:12, p. 3", holds no sentence's end until it closes.
_OPEN_MARKER = re.compile(r"[\[(\u3010][^\])\u3011\n]{0,200}\Z")
_BRACE = re.compile(r'\{(?=\s*(?:"|\Z))|\}')


@dataclass(frozen=True, kw_only=True)
class StreamedSentence(Sentence):
    """A sentence that has ended, with its ``text`` and the marks in it."""

    text: str
    flagged: bool
    unsupported: Sequence[Unsupported]

    def to_dict(self) -> dict[str, Any]:
        """The same as JSON values."""
        return asdict(self)


class Stream:
    """A response that is still arriving. ``Scorer.stream`` and ``check_stream`` make one.

    Iterate over it for each sentence as it ends. Where the pieces cannot be iterated over, as in
    asynchronous code, call ``feed`` with each and then ``finish``.
    """

    def __init__(
        self,
        exchange: Exchange,
        judge: Callable[[Exchange], Verdict | RowError],
        pieces: Iterable[str | None] = (),
    ) -> None:
        self._exchange, self._judge, self._pieces = exchange, judge, iter(pieces)
        self.text = ""  # all that has arrived
        self._done = 0  # every sentence that ends up to here has been given out
        self._verdict: Verdict | None = None

    def __iter__(self) -> Iterator[StreamedSentence]:
        for piece in self._pieces:
            yield from self.feed(piece)
        yield from self.finish()

    @property
    def verdict(self) -> Verdict:
        """The verdict on the whole response, as ``check`` gives it."""
        if self._verdict is None:
            raise InputError("the stream has not ended; iterate to its end, or call finish()")
        return self._verdict

    def feed(self, piece: str | None) -> list[StreamedSentence]:
        """Add ``piece``, and get the sentences that have now ended. ``None`` adds nothing."""
        if self._verdict is not None:
            raise InputError("the stream has ended; begin another")
        if not isinstance(piece, str | None):
            raise InputError(f"a piece is a {type(piece).__name__}; expected its text")
        if not piece:
            return []
        self.text += piece
        so_far = replace(self._exchange, response=self.text)
        so_far.require_within_limits()
        if not _MAY_END.search(self.text[-len(piece) - _LOOK_BACK :]):
            return []
        if (ended := _ended(self.text, so_far.passages)) <= self._done:
            return []
        verdict = self._judge(replace(so_far, focus=(self._done, ended)))
        # A beginning may be refused where the whole is not, so only ``finish`` raises.
        return [] if isinstance(verdict, RowError) else self._new_sentences(verdict, ended)

    def finish(self) -> list[StreamedSentence]:
        """End the response, and get its last sentences. It raises what ``check`` would."""
        if self._verdict is None:
            verdict = self._judge(replace(self._exchange, response=self.text))
            if isinstance(verdict, RowError):
                raise verdict
            self._verdict = verdict
        return self._new_sentences(self._verdict, len(self.text))

    def _new_sentences(self, verdict: Verdict, ended: int) -> list[StreamedSentence]:
        new = [sentence for sentence in verdict.sentences if sentence.end > self._done]
        self._done = ended
        return [_streamed(sentence, verdict) for sentence in new]


def _streamed(sentence: Sentence, verdict: Verdict) -> StreamedSentence:
    marks = [mark for mark in verdict.unsupported if sentence.start <= mark.start < sentence.end]
    text = verdict.response[sentence.start : sentence.end]
    return StreamedSentence(**vars(sentence), text=text, flagged=bool(marks), unsupported=marks)


def _ended(response: str, passages: Sequence[str] = ()) -> int:
    """Where the last sentence ends that nothing can be added to.

    A full stop ends one only once the next has begun, since "$4." may go on as "$4.99".

    >>> _ended("Yes. It costs $4."), _ended("Yes. It costs $4.\\n")
    (4, 17)
    """
    try:
        claims = Claims(response[: _unfinished(response)], passages)
    except NothingToCheckError:
        return 0
    # A line break ends a sentence, unless a word in lower case would be read as its next line.
    sentences = split_sentences(claims.text + "a" * claims.text.endswith("\n"))
    return claims.in_response(*sentences[-2])[1] if len(sentences) > 1 else 0


def _unfinished(response: str) -> int:
    """Where reasoning, a block of code, a tool call or a citation begins that is still open."""
    starts = [len(response)]
    closed = reasoning_ranges(response)
    if closed and closed[-1][1] == len(response):
        starts.append(closed[-1][0])
    since = closed[-1][1] if closed else 0
    if response.count("```", since) % 2:
        starts.append(response.rfind("```"))
    braces: list[int] = []
    for brace in _BRACE.finditer(response, since):
        braces = [*braces, brace.start()] if brace[0] == "{" else braces[:-1]
    if marker := _OPEN_MARKER.search(response, max(len(response) - 201, 0)):
        starts.append(marker.start())
    return min(starts + braces[:1])
