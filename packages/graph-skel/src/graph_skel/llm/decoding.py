"""Constrained greedy decoding: the reply's braces, keys and quotes are given, not generated."""

from __future__ import annotations

import inspect
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from graph_skel.llm.asking import MAX_NAME_LENGTH
from graph_skel.llm.question import LanguageModelError, Question, as_json

MAX_NAME_TOKENS = 10
# Tokens fed at once, which bounds the memory that attention takes on a long prompt.
MAX_CHUNK = 512

_CLOSER = re.compile(r'["\n]')
_NOT_IN_A_NAME = re.compile(r"[<>\\{}\ufffd]")


@dataclass
class _Reply:
    """One row of a batch: tokens waiting to be fed, keys left to fill, and the name under way."""

    waiting: deque[int]
    keys: deque[str]
    name: list[int] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)


class NameDecoder:
    """Lets a causal model choose the words of each name, and nothing else."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._model = model
        self._tokenizer = tokenizer
        # Transformers is renaming this argument and output.
        renamed = "cache" in inspect.signature(model.forward).parameters
        self._cache_name = "cache" if renamed else "past_key_values"
        size = min(len(tokenizer), model.get_output_embeddings().weight.shape[0])
        texts = tokenizer.batch_decode([[token] for token in range(size)])
        control = {*tokenizer.all_special_ids, *tokenizer.added_tokens_decoder}
        heads = [_CLOSER.split(text, maxsplit=1)[0] for text in texts]
        self._closes = [head != text for head, text in zip(heads, texts, strict=True)]
        allowed = [
            token not in control and head.isprintable() and not _NOT_IN_A_NAME.search(head)
            for token, head in enumerate(heads)
        ]
        opens = [ok and bool(head.strip()) for ok, head in zip(allowed, heads, strict=True)]
        # Row 0 masks a name's first token, which must show something; row 1 masks the rest.
        self._forbidden = ~torch.tensor([opens, allowed], device=model.device)

    @torch.inference_mode()
    def answer(self, questions: Sequence[Question]) -> list[dict[str, str]]:
        """A name under each key of each question, decoded as one batch."""
        prompts = [self._prompt(question) for question in questions]
        width = max(map(len, prompts))
        padding = [width - len(prompt) for prompt in prompts]
        replies = [
            _Reply(deque([0] * pad + prompt), deque(question.keys))
            for pad, prompt, question in zip(padding, prompts, questions, strict=True)
        ]
        starts = torch.tensor(padding, device=self._model.device)[:, None]
        fed, cache = 0, None
        while active := [reply for reply in replies if reply.keys]:
            # Every row takes the same number of tokens, so no row's cache has a hole in it.
            step = min(MAX_CHUNK, *(len(reply.waiting) for reply in active))
            chunk = [[r.waiting.popleft() if r.keys else 0 for _ in range(step)] for r in replies]
            fed += step
            positions = torch.arange(fed, device=starts.device) - starts
            output = self._model(
                input_ids=torch.tensor(chunk, device=starts.device),
                attention_mask=(positions >= 0).long(),
                position_ids=positions[:, -step:].clamp(min=0),
                use_cache=True,
                logits_to_keep=1,
                **{self._cache_name: cache},
            )
            cache = output[self._cache_name]
            forbidden = self._forbidden[[int(bool(reply.name)) for reply in replies]]
            logits = output.logits[:, -1, : forbidden.shape[1]].masked_fill(forbidden, -torch.inf)
            for reply, token in zip(replies, logits.argmax(-1).tolist(), strict=True):
                if reply.keys and not reply.waiting:
                    self._extend(reply, token)
        return [reply.names for reply in replies]

    def _prompt(self, question: Question) -> list[int]:
        chat = self._tokenizer.apply_chat_template(
            question.messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        tokens = self._encode(f'{chat}{{{as_json(question.keys[0])}: "')
        rest = "".join(map(_lead_in, question.keys[1:]))
        needed = len(tokens) + len(self._encode(rest)) + MAX_NAME_TOKENS * len(question.keys)
        limit = getattr(self._model.config.get_text_config(), "max_position_embeddings", needed)
        if needed > limit:
            raise LanguageModelError(
                f"the question needs {needed} tokens and {self._model.name_or_path} reads {limit}; "
                "lower `size` or choose another local model"
            )
        return tokens

    def _extend(self, reply: _Reply, token: int) -> None:
        reply.name.append(token)
        if not self._closes[token] and len(reply.name) < MAX_NAME_TOKENS:
            reply.waiting.append(token)
            return
        name = _CLOSER.split(self._tokenizer.decode(reply.name))[0]
        reply.names[reply.keys.popleft()] = name.strip()[:MAX_NAME_LENGTH]
        reply.name.clear()
        if reply.keys:
            tail = _CLOSER.split(self._tokenizer.decode([token]))[0]
            reply.waiting.extend(self._encode(tail + _lead_in(reply.keys[0])))

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))


def _lead_in(key: str) -> str:
    return f'", {as_json(key)}: "'
