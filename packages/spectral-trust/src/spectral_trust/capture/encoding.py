"""From a text or an exchange to the token ids that the model sees."""

import reprlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from spectral_trust.calls.recognition import Span, find_calls, has_prose
from spectral_trust.capture.batching import Example
from spectral_trust.capture.chat import around_user_turn, render_chat, transcript
from spectral_trust.capture.control_tokens import GUARD, control_pattern, guarded, refuse_templated
from spectral_trust.capture.tokens import Tokenizer as Tokenizer
from spectral_trust.capture.tokens import (
    response_text,
    spelled_offsets,
    tokenize,
    tokenize_literally,
)
from spectral_trust.capture.tokens import token_ids as token_ids
from spectral_trust.capture.tokens import token_texts as token_texts
from spectral_trust.errors import InputError
from spectral_trust.exchange import Exchange, Message, Tools
from spectral_trust.exchange import Prompt as Prompt
from spectral_trust.messages import logged_calls, message_text


@dataclass(frozen=True, kw_only=True)
class Encoded(Example):
    """An exchange's tokens. The wanted ``rows`` are the response's, and end with ``ids``.

    Attributes:
        offsets: For each wanted row, its token's ``(start, stop)`` in the response's characters.
        question: The positions of the question's tokens, or ``None`` if they are not known.
    """

    offsets: Sequence[Span]
    question: range | None


@dataclass(frozen=True)
class _Shown:
    """A prompt as the model sees it: its text, its ids, and each id's place in the text."""

    text: str
    ids: list[int]
    offsets: list[Span]


def encode_text(tokenizer: Tokenizer, text: str) -> Example:
    """All tokens of ``text``, as the tokenizer encodes it by default; no chat template.

    A text that begins with the start token does not get a second one.
    """
    if not text.strip():
        raise InputError("the text is empty")
    ids, _ = tokenize(tokenizer, text)
    if tokenizer.bos_token and text.startswith(tokenizer.bos_token) and _adds_start(tokenizer):
        ids = ids[1:]
    return Example(ids, range(len(ids)))


def encode_prompt(
    tokenizer: Tokenizer, prompt: Prompt, *, tools: Tools | None = None, raw: bool = False
) -> list[int]:
    """The ids after which the model starts to generate.

    ``prompt`` (text or messages) and ``tools`` go through the chat template, if there is one.
    A ``raw`` prompt has been through it already, so its control tokens count as such.
    """
    return prompt_ids(tokenizer, Exchange(prompt=prompt, tools=tools, raw_prompt=raw))


def prompt_ids(tokenizer: Tokenizer, exchange: Exchange) -> list[int]:
    """``encode_prompt`` for an exchange, whose response is ignored."""
    return _show(tokenizer, exchange).ids


def encode(tokenizer: Tokenizer, exchange: Exchange) -> Encoded:
    """The ids of ``exchange``, with the places of its response and its question.

    Its ``response_ids`` are used while they spell the response in this tokenizer. Of a response
    that is nothing but JSON tool calls, the wanted rows leave out the tags around them.
    """
    ids, response = exchange.response_ids, exchange.response
    is_spelled = (
        ids
        and 0 <= min(ids) <= max(ids) < len(tokenizer)
        and response
        in (response_text(tokenizer, ids), tokenizer.decode(ids, skip_special_tokens=True))
    )
    encoded = _encode(tokenizer, exchange if is_spelled else replace(exchange, response_ids=None))
    calls = find_calls(response) if exchange.tools else []
    if not calls or has_prose(response, calls) or any(response[c.start] != "{" for c in calls):
        return encoded
    kept = _overlapping(encoded.offsets, calls[0].start, calls[-1].stop)
    rows = encoded.rows[kept.start : kept.stop]
    offsets = encoded.offsets[kept.start : kept.stop]
    return replace(encoded, ids=encoded.ids[: rows[-1] + 1], rows=rows, offsets=offsets)


def encode_exchange(
    tokenizer: Tokenizer,
    prompt: Prompt,
    response: str | Sequence[int],
    *,
    tools: Tools | None = None,
    raw: bool = False,
) -> Encoded:
    """A prompt and its response, which is text or generated ids; all of the response is wanted."""
    exchange = Exchange(prompt=prompt, tools=tools, raw_prompt=raw)
    if isinstance(response, str):
        return _encode(tokenizer, replace(exchange, response=response))
    ids = token_ids(response, "response")
    text = response_text(tokenizer, [token for token in ids if 0 <= token < len(tokenizer)])
    return _encode(tokenizer, replace(exchange, response=text, response_ids=ids))


