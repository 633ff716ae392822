"""Greedy generation that keeps its batch full: a new row takes the place of a finished one."""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer

from spectral_trust.models.anatomy import Anatomy, Model, Past, inference, input_device

# The most prompt tokens, padding included, that the generating rows may hold between them.
GENERATING_TOKENS = 16_384
# Free columns after the newest token. When they run out, the buffers are laid out anew.
_SPARE_COLUMNS = 64
# Generation settings of a checkpoint that only transformers' own loop applies.
_TOKEN_RULES = (
    "bad_words_ids",
    "begin_suppress_tokens",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "sequence_bias",
    "suppress_tokens",
)


@dataclass
class _Answer:
    """A row that is generating. ``last`` is the token that the model reads next."""

    index: int
    last: int
    ids: list[int] = field(default_factory=list)


def can_generate_continuously(model: Model) -> bool:
    """Whether a row's whole state is its keys and values, and does not depend on its batch.

    RoPE that rescales with length would depend on the longest row.
    """
    rope = str(getattr(model.config.get_text_config(), "rope_parameters", None))
    return (
        model.can_generate()
        and Anatomy.of(model).has_plain_cache
        and "position_ids" in inspect.signature(model.forward).parameters
        and not any(name in rope for name in ("longrope", "dynamic", "mrope"))
        and not any(getattr(model.generation_config, rule, None) for rule in _TOKEN_RULES)
    )


def generate_continuously(
    model: Model,
    prompts: Sequence[Sequence[int]],
    pasts: Iterator[tuple[int, Past]],
    budgets: Sequence[int],
    ends: Collection[int],
    batch_size: int,
) -> Iterator[tuple[int, list[int] | None]]:
    """Each prompt's index and greedy continuation, as soon as that is finished.

    Args:
        model: One for which ``can_generate_continuously`` holds.
        prompts: Token ids, at least two in each.
        pasts: Each prompt's index and the cache of all but its last token, in any order.
        budgets: The most new tokens for each prompt.
        ends: The tokens that end an answer. They are not part of it.
        batch_size: The most rows that generate at once.

    The continuation is ``None`` if the model gave NaN for that row.
    """
    upcoming = next(pasts, None)
    slots = _Slots()
    answers: list[_Answer] = []
    while upcoming or answers:
        while upcoming:
            index, past = upcoming
            longest = max(len(prompts[i]) for i in (index, *(a.index for a in answers)))
            rows = min(batch_size, len(prompts), max(GENERATING_TOKENS // longest, 1))
            if len(answers) >= rows:
                break
            slots.add(past, rows)
            answers.append(_Answer(index, prompts[index][-1]))
            upcoming = next(pasts, None)
        tokens = _step(model, slots, [answer.last for answer in answers])
        for row in reversed(range(len(answers))):
            answer, token = answers[row], tokens[row]
            if token >= 0 and token not in ends:
                answer.ids.append(token)
                answer.last = token
                if len(answer.ids) < budgets[answer.index]:
                    continue
            slots.remove(row)
            answers[row] = answers[-1]
            answers.pop()
            yield answer.index, answer.ids if token >= 0 else None


def _step(model: Model, slots: "_Slots", last: list[int]) -> list[int]:
    """The next token of each row, or -1 where its logits are NaN."""
    device = input_device(model)
    lengths = torch.tensor(slots.lengths, device=device)[:, None]
    with inference(model):
        logits = model(
            input_ids=torch.tensor(last, device=device)[:, None],
            attention_mask=(torch.arange(-slots.length, 1, device=device) >= -lengths).long(),
            position_ids=lengths,
            **cache_arguments(model, slots.extend, slots.length, len(slots.buffers) // 2),
        ).logits[:, -1]
    slots.advance()
    best, tokens = logits.max(-1)
    return list(tokens.masked_fill(best.isnan(), -1).tolist())


def cache_arguments(
    module: Model, extend: Callable[[int, Tensor], Tensor], length: int, layers: int | None = None
) -> dict[str, Any]:
    """The arguments that give one pass of ``module`` a cache of ``length`` tokens so far.

    ``extend`` takes a tensor's place in a ``Past`` and its new tokens, and returns all its tokens.
    Every layer keeps them all, and the model's own mask applies any sliding window.
    """
    # transformers has renamed this argument.
    name = "cache" if "cache" in inspect.signature(module.forward).parameters else "past_key_values"
    layers = layers or len(DynamicCache(config=module.config).layers)
    cache = Cache(layers=[_Layer(extend, index, length) for index in range(layers)])
    return {name: cache, "use_cache": True}


class _Layer(DynamicLayer):  # type: ignore[misc]
    """A layer of transformers' cache that hands new keys and values to ``extend``."""

    def __init__(self, extend: Callable[[int, Tensor], Tensor], index: int, length: int) -> None:
        super().__init__()
        self.extend, self.index, self.length, self.is_initialized = extend, index, length, True

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return self.extend(2 * self.index, keys), self.extend(2 * self.index + 1, values)

    def get_seq_length(self) -> int:
        return self.length


class _Slots:
    """The pasts of the rows that are generating, written in place.

    All rows end in the same column, as in a batch padded on the left. So the model's own masks
    are right, a step writes one column, and a new row takes a finished one's place.
    """

    def __init__(self) -> None:
        self.buffers: list[Tensor] = []  # each (rows, heads, columns, width)
        self.lengths: list[int] = []
        self.end = 0

    @property
    def length(self) -> int:
        """The tokens of the longest row."""
        return max(self.lengths, default=0)

    def add(self, past: Past, rows: int) -> None:
        """Append a row. If the buffers must grow, they make room for ``rows``."""
        row, tokens = len(self.lengths), past[0].shape[1]
        if not self.buffers or row == len(self.buffers[0]) or tokens > self.end:
            self.buffers = self.buffers or [part.new_zeros(0, *part.shape) for part in past]
            self._lay_out(max(rows, row + 1), max(tokens, self.length))
        for buffer, part in zip(self.buffers, past, strict=True):
            buffer[row, :, : self.end - tokens] = 0  # a mask would not hide an earlier row's NaN
            buffer[row, :, self.end - tokens : self.end] = part
        self.lengths.append(tokens)

    def remove(self, row: int) -> None:
        """Drop ``row``, and move the last row into its place."""
        last = len(self.lengths) - 1
        for buffer in self.buffers if row < last else ():
            buffer[row] = buffer[last]
        self.lengths[row] = self.lengths[last]
        self.lengths.pop()

    def extend(self, index: int, new: Tensor) -> Tensor:
        """Write this step's keys or values, and return them after those of the earlier tokens."""
        used = self.buffers[index][: len(new), :, self.end - self.length : self.end + 1]
        used[:, :, -1:] = new
        return used

    def advance(self) -> None:
        """Count the column that a step has written."""
        self.end += 1
        self.lengths = [length + 1 for length in self.lengths]
        if self.end == self.buffers[0].shape[2]:
            self._lay_out(len(self.lengths), self.length)

    def _lay_out(self, rows: int, end: int) -> None:
        kept, tokens = len(self.lengths), self.length
        for index, old in enumerate(self.buffers):  # one at a time, so memory never doubles
            new = old.new_zeros(rows, old.shape[1], end + _SPARE_COLUMNS, old.shape[3])
            new[:kept, :, end - tokens : end] = old[:kept, :, self.end - tokens : self.end]
            self.buffers[index] = new
        self.end = end
