"""Verdicts on responses while the model writes them, from the attention of that same pass."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, Self

from spectral_trust.attention.decoding import DecodingLog
from spectral_trust.errors import InputError, NonFiniteAttentionError, RowError, map_batch, map_rows
from spectral_trust.exchange import Exchange
from spectral_trust.features.extraction import Extractor
from spectral_trust.features.reduction import Extracted
from spectral_trust.heads.verdict import Verdict
from spectral_trust.models import encode_prompt
from spectral_trust.models.tokens import response_text
from spectral_trust.tables.forms import read_exchange


class LiveScores:
    """Listens to one ``model.generate`` call of this thread. ``Scorer.generating`` makes it."""

    def __init__(
        self, extractor: Extractor, judge: Callable[[Exchange, Extracted], Verdict], prompts: Any
    ) -> None:
        self._extractor, self._judge = extractor, judge
        self._prompts = [_as_exchange(prompt) for prompt in _as_batch(prompts)]
        needs, model, tokenizer = extractor.needs, extractor.model, extractor.tokenizer
        self._log = DecodingLog(model, "column_sums" in needs, "hidden" in needs)
        self._ends: set[int | None] = set()
        for source in (tokenizer, getattr(model, "generation_config", None) or tokenizer):
            ends = source.eos_token_id
            self._ends |= {*(ends if isinstance(ends, list) else [ends]), source.pad_token_id}
        self._listening = ExitStack()

    def __enter__(self) -> Self:
        self._listening.enter_context(self._log.observing())
        return self

    def __exit__(self, *_: object) -> None:
        self._listening.close()

    def running(self) -> list[float | None]:
        """For each sequence, the probability that its response so far is hallucinated.

        Call it from a streamer or a stopping rule. It covers the tokens that the model has read,
        which is all but the newest, and is ``None`` while there are none.
        """
        if not self._log.is_usable:
            raise InputError("a running score needs generate to add one token at a time to a cache")
        sequences = self._log.sequences()
        prompts = self._each(len(sequences) or len(self._prompts))
        scores: list[float | None] = [None] * len(prompts)
        for index, ids in enumerate(sequences):
            exchange = self._answered(prompts[index], ids[self._log.width :])
            if exchange.response.strip() and (extracted := self._replay(index, exchange, ids)):
                scores[index] = self._judge(exchange, extracted).probability
        return scores

    def verdicts(self, output: Any) -> list[Verdict | RowError]:
        """For each sequence of ``output``, its verdict or the error that says why it has none.

        ``output`` is what ``generate`` returned. A response ends before its first end or padding
        token. One that the notes do not cover, as after beam search, takes a second pass.
        """
        output = getattr(output, "sequences", output)
        if getattr(output, "ndim", 0) != 2:
            raise InputError(f"expected what generate returned, not {type(output).__name__}")
        log, sequences, read = self._log, output.tolist(), self._log.sequences()
        if log.is_usable and not read:
            raise InputError("no generation was seen; call generate in the block, in its thread")
        if log.is_usable and [ids[: len(read[0])] for ids in sequences] != read:
            log.is_usable = False
        exchanges = [
            self._answered(prompt, ids[self._start(prompt, ids) :])
            for prompt, ids in zip(self._each(len(sequences)), sequences, strict=True)
        ]
        longest = max(len(exchange.response_ids or ()) for exchange in exchanges)
        if log.is_usable and log.width + longest > len(read[0]):
            log.read_last(output[:, -1])
        found: dict[int, Extracted | RowError] = {}
        for index, ids in enumerate(log.sequences() if log.is_usable else []):
            try:
                if extracted := self._replay(index, exchanges[index], ids):
                    found[index] = extracted
            except (InputError, NonFiniteAttentionError) as error:
                found[index] = RowError(str(error))
        others = [index for index in range(len(exchanges)) if index not in found]
        prepared = map_rows(self._extractor.prepare, [exchanges[i] for i in others])
        again = map_batch(partial(self._extractor.read, by_token=True), prepared)
        found.update(zip(others, again, strict=True))
        return [
            result if isinstance(result, RowError) else self._judge(exchanges[index], result)
            for index, result in sorted(found.items())
        ]

    def _each(self, count: int) -> list[Exchange]:
        """The prompt of each of ``count`` sequences: ``generate`` may make several of one."""
        if count % len(self._prompts):
            raise InputError(f"{len(self._prompts)} prompts were given for {count} sequences")
        return [prompt for prompt in self._prompts for _ in range(count // len(self._prompts))]

    def _start(self, prompt: Exchange, ids: list[int]) -> int:
        """Where the response begins in a sequence that ``generate`` returned."""
        if self._log.is_usable:
            return self._log.width
        tokenizer = self._extractor.tokenizer
        shown = encode_prompt(tokenizer, prompt.prompt, tools=prompt.tools, raw=prompt.raw_prompt)
        return _require(_find(ids, shown)).stop

    def _answered(self, prompt: Exchange, generated: list[int]) -> Exchange:
        ids = list(takewhile(lambda token: token not in self._ends, generated))
        text = response_text(self._extractor.tokenizer, ids)
        return replace(prompt, response=text, response_ids=ids)

    def _replay(self, index: int, exchange: Exchange, read: list[int]) -> Extracted | None:
        """The features of a sequence from the notes; ``None`` if they lack one of its tokens."""
        encoded, log = self._extractor.encode(exchange), self._log
        wanted = _find(read[log.width :], encoded.ids[encoded.rows[0] :])
        if wanted is None:
            return None
        # The caller's prompt counts, even if it differs from ours, as by a template's date.
        ids, question = read[log.padding[index] : log.width + wanted.stop], encoded.question
        prompt = ids[: -wanted.stop]
        if question and prompt[: question.stop] != encoded.ids[: question.stop]:
            question = _require(_find(prompt, encoded.ids[question.start : question.stop]))
        rows = range(len(ids) - len(wanted), len(ids))
        encoded = replace(encoded, ids=ids, rows=rows, question=question)
        reduction = self._extractor.reduction([self._extractor.with_words(encoded)], by_token=True)
        return reduction.finish(log.replay(index, wanted, reduction.add))[0]


def _as_batch(prompts: Any) -> Sequence[Any]:
    """A list of prompts, from that or from one: a text, a chat, or a row."""
    if isinstance(prompts, str | Mapping | Exchange):
        return [prompts]
    if not isinstance(prompts, Sequence) or not prompts:
        raise InputError("expected the prompts of the batch: texts, chats or rows")
    return [prompts] if isinstance(prompts[0], Mapping) and "role" in prompts[0] else prompts


def _as_exchange(prompt: Any) -> Exchange:
    if isinstance(prompt, Exchange):
        return prompt
    cells = prompt if isinstance(prompt, Mapping) else {"prompt": prompt}
    return read_exchange(cells, responses=False)


def _find(ids: Sequence[int], part: Sequence[int]) -> range | None:
    """The first positions in ``ids`` that hold ``part``."""
    part, size = list(part), len(part)
    starts = (i for i, token in enumerate(ids) if token == part[0] and ids[i : i + size] == part)
    return next((range(start, start + size) for start in starts), None)


def _require(found: range | None) -> range:
    if found is None:
        raise InputError("the model was given another prompt; list the batch's prompts in order")
    return found
