"""One forward pass over a batch of exchanges, and every wanted family from it."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spectral_trust.answering.labelling import find_calls
from spectral_trust.capture import (
    Example,
    LayerCapture,
    Model,
    Tokenizer,
    capture,
    check_length,
    encode_exchange,
    plan_batches,
)
from spectral_trust.errors import InputError, NonFiniteAttentionError
from spectral_trust.families import baselines, grounding, lookback, sinks, spectral, topological
from spectral_trust.families.pooling import Pooled
from spectral_trust.families.reading import Reader, Reading
from spectral_trust.families.words import read_words
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.metrics.formulas import Array
from spectral_trust.tables.rows import Row

# An answer's spectra cost its length cubed in every head.
MAX_ANSWER_TOKENS = 4096
# Layers wait until this many numbers are held, so that short answers are solved in one call.
_MOST_HELD = 1 << 24

# A family is a function of one reading, or of all the batch's where it calls an eigensolver.
_OF_ONE: dict[str, Callable[[Reading], Tensor | Pooled]] = {
    "relevance": grounding.relevance,
    "copying": grounding.copying,
    "lap_eigvals": sinks.lap_eigvals,
    "sink": sinks.sink_scores,
    "lookback": lookback.lookback,
    "attention_score": lookback.attention_score,
    "topological": topological.divergence,
    "hidden_probe": baselines.mean_state,
}
_OF_BATCH: dict[str, Callable[[Sequence[Reading]], list[Array]]] = {
    "anchored": spectral.anchored,
    "spectral": spectral.per_head,
    "head_averaged": spectral.head_averaged,
    "hybrid_spectral": spectral.hybrid,
}
_ACROSS_LAYERS = {"spectral": spectral.with_layer_deltas, "hidden_probe": baselines.middle_and_last}
_NEED_COLUMN_SUMS = {"lap_eigvals", "sink"}
_NEED_HIDDEN = {"hidden_probe", "hybrid_spectral"}


@dataclass(frozen=True)
class Extracted:
    """One exchange's flat feature vectors by family, and the layers and heads they cover."""

    features: dict[str, Array]
    layers: list[int]
    heads: int
    answer_ids: Sequence[int]
    # If asked for: the values and shares, each (features, tokens), of families pooled over tokens.
    by_token: dict[str, tuple[Array, Array]]


@dataclass
class Extractor:
    """Computes ``families`` with a loaded model, and remembers what batch size fits."""

    model: Model
    tokenizer: Tokenizer
    families: Collection[str]
    batcher: Batcher = field(default_factory=lambda: Batcher(8))
    max_length: int | None = None
    by_token: bool = False
    _decoded: dict[int, str] = field(default_factory=dict)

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

    def _spellings(self, ids: Sequence[int]) -> list[str]:
        """Tokens as text; one that is only some bytes of a character is a word of its own."""
        for token in set(ids).difference(self._decoded):
            text = self.tokenizer.decode([token])
            self._decoded[token] = f"bytes{token}" if "\ufffd" in text else text
        return [self._decoded[token] for token in ids]

    @torch.no_grad()
    def _extract(self, examples: list[Example]) -> list[Extracted]:
        reader = Reader([read_words(self._spellings(e.ids), e.rows[0]) for e in examples])
        pieces: list[dict[str, list[Any]]] = [defaultdict(list) for _ in examples]
        heads: dict[int, int] = {}

        def on_layer(layer: LayerCapture) -> None:
            heads[layer.layer] = layer.rows.shape[1]
            reader.read(layer)
            if reader.held > _MOST_HELD:
                self._reduce(reader.take(), pieces)

        final = capture(
            self.model,
            [Example(e.ids, range(e.rows[0] - 1, len(e.ids))) for e in examples],
            on_layer,
            column_sums=not _NEED_COLUMN_SUMS.isdisjoint(self.families),
            hidden=not _NEED_HIDDEN.isdisjoint(self.families),
        )
        if reader.layers:
            self._reduce(reader.take(), pieces)
        whole: dict[str, list[Array]] = {}
        if "length" in self.families:
            whole["length"] = list(map(baselines.lengths, examples))
        if "log_probability" in self.families and final is not None:
            whole["log_probability"] = baselines.confidence(self.model, final, examples)
        results = []
        for index, (example, piece) in enumerate(zip(examples, pieces, strict=True)):
            features, by_token = _joined(piece)
            features |= {name: values[index].astype(np.float32) for name, values in whole.items()}
            self._require_finite(all(np.isfinite(values).all() for values in features.values()))
            ids = example.ids[example.rows[0] :]
            results.append(Extracted(features, list(heads), max(heads.values()), ids, by_token))
        return results

    def _reduce(self, readings: list[Reading], pieces: list[dict[str, list[Any]]]) -> None:
        """Append each family's values in these layers to ``pieces``."""
        parts = [part for r in readings for part in (r.prompt, r.hidden) if part is not None]
        self._require_finite(bool(torch.stack([part.sum() for part in parts]).isfinite().all()))
        for name in self.families:
            results: list[Any] = []
            if name in _OF_BATCH:
                results = _OF_BATCH[name](readings)
            elif name in _OF_ONE:
                results = list(map(_OF_ONE[name], readings))
            for piece, result in zip(pieces, results, strict=False):
                pool_now = isinstance(result, Pooled) and not self.by_token
                piece[name].append(result.total() if pool_now else result)

    def _require_finite(self, finite: bool) -> None:
        if not finite:
            advice = "; try float32 or bfloat16" if self.model.dtype == torch.float16 else ""
            raise NonFiniteAttentionError(f"the model gave NaN or infinity{advice}")


def _joined(piece: dict[str, list[Any]]) -> tuple[dict[str, Array], dict[str, tuple[Array, Array]]]:
    """Flat features, and their parts by token where those were kept, from runs of layers."""
    features, by_token = {}, {}
    for name, runs in piece.items():
        if isinstance(runs[0], Pooled):
            values = torch.cat([run.values for run in runs]).flatten(0, -2)
            shares = torch.cat([run.shares for run in runs]).flatten(0, -2)
            by_token[name] = values.numpy(force=True), shares.numpy(force=True)
            runs = [run.total() for run in runs]
        joined = np.concatenate([r.numpy(force=True) if torch.is_tensor(r) else r for r in runs])
        joined = _ACROSS_LAYERS[name](joined) if name in _ACROSS_LAYERS else joined
        features[name] = joined.astype(np.float32).ravel()
    return features, by_token
