"""One forward pass over a batch of exchanges, and every wanted family from it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from spectral_trust.attention import SharedPrefixes, capture
from spectral_trust.errors import InputError, RowError, is_out_of_memory
from spectral_trust.exchange import Exchange
from spectral_trust.families.catalogue import as_families
from spectral_trust.families.family import Family
from spectral_trust.families.words import Words
from spectral_trust.features.questions import WordReader, guess_question
from spectral_trust.features.reduction import Extracted, Reduction
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.jobs.overlap import StagedReader
from spectral_trust.models import (
    Example,
    Model,
    Tokenizer,
    check_length,
    load_model,
    load_tokenizer,
)
from spectral_trust.models.anatomy import Anatomy
from spectral_trust.models.encoding import Encoded, encode

# An answer's spectra cost its length cubed in every head.
MAX_ANSWER_TOKENS = 4096


class Extractor(StagedReader[tuple[Encoded, Words], Extracted]):
    """Computes feature families with a loaded model, and remembers what batch size fits.

    Args:
        model: A causal model.
        tokenizer: Its tokenizer.
        families: ``Family`` objects, or names of built-in ones for their newest definitions.
        batcher: Holds the batch size; 8 by default.
        max_length: Exchanges of more tokens are refused.
    """

    def __init__(
        self,
        model: Model,
        tokenizer: Tokenizer,
        families: Iterable[str | Family],
        batcher: Batcher | None = None,
        max_length: int | None = None,
    ) -> None:
        self.model, self.tokenizer, self.families = model, tokenizer, as_families(families)
        self._depth = len(Anatomy.of(model).blocks)  # refuses what is not a causal model
        self.batcher, self.max_length = batcher or Batcher(8), max_length
        self.needs = {need for family in self.families for need in family.needs}
        if {"question", "last_line"} <= self.needs:
            raise InputError("version 1 of relevance or copying cannot run beside a later family")
        self._words = WordReader(tokenizer, last_line="last_line" in self.needs)

    def prepare(self, exchange: Exchange) -> tuple[Encoded, Words]:
        """The tokens of ``exchange``, and their roles."""
        return self.with_words(self.encode(exchange))

    def encode(self, exchange: Exchange) -> Encoded:
        """The tokens of ``exchange``, or an ``InputError`` if it cannot have features."""
        example = encode(self.tokenizer, exchange)
        check_length(self.model, len(example.ids), self.max_length)
        if (count := len(example.rows)) > MAX_ANSWER_TOKENS:
            raise InputError(f"the response has {count} tokens, past {MAX_ANSWER_TOKENS}")
        if example.rows[0] == 0:
            raise InputError("the prompt has no token of its own")
        if example.question is None and "last_line" not in self.needs:
            return encode(self.tokenizer, replace(exchange, question=guess_question(exchange)))
        return example

    def with_words(self, example: Encoded) -> tuple[Encoded, Words]:
        """``example`` and the roles of its tokens."""
        return example, self._words(example, example.question)

    def reduction(self, prepared: Sequence[tuple[Encoded, Words]], by_token: bool) -> Reduction:
        """What turns the layers of this batch into features."""
        examples, words = zip(*prepared, strict=True)
        return Reduction(self.model, self.families, examples, words, by_token)

    def read(
        self, prepared: list[tuple[Encoded, Words]], by_token: bool = False
    ) -> list[Extracted | RowError]:
        """The features of each exchange, or why it has none.

        ``by_token`` also keeps each token's part in the families that are pooled over tokens.
        """
        # The row before an answer is wanted too: it chose the answer's first token.
        wanted = [Example(e.ids, range(e.rows[0] - 1, len(e.ids))) for e, _ in prepared]
        shared = SharedPrefixes(self.model, wanted)

        def compute(batch: list[int]) -> list[Extracted]:
            chosen = [prepared[i] for i in batch], [wanted[i] for i in batch], by_token
            try:
                return self._extract(*chosen, shared)
            except (MemoryError, RuntimeError) as error:
                # A row that is alone may yet fit, without the prefixes held for other rows.
                if not (len(batch) == 1 and is_out_of_memory(error) and shared.release()):
                    raise
            return self._extract(*chosen, shared)

        results: dict[int, Extracted | RowError] = {}
        for batch in shared.batches(self.batcher.size):
            if len(batch) <= self.batcher.size:  # a batch that is split must keep its tree's order
                batch.sort(key=lambda index: -len(wanted[index].rows))
            results.update(zip(batch, self.batcher.run(compute, batch), strict=True))
        return [results[index] for index in range(len(prepared))]

    @torch.no_grad()
    def _extract(
        self,
        prepared: list[tuple[Encoded, Words]],
        wanted: list[Example],
        by_token: bool,
        shared: SharedPrefixes,
    ) -> list[Extracted]:
        reduction = self.reduction(prepared, by_token)
        final = capture(
            self.model,
            wanted,
            reduction.add,
            column_sums="column_sums" in self.needs,
            hidden="hidden" in self.needs,
            layers=None if "logits" in self.needs else range(self._depth),  # spares the last MLP
            prefixes=shared,
            reuse_rows="rows" not in self.needs,
        )
        return reduction.finish(final)


def loaded_model(
    source: Any, tokenizer: Tokenizer, load: Callable[[Any], tuple[Model, Tokenizer]] = load_model
) -> tuple[Model, Tokenizer]:
    """The model that ``source`` is or names, and ``tokenizer`` or else the model's own."""
    if tokenizer is not None and not hasattr(tokenizer, "decode"):
        raise InputError(f"expected a loaded tokenizer, not {type(tokenizer).__name__}")
    model: Model = source
    if not isinstance(source, nn.Module):
        model, own = load(source)
        return model, own if tokenizer is None else tokenizer
    if tokenizer is None and not model.name_or_path:
        raise InputError("this model has no name to find its tokenizer by; pass tokenizer=")
    return model, load_tokenizer(model.name_or_path) if tokenizer is None else tokenizer
