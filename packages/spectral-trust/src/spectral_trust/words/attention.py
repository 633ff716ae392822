"""One forward pass of the reader, reduced to where each head looks from each answer token."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from spectral_trust.attention import LayerCapture, capture
from spectral_trust.attention.sharing import SharedPrefixes
from spectral_trust.errors import NonFiniteAttentionError, RowError
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.models import Model, Tokenizer
from spectral_trust.models.anatomy import Anatomy
from spectral_trust.transfers import to_device
from spectral_trust.words.layout import ReaderInput

# What is kept of one head's attention from one token. SAME is its weight on that token's own
# occurrences in the context, and EXPECTED the weight that the token before puts on them.
CONTEXT, STRONGEST, FIRST_TOKEN, ANSWER, QUESTION, SAME, EXPECTED = range(7)
# The heads that copy from the context lie between these depths in both SmolLM2-135M and 360M.
_STOP_AT, _START_AT = 0.79, 0.3
_HIDDEN_LAYERS = 4


@dataclass(frozen=True)
class AnswerAttention:
    """How the reader read one answer of ``T`` tokens against a context of ``C``.

    The first two have a row for the token before the answer too.
    """

    weights: Tensor  # (T + 1, heads of all layers, 7)
    sources: Tensor  # (T + 1, heads of all layers): the context token with the most weight
    hidden: Tensor  # (T, layers, width), normalised
    context_hidden: Tensor  # (C, layers, width), normalised


class AttentionReader:
    """Reads answers with one model, and stops each pass at the last layer that is needed."""

    def __init__(self, model: Model, tokenizer: Tokenizer, batch_size: int) -> None:
        self.model, self.tokenizer, self._batcher = model, tokenizer, Batcher(batch_size)
        anatomy = Anatomy.of(model)
        depth = round(len(anatomy.blocks) * _STOP_AT)
        attending = [i for i in range(len(anatomy.blocks)) if anatomy.attention(i)]
        self.layers = [i for i in attending if int(depth * _START_AT) <= i < depth] or attending
        step = (len(self.layers) - 1) / (_HIDDEN_LAYERS - 1)
        self.hidden = {self.layers[math.ceil(round(i * step, 6))] for i in range(_HIDDEN_LAYERS)}
        self._spellings: dict[str, int] = {}
        self._classes: dict[int, int] = {}

    def __call__(
        self, examples: Sequence[ReaderInput]
    ) -> Iterator[tuple[int, AnswerAttention | RowError]]:
        """Each example's position and what was read of it, or why nothing was, in any order."""
        if not examples:
            return
        shared = SharedPrefixes(self.model, examples)
        for batch in shared.batches(self._batcher.size):
            results = self._batcher.run(partial(self._read, examples, shared), batch)
            yield from zip(batch, results, strict=True)

    def _read(
        self, examples: Sequence[ReaderInput], shared: SharedPrefixes, batch: list[int]
    ) -> list[AnswerAttention]:
        chosen = [examples[index] for index in batch]
        collected = [_Layers(example, self._same_tokens(example)) for example in chosen]

        def on_layer(layer: LayerCapture) -> None:
            for index, layers in enumerate(collected):
                layers.add_attention(layer.rows[index])
                if layer.all_hidden is not None:
                    layers.add_hidden(layer.all_hidden[index])

        capture(
            self.model,
            chosen,
            on_layer,
            prefixes=shared,
            layers=self.layers,
            all_hidden=self.hidden,
            reuse_rows=True,
        )
        read = [layers.finish() for layers in collected]
        sums = torch.stack([one.weights.sum() + one.hidden.sum() for one in read])
        if not sums.isfinite().all():
            raise NonFiniteAttentionError("the reader's attention is not finite; use float32")
        return read

    def _same_tokens(self, example: ReaderInput) -> Tensor:
        """Pairs of an answer token and a context token that differ at most in case and spaces."""
        for token in set(example.ids).difference(self._classes):
            spelling = self.tokenizer.decode([token]).strip().lower()
            self._classes[token] = self._spellings.setdefault(spelling, token)
        classes = torch.tensor([self._classes[token] for token in example.ids])
        return (classes[example.rows[1] :, None] == classes[example.context]).nonzero().T


class _Layers:
    """One example's layers so far."""

    def __init__(self, example: ReaderInput, same: Tensor) -> None:
        self.example, self.same = example, same
        self.weights: list[Tensor] = []
        self.sources: list[Tensor] = []
        self.hidden: list[Tensor] = []
        self.context_hidden: list[Tensor] = []

    def add_attention(self, padded: Tensor) -> None:
        self.same = to_device(self.same, padded.device)
        example, (tokens, matches) = self.example, self.same
        rows = padded[:, : len(example.rows), : len(example.ids)]
        context = rows[..., example.context]
        if context.is_cpu:  # NumPy's argmax is vectorised, and torch's is not
            sources = torch.from_numpy(context.numpy().argmax(-1))
        else:
            sources = context.argmax(-1)
        blank = rows.new_zeros(rows.shape[:2])
        weights = (
            context.sum(-1),
            context.gather(-1, sources[..., None])[..., 0],
            rows[..., 0],
            rows[..., example.rows[1] :].sum(-1),
            rows[..., example.question].sum(-1),
            blank.index_add(1, tokens + 1, context[:, tokens + 1, matches]),
            blank.index_add(1, tokens + 1, context[:, tokens, matches]),
        )
        self.weights.append(torch.stack(weights, -1).transpose(0, 1))
        self.sources.append(sources.T)

    def add_hidden(self, padded: Tensor) -> None:
        answer = slice(self.example.rows[1], len(self.example.ids))
        for kept, part in ((self.hidden, answer), (self.context_hidden, self.example.context)):
            kept.append(layer_norm(padded[part].float(), padded.shape[-1:]))

    def finish(self) -> AnswerAttention:
        device = self.weights[0].device  # a device map spreads the layers over several
        for layers in (self.weights, self.sources, self.hidden, self.context_hidden):
            layers[:] = [layer.to(device) for layer in layers]
        weights, hidden = torch.cat(self.weights, 1).float(), torch.stack(self.hidden, 1)
        return AnswerAttention(
            weights, torch.cat(self.sources, 1), hidden, torch.stack(self.context_hidden, 1)
        )
