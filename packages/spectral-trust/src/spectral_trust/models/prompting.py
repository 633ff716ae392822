"""A prompt as the model sees it: through its chat template, as a transcript, or raw.

Control tokens in users' text stay text, and a prompt that is already templated is noticed.
"""

import re
import reprlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from spectral_trust.calls.recognition import Span
from spectral_trust.errors import InputError
from spectral_trust.exchange import Exchange, Message, logged_calls, message_text
from spectral_trust.models.chat import around_user_turn, render_chat, transcript
from spectral_trust.models.tokens import (
    TURN_MARKER,
    Tokenizer,
    control_pattern,
    doubles_start,
    tokenize,
    tokenize_literally,
)
from spectral_trust.tables.cells import plain
from spectral_trust.tables.chats import read_chat

# A Unicode noncharacter, put inside control tokens that users typed so that they stay text.
_GUARD = "\ufdd0"
_CLOSES_TURN = re.compile(r"end|eot|/")


@dataclass(frozen=True)
class ShownPrompt:
    """A prompt's final text, its token ids, and each token's ``(start, stop)`` in that text."""

    text: str
    ids: list[int]
    offsets: list[Span]


def show_prompt(tokenizer: Tokenizer, exchange: Exchange, *, answered: bool = False) -> ShownPrompt:
    """The prompt and tools of ``exchange``, up to where the model starts to generate.

    With ``answered``, up to where the exchange's response stands as a finished answer.
    """
    messages = plain_messages(exchange)
    if exchange.raw_prompt:
        return _raw(tokenizer, exchange)
    if not tokenizer.chat_template:
        text = transcript(messages, exchange.tools)
        if doubles_start(tokenizer, text) and text != tokenizer.bos_token:
            text = text.removeprefix(tokenizer.bos_token)
        return ShownPrompt(text, *tokenize(tokenizer, text, split_special_tokens=True))
    if isinstance(exchange.prompt, str):
        # A passage may begin with anything, so after a context only the user's own part counts.
        has_context = exchange.passages and list(exchange.passages) != [exchange.prompt]
        _refuse_templated(tokenizer, exchange.question if has_context else exchange.prompt)
    chat = _guarded((messages, exchange.tools), control_pattern(tokenizer))
    text = render_chat(tokenizer, chat[0], chat[1], exchange.response if answered else None)
    if _GUARD in text:
        return _in_pieces(tokenizer, text)
    return ShownPrompt(text, *tokenize(tokenizer, text, add_special_tokens=False))


def plain_messages(exchange: Exchange) -> list[Message]:
    """The prompt as messages of plain text, once it and its tools are known to be well formed."""
    prompt = exchange.prompt
    if not all(isinstance(tool, Mapping) for tool in exchange.tools or ()):
        raise InputError("tools must be a list of objects that each describe a function")
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if not isinstance(messages, Collection):
        raise InputError(f"the prompt is {reprlib.repr(prompt)}; expected a string or messages")
    if not all(isinstance(m, Mapping) and isinstance(m.get("role"), str) for m in messages):
        raise InputError('each message must be an object with a "role" and a "content"')
    flattened: list[Message] = []
    for message in (turn.message for turn in read_chat(plain(list(messages)))):
        # Logs often hold "tool_calls": null, which some templates take for a call.
        kept = {k: v for k, v in message.items() if k not in ("tool_calls", "function_call")}
        calls = {"tool_calls": found} if (found := logged_calls(message)) else {}
        flattened.append({**kept, **calls, "content": message_text(message)})
    if not any(message["content"].strip() for message in flattened):
        raise InputError("the prompt is empty")
    return flattened


def _raw(tokenizer: Tokenizer, exchange: Exchange) -> ShownPrompt:
    """The prompt as it is, but with the model's start token, which logs often leave out."""
    text, start = exchange.prompt, tokenizer.bos_token or ""
    if not isinstance(text, str):
        raise InputError("a raw prompt must be text, not messages")
    if tokenizer.chat_template:
        needs_start = around_user_turn(tokenizer)[0].startswith(start)
    else:
        needs_start = doubles_start(tokenizer, start)
    text = start + text.removeprefix(start) if needs_start else text
    return ShownPrompt(text, *tokenize(tokenizer, text, add_special_tokens=False))


def _in_pieces(tokenizer: Tokenizer, text: str) -> ShownPrompt:
    """Tokenize between the template's own control tokens, so that the guarded ones stay text."""
    ids: list[int] = []
    offsets: list[Span] = []
    at = 0
    for position, guarded_piece in enumerate(control_pattern(tokenizer).split(text)):
        piece = guarded_piece.replace(_GUARD, "")
        if position % 2:
            new_ids, spans = [tokenizer.convert_tokens_to_ids(piece)], [(0, len(piece))]
        else:
            new_ids, spans = tokenize_literally(tokenizer, piece)
        ids += new_ids
        offsets += [(at + start, at + stop) for start, stop in spans]
        at += len(piece)
    return ShownPrompt(text.replace(_GUARD, ""), ids, offsets)


def _guarded(value: Any, control: re.Pattern[str]) -> Any:
    """``value`` with ``_GUARD`` inside each control token in any of its texts."""
    if isinstance(value, str):
        return control.sub(lambda match: match[0][0] + _GUARD + match[0][1:], value)
    if isinstance(value, Mapping):
        return {_guarded(key, control): _guarded(item, control) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_guarded(item, control) for item in value]
    return value


def _refuse_templated(tokenizer: Tokenizer, text: str) -> None:
    """Raise ``InputError`` if ``text`` is a whole rendered chat, not one that mentions a token."""
    start = tokenizer.bos_token or ""
    before, after = _frame(tokenizer, str(tokenizer.chat_template))
    before, body = (t.strip().removeprefix(start).lstrip() for t in (before, text))
    is_own = before and after.strip() and body.startswith(before) and body.endswith(after.strip())

    marker = re.compile(f"{TURN_MARKER}|{control_pattern(tokenizer).pattern}")
    # "<s>" and "</s>" are HTML as well, so they are no sign of a chat.
    body = text.strip().removeprefix("<s>").removeprefix("<bos>").lstrip()
    first = marker.match(body)
    is_chat = first and not _CLOSES_TURN.search(first[0]) and marker.search(body, first.end())
    if is_own or is_chat:
        raise InputError(
            "the prompt already has a chat template; give its messages instead, or set "
            "raw_prompt if the template is this model's"
        )


@lru_cache(maxsize=4)
def _frame(tokenizer: Tokenizer, template: str) -> tuple[str, str]:
    """``template`` is only part of the cache's key: a caller may set another one."""
    return around_user_turn(tokenizer)
