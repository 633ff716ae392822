"""Greedy generation that keeps its batch full and computes each shared prefix once."""

import inspect
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from spectral_trust.models.anatomy import Anatomy, Model, inference, input_device
from spectral_trust.models.prefixes import common_length, group_by_prefix
from spectral_trust.models.slots import Continuation, Past, Slots, cache_arguments

# The most prompt tokens, padding included, that the generating rows may hold between them.
GENERATING_TOKENS = 16_384
# The most new tokens in one pass over prompts, and the share of them that may be padding.
_PROMPT_PASS_TOKENS = 1024
_MOST_PADDING = 0.2
_PADDING_ALWAYS_ALLOWED = 32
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

    That excludes recurrent layers, chunked attention, and RoPE that rescales with length.
    """
    config = model.config.get_text_config()
    rope = str(getattr(config, "rope_parameters", None))
    kinds = set(getattr(config, "layer_types", None) or ())
    return (
        model.can_generate()
        and Anatomy.of(model).pluggable
        and not getattr(model, "_is_stateful", False)
        and {"position_ids", "logits_to_keep"} <= inspect.signature(model.forward).parameters.keys()
        and kinds <= {"full_attention", "sliding_attention"}
        and {type(layer) for layer in _cache_layers(model)}
        <= {DynamicLayer, DynamicSlidingWindowLayer}
        and not any(name in rope for name in ("longrope", "dynamic", "mrope"))
        and not any(getattr(model.generation_config, rule, None) for rule in _TOKEN_RULES)
    )


def generate_continuously(
    model: Model,
    prompts: Sequence[Sequence[int]],
    budgets: Sequence[int],
    ends: Collection[int],
    batch_size: int,
) -> Iterator[tuple[int, list[int] | None]]:
    """Each prompt's index and greedy continuation, as soon as that is finished.

    Args:
        model: One for which ``can_generate_continuously`` holds.
        prompts: Token ids, at least two in each.
        budgets: The most new tokens for each prompt.
        ends: The tokens that end an answer. They are not part of it.
        batch_size: The most rows that generate at once.

    The continuation is ``None`` if the model gave NaN for that row.
    """
    layers = len(_cache_layers(model))
    waiting = _read_prompts(model, prompts, layers, batch_size)
    upcoming = next(waiting, None)
    slots = Slots()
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
            upcoming = next(waiting, None)
        tokens = _step(model, slots, [answer.last for answer in answers], layers)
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


def _cache_layers(model: Model) -> list[Any]:
    return list(DynamicCache(config=model.config).layers)


def _step(model: Model, slots: Slots, last: list[int], layers: int) -> list[int]:
    """The next token of each row, or -1 where its logits are NaN."""
    device = input_device(model)
    lengths = torch.tensor(slots.lengths, device=device)[:, None]
    with inference(model):
        logits = model(
            input_ids=torch.tensor(last, device=device)[:, None],
            attention_mask=(torch.arange(-slots.length, 1, device=device) >= -lengths).long(),
            position_ids=lengths,
            **cache_arguments(model, slots, layers),
        ).logits[:, -1]
    slots.advance()
    best, tokens = logits.max(-1)
    return list(tokens.masked_fill(best.isnan(), -1).tolist())


def _read_prompts(
    model: Model, prompts: Sequence[Sequence[int]], layers: int, batch_size: int
) -> Iterator[tuple[int, Past]]:
    """Each prompt's index and the past of all but its last token, computed when it is asked for."""
    groups = group_by_prefix(prompts)
    alone = [index for shared, members in groups if not shared for index in members]
    prefix: Sequence[int] = []
    past: Past = []
    for shared, members in [*(group for group in groups if group[0]), (0, alone)]:
        # Groups come in sorted order, so one often begins as the last did: with a system prompt.
        previous, prefix = prefix, prompts[members[0]][:shared] if shared else []
        known = common_length(previous, prefix)
        past = [part[:, :known] for part in past] if known else []
        past = _continue(model, past, [prefix[known:]], layers).past(0, shared - known)
        rests = {index: prompts[index][shared:-1] for index in members}
        most_rows = min(batch_size, GENERATING_TOKENS // max(shared, 1))
        for batch in _similar_lengths({i: len(rest) for i, rest in rests.items()}, most_rows):
            done = _continue(model, past, [rests[index] for index in batch], layers)
            for row, index in enumerate(batch):
                yield index, done.past(row, len(rests[index]))


def _similar_lengths(lengths: dict[int, int], most_rows: int) -> Iterator[list[int]]:
    """The keys of ``lengths`` in batches that need little padding, longest first."""
    batch: list[int] = []
    for index in sorted(lengths, key=lambda index: -lengths[index]):
        padded = (len(batch) + 1) * lengths[batch[0]] if batch else 0
        padding = padded - sum(lengths[i] for i in (*batch, index))
        is_wasteful = padding > max(_MOST_PADDING * padded, _PADDING_ALWAYS_ALLOWED)
        if batch and (len(batch) >= most_rows or padded > _PROMPT_PASS_TOKENS or is_wasteful):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def _continue(model: Model, past: Past, rests: list[Sequence[int]], layers: int) -> Continuation:
    """Read ``rests`` after ``past``. Padding on the right needs no mask in a causal model."""
    continuation, longest = Continuation(past), max(map(len, rests))
    if longest:
        device, start = input_device(model), continuation.length
        ids = [[*rest, *[0] * (longest - len(rest))] for rest in rests]
        positions = torch.arange(start, start + longest, device=device)
        with inference(model):
            model(
                input_ids=torch.tensor(ids, device=device),
                position_ids=positions.expand(len(ids), -1),
                logits_to_keep=1,
                **cache_arguments(model, continuation, layers),
            )
    return continuation
