"""Continuing prompts in one batch, greedily or by seeded sampling."""

from collections.abc import Sequence
from itertools import takewhile

import torch
from torch import Tensor

from spectral_trust.errors import InputError, ModelError
from spectral_trust.models.anatomy import Model, context_limit, inference, input_device
from spectral_trust.models.examples import check_length
from spectral_trust.models.tokens import Tokenizer


def generate(
    model: Model,
    tokenizer: Tokenizer,
    prompts: Sequence[Sequence[int]],
    *,
    max_new_tokens: int,
    min_new_tokens: int = 0,
    temperature: float = 0.0,
    seed: int | Sequence[int] = 0,
) -> list[list[int]]:
    """Each prompt's continuation, up to but without its end token, within the model's context.

    Temperature 0 is greedy. Otherwise tokens are drawn from the whole tempered distribution.
    With a seed for each prompt, a continuation does not depend on what else is in the batch.
    """
    if not model.can_generate():
        raise ModelError(f"{type(model).__name__} cannot generate; use AutoModelForCausalLM")
    longest = max(map(len, prompts))
    check_length(model, longest)
    if (limit := context_limit(model)) is not None:
        max_new_tokens = min(max_new_tokens, limit - longest)
        if max_new_tokens < max(min_new_tokens, 1):
            raise InputError(f"{longest} tokens leave no room to continue in a context of {limit}")
    ends = end_tokens(model, tokenizer)
    padding = min(ends, default=0)
    ids = [[padding] * (longest - len(prompt)) + list(prompt) for prompt in prompts]
    mask = [[0] * (longest - len(prompt)) + [1] * len(prompt) for prompt in prompts]
    seeds = range(seed, seed + len(prompts)) if isinstance(seed, int) else seed
    with inference(model):
        output = model.generate(
            input_ids=torch.tensor(ids, device=input_device(model)),
            attention_mask=torch.tensor(mask, device=input_device(model)),
            logits_processor=[_GumbelNoise(temperature, seeds)] if temperature else [],
            max_new_tokens=max_new_tokens,
            min_new_tokens=min_new_tokens,
            eos_token_id=sorted(ends) or None,
            pad_token_id=padding,
            # Spelled out, since a checkpoint's own generation settings would otherwise apply.
            do_sample=False,
            num_beams=1,
            num_return_sequences=1,
            repetition_penalty=1.0,
            no_repeat_ngram_size=0,
            return_dict_in_generate=False,
        )
    continuations = output[:, longest:].tolist()
    return [list(takewhile(lambda token: token not in ends, row)) for row in continuations]


def end_tokens(model: Model, tokenizer: Tokenizer) -> set[int]:
    """The ids that end an answer, by the tokenizer or by the model's generation settings."""
    stated = model.generation_config.eos_token_id
    return {tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])} - {None}


class _GumbelNoise:
    """Turns greedy decoding into sampling, leaving torch's global random state alone.

    The largest of logits / temperature + Gumbel noise is a draw from their softmax.
    """

    def __init__(self, temperature: float, seeds: Sequence[int]) -> None:
        self.temperature = temperature
        self.generators = [torch.Generator().manual_seed(seed % 2**64) for seed in seeds]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        size = scores.shape[-1]
        uniform = torch.stack(
            [torch.rand(size, generator=g, dtype=torch.float64) for g in self.generators]
        )
        gumbel = uniform.log_().neg_().log_().neg_()
        return scores + self.temperature * gumbel.to(scores)
