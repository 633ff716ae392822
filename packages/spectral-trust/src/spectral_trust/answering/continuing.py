"""Greedy continuations of many prompts, by the fastest way that is right for the model."""

from collections.abc import Iterator, Sequence

import torch

from spectral_trust.attention import plan_batches
from spectral_trust.attention.prefill import prefill
from spectral_trust.errors import RowError, is_out_of_memory
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.models.anatomy import Model, context_limit
from spectral_trust.models.continuous import (
    GENERATING_TOKENS,
    can_generate_continuously,
    generate_continuously,
)
from spectral_trust.models.sampling import end_tokens, generate
from spectral_trust.models.tokens import Tokenizer


def token_budget(model: Model, prompt: Sequence[int], max_new_tokens: int) -> int:
    """The most tokens that may follow ``prompt`` within the model's context."""
    limit = context_limit(model)
    return max_new_tokens if limit is None else min(max_new_tokens, limit - len(prompt))


def continue_prompts(
    model: Model,
    tokenizer: Tokenizer,
    prompts: dict[int, list[int]],
    max_new_tokens: int,
    batcher: Batcher,
) -> Iterator[tuple[int, list[int] | RowError]]:
    """Each key of ``prompts``, in any order, with its greedy continuation or why there is none."""
    waiting = dict(prompts)
    budgets = {key: token_budget(model, ids, max_new_tokens) for key, ids in prompts.items()}
    if can_generate_continuously(model):
        keys = [key for key, ids in prompts.items() if len(ids) > 1]
        chosen = [prompts[key] for key in keys]
        given = chosen, prefill(model, chosen, batcher.size), [budgets[key] for key in keys]
        ends = end_tokens(model, tokenizer)
        try:
            for index, ids in generate_continuously(model, *given, ends, batcher.size):
                del waiting[keys[index]]
                yield keys[index], RowError("the model gave NaN") if ids is None else ids
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            # The fixed batches below can find the row that does not fit even alone.
            batcher.size = max(batcher.size // 2, 1)
        torch.cuda.empty_cache()

    def continued(batch: list[int]) -> list[list[int]]:
        # Near the end of the context, the longest prompt would cut the others' answers short.
        is_tight = any(budgets[key] < max_new_tokens for key in batch)
        parts = [[prompts[key]] for key in batch] if is_tight else [[prompts[k] for k in batch]]
        answers = (generate(model, tokenizer, p, max_new_tokens=max_new_tokens) for p in parts)
        return [ids for part in answers for ids in part]

    keys, lengths = list(waiting), [len(ids) for ids in waiting.values()]
    for planned in plan_batches(model, lengths, batcher.size, GENERATING_TOKENS):
        batch = [keys[position] for position in planned]
        yield from zip(batch, batcher.run(continued, batch), strict=True)
