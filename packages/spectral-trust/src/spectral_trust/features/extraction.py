"""One forward pass over a batch of exchanges, and every wanted family from it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from spectral_trust.answering.labelling import find_calls
from spectral_trust.capture import (
    Example,
    Model,
    Tokenizer,
    capture,
    check_length,
    encode_exchange,
    plan_batches,
)
from spectral_trust.errors import InputError
from spectral_trust.families.catalogue import as_families
from spectral_trust.families.family import Family
from spectral_trust.features.questions import WordReader
from spectral_trust.features.reduction import Extracted as Extracted
from spectral_trust.features.reduction import Reduction
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.tables.rows import Row

# An answer's spectra cost its length cubed in every head.
MAX_ANSWER_TOKENS = 4096


class Extractor:
    """Computes ``families`` with a loaded model, and remembers what batch size fits."""

    def __init__(
        self,
        model: Model,
        tokenizer: Tokenizer,
        families: Iterable[str | Family],
        batcher: Batcher | None = None,
        max_length: int | None = None,
        by_token: bool = False,
    ) -> None:
        self.model, self.tokenizer, self.families = model, tokenizer, as_families(families)
        self.batcher, self.max_length, self.by_token = batcher or Batcher(8), max_length, by_token
        self.needs = {need for family in self.families for need in family.needs}
        self.words = WordReader(tokenizer, True)

    def __call__(self, rows: Sequence[Row]) -> list[Extracted | str]:
        """The features of each row, or why it has none."""
        results: dict[int, Extracted | str] = {}
        examples = {}
        for position, row in enumerate(rows):
            try:
                examples[position] = self._encode(row)
            except InputError as error:
                results[position] = str(error)
        order, lengths = list(examples), [len(example.ids) for example in examples.values()]
        for planned in plan_batches(self.model, lengths, self.batcher.size):
            batch = [order[position] for position in planned]
            done = self.batcher.run(lambda part: self._extract([examples[i] for i in part]), batch)
            results.update(zip(batch, done, strict=True))
        return [results[position] for position in range(len(rows))]

    def _encode(self, row: Row) -> Example:
        if row.error:
            raise InputError(row.error)
        response: Any = row.response
        ids = row.response_ids
        # Stored ids count only while they still spell the response in this tokenizer.
        if ids and min(ids) >= 0 and max(ids) < len(self.tokenizer):
            response = ids if self._text(ids) == response else response
        example = encode_exchange(self.tokenizer, row.prompt, response, tools=row.tools)
        check_length(self.model, len(example.ids), self.max_length)
        if len(example.rows) > MAX_ANSWER_TOKENS:
            count = len(example.rows)
            raise InputError(f"the response has {count} tokens, past {MAX_ANSWER_TOKENS}")
        if example.rows[0] == 0:
            raise InputError("the prompt has no token of its own")
        return self._call_only(example) if row.tools else example

    def _text(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(ids, skip_special_tokens=True))

    def _call_only(self, example: Example) -> Example:
        """Narrow the answer to the JSON of its tool calls, if it has any."""
        start = example.rows[0]
        answer = example.ids[start:]
        if not (calls := find_calls(self._text(answer))):
            return example

        def characters(count: int) -> int:
            return len(self._text(answer[:count]))

        counts = range(len(answer) + 1)
        first = start + bisect_right(counts, calls[0].start, key=characters) - 1
        stop = start + bisect_left(counts, calls[-1].stop, key=characters)
        return Example(example.ids[:stop], range(first, stop))

    @torch.no_grad()
    def _extract(self, examples: list[Example]) -> list[Extracted]:
        words = [self.words(example, None) for example in examples]
        reduction = Reduction(self.model, self.families, words, self.by_token)
        final = capture(
            self.model,
            [Example(e.ids, range(e.rows[0] - 1, len(e.ids))) for e in examples],
            reduction.add,
            column_sums="column_sums" in self.needs,
            hidden="hidden" in self.needs,
        )
        return reduction.finish(examples, final)