def _encode(tokenizer: Tokenizer, exchange: Exchange) -> Encoded:
    response, ids = exchange.response, exchange.response_ids
    if not (ids or response.strip()):
        raise InputError("the response is empty")
    last = _messages(exchange)[-1]
    if not ids and (last["role"], last["content"].strip()) == ("assistant", response.strip()):
        raise InputError("the prompt ends with the response itself; leave out that last message")
    # Generated ids follow the very prompt that they were generated after.
    shown = _show(tokenizer, exchange, None if ids else response)
    if ids:
        before, offsets = shown.ids, spelled_offsets(tokenizer, ids, response)
    elif tokenizer.chat_template or exchange.raw_prompt:
        before, (ids, offsets) = shown.ids, tokenize_literally(tokenizer, response)
    else:
        before, ids, offsets = _as_one_text(tokenizer, shown, response)
    question = exchange.question.strip()
    start = shown.text.rfind(question) if question else -1
    asked = _overlapping(shown.offsets[: len(before)], start, start + len(question))
    rows = range(len(before), len(before) + len(ids))
    return Encoded(
        [*before, *ids], rows, offsets=offsets, question=asked if start >= 0 and asked else None
    )


def _as_one_text(
    tokenizer: Tokenizer, prompt: _Shown, response: str
) -> tuple[list[int], list[int], list[Span]]:
    """The prompt's ids, the response's and its offsets, for a model without a chat template."""
    # Only words of a spaced script need a space: not punctuation, and not Chinese or Japanese.
    starts_word = response[0].isalnum() and response[0] < "\u2e80"
    before = prompt.text + " " * (starts_word and not prompt.text[-1].isspace())
    ids, offsets = tokenize(tokenizer, before + response, split_special_tokens=True)
    stop = len(ids)
    while ids[stop - 1] in (tokenizer.eos_token_id, tokenizer.sep_token_id):  # appended to it
        stop -= 1
    # A token that straddles the boundary, such as " Paris" after "is ", belongs to the answer.
    differing = (i for i, (a, b) in enumerate(zip(prompt.ids, ids, strict=False)) if a != b)
    start = min(next(differing, len(prompt.ids)), stop - 1)
    shifted = [(max(a - len(before), 0), max(b - len(before), 0)) for a, b in offsets[start:stop]]
    return ids[:start], ids[start:stop], shifted


def _show(tokenizer: Tokenizer, exchange: Exchange, response: str | None = None) -> _Shown:
    messages, start = _messages(exchange), tokenizer.bos_token or ""
    if exchange.raw_prompt:
        if not isinstance(exchange.prompt, str):
            raise InputError("a raw prompt must be text, not messages")
        opens = (
            around_user_turn(tokenizer)[0].startswith(start)
            if tokenizer.chat_template
            else _adds_start(tokenizer)
        )
        text = start + exchange.prompt.removeprefix(start) if opens else exchange.prompt
        return _Shown(text, *tokenize(tokenizer, text, add_special_tokens=False))
    if not tokenizer.chat_template:
        text = transcript(messages, exchange.tools)
        if start and text.startswith(start) and _adds_start(tokenizer):
            text = (text.removeprefix(start).strip() and text.removeprefix(start)) or text
        return _Shown(text, *tokenize(tokenizer, text, split_special_tokens=True))
    if isinstance(exchange.prompt, str):
        # A passage may begin with anything. What is laid after a context is the user's own prompt.
        has_context = exchange.passages and list(exchange.passages) != [exchange.prompt]
        refuse_templated(tokenizer, exchange.question if has_context else exchange.prompt)
    control = control_pattern(tokenizer)
    text = render_chat(tokenizer, *guarded((messages, exchange.tools), control), response)
    if GUARD not in text:
        return _Shown(text, *tokenize(tokenizer, text, add_special_tokens=False))
    ids: list[int] = []
    offsets: list[Span] = []
    at = 0
    for position, guarded_piece in enumerate(control.split(text)):
        piece = guarded_piece.replace(GUARD, "")
        own = [tokenizer.convert_tokens_to_ids(piece)], [(0, len(piece))]
        new_ids, spans = own if position % 2 else tokenize_literally(tokenizer, piece)
        ids += new_ids
        offsets += [(at + a, at + b) for a, b in spans]
        at += len(piece)
    return _Shown(text.replace(GUARD, ""), ids, offsets)


def _adds_start(tokenizer: Tokenizer) -> bool:
    return tokenize(tokenizer, "a")[0][:1] == [tokenizer.bos_token_id]


def _overlapping(offsets: Sequence[Span], start: int, stop: int) -> range:
    """The positions of the tokens that hold any of the characters from ``start`` to ``stop``."""
    inside = [position for position, (a, b) in enumerate(offsets) if a < stop and b > start]
    return range(inside[0], inside[-1] + 1) if inside else range(0)


def _messages(exchange: Exchange) -> list[Message]:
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
    for message in messages:
        # Logs often hold "tool_calls": null, which some templates take for a call.
        kept = {k: v for k, v in message.items() if k not in ("tool_calls", "function_call")}
        calls = {"tool_calls": found} if (found := logged_calls(message)) else {}
        flattened.append({**kept, **calls, "content": message_text(message)})
    if not any(message["content"].strip() for message in flattened):
        raise InputError("the prompt is empty")
    return flattened
