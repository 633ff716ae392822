"""From a text, or a prompt and its response, to token ids and the span of the answer."""

import json
import operator
import re
import reprlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, TypeAlias

from jinja2 import TemplateError

from spectral_trust.capture.batching import Example
from spectral_trust.errors import InputError, first_line

# A transformers tokenizer.
Tokenizer: TypeAlias = Any
Messages: TypeAlias = Sequence[Mapping[str, Any]]
Prompt: TypeAlias = str | Messages
Tools: TypeAlias = Sequence[Mapping[str, Any]]

_TOOLS_MESSAGE = (
    "You can call the tools below. To call one, reply with nothing but JSON in the form "
    '{"name": <tool name>, "arguments": {<argument name>: <value>}}.\n\n'
)
# Some templates print today's date, which would change every result overnight.
_TEMPLATE_DATE = datetime(2025, 1, 1)
# A Unicode noncharacter, put inside control tokens that users typed so that they stay text.
_GUARD = "\ufdd0"
# Byte tokens after which a replacement character is taken to be in the text itself.
_LONGEST_SPLIT = 8


def encode_text(tokenizer: Tokenizer, text: str) -> Example:
    """All tokens of ``text``, as the tokenizer encodes it by default; no chat template."""
    if not text.strip():
        raise InputError("the text is empty")
    ids = _tokenize(tokenizer, text)["input_ids"]
    return Example(ids, range(len(ids)))


def token_ids(value: Any, name: str) -> list[int]:
    """One sequence of ids, from a list, an array, or a tokenizer's tensor of one row.

    >>> token_ids(["12", "34"], "text")
    Traceback (most recent call last):
    spectral_trust.errors.InputError: the text is ['12', '34']; expected a string or token ids
    """
    if getattr(value, "ndim", 1) == 2 and len(value) == 1:
        value = value[0]
    if not isinstance(value, bytes):
        with suppress(TypeError):
            return list(map(operator.index, value))
    raise InputError(f"the {name} is {reprlib.repr(value)}; expected a string or token ids")


def encode_prompt(tokenizer: Tokenizer, prompt: Prompt, *, tools: Tools | None = None) -> list[int]:
    """The tokens after which the model answers, through its chat template if it has one.

    A template that ignores ``tools`` gets them in a message, so the model always sees them.
    """
    messages = _messages(prompt, tools)
    if not tokenizer.chat_template:
        text = _transcript(messages, tools)
        return list(_tokenize(tokenizer, text, split_special_tokens=True)["input_ids"])
    control = _control_tokens(tokenizer)
    text = _render_chat(tokenizer, _guarded(messages, control), _guarded(tools, control))
    if _GUARD not in text:
        return list(_tokenize(tokenizer, text, add_special_tokens=False)["input_ids"])
    ids = []
    for position, piece in enumerate(control.split(text)):
        if position % 2:
            ids.append(tokenizer.convert_tokens_to_ids(piece))
        else:
            ids += _literal(tokenizer, piece.replace(_GUARD, ""))
    return ids


def encode_exchange(
    tokenizer: Tokenizer,
    prompt: Prompt,
    response: str | Sequence[int],
    *,
    tools: Tools | None = None,
) -> Example:
    """A prompt and its response (text, or generated ids); the wanted rows are the response's.

    Without a chat template the two are one text, with a space between where neither has one.
    """
    if not isinstance(response, str):
        response = token_ids(response, "response")
    if not (response.strip() if isinstance(response, str) else response):
        raise InputError("the response is empty")
    messages = _messages(prompt, tools)
    last = messages[-1]["role"], messages[-1]["content"].strip()
    if isinstance(response, str) and last == ("assistant", response.strip()):
        raise InputError("the prompt ends with the response itself; leave out that last message")
    if isinstance(response, str) and not tokenizer.chat_template:
        return _encode_joined(tokenizer, _transcript(messages, tools), response)
    before = encode_prompt(tokenizer, messages, tools=tools)
    answer = _literal(tokenizer, response) if isinstance(response, str) else response
    ids = [*before, *answer]
    return Example(ids, range(len(before), len(ids)))


def token_texts(tokenizer: Tokenizer, tokens: Sequence[str]) -> list[str]:
    """What each token adds to the text; a letter of several byte tokens goes to the last."""
    texts, context, done = [], 0, 0
    for end in range(1, len(tokens) + 1):
        # Decoded after the token before it, or SentencePiece would drop its leading space.
        text = tokenizer.convert_tokens_to_string(tokens[context:end])
        if text.endswith("\ufffd") and end - done < _LONGEST_SPLIT and end < len(tokens):
            texts.append("")
            continue
        before = tokenizer.convert_tokens_to_string(tokens[context:done]) if done else ""
        texts.append(text[len(before) :])
        context, done = done, end
    return texts


def _encode_joined(tokenizer: Tokenizer, prompt: str, response: str) -> Example:
    # Only words of a spaced script need the space: not punctuation, and not Chinese or Japanese.
    starts_word = response[0].isalnum() and response[0] < "\u2e80"
    text = prompt + (" " if starts_word and not prompt[-1].isspace() else "") + response
    options = {"split_special_tokens": True, "return_special_tokens_mask": True}
    whole = _tokenize(tokenizer, text, **options)
    ids, alone = whole["input_ids"], _tokenize(tokenizer, prompt, **options)["input_ids"]
    # A token that straddles the boundary, such as " Paris" after "is ", belongs to the answer.
    start = next(
        (i for i, (a, b) in enumerate(zip(alone, ids, strict=False)) if a != b), len(alone)
    )
    stop = len(ids)
    while whole["special_tokens_mask"][stop - 1]:  # an end token that the tokenizer appended
        stop -= 1
    return Example(ids[:stop], range(min(start, stop - 1), stop))


def _tokenize(tokenizer: Tokenizer, text: str, **options: bool) -> Any:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"the text is not valid Unicode at character {error.start}") from error
    return tokenizer(text, verbose=False, **options)


def _literal(tokenizer: Tokenizer, text: str) -> list[int]:
    encoded = _tokenize(tokenizer, text, add_special_tokens=False, split_special_tokens=True)
    return list(encoded["input_ids"])


def _messages(prompt: Prompt, tools: Tools | None) -> Messages:
    """The prompt as messages of plain text, once it and its tools are known to be well formed."""
    if not all(isinstance(tool, Mapping) for tool in tools or ()):
        raise InputError("tools must be a list of objects that each describe a function")
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if not isinstance(messages, Collection):
        raise InputError(f"the prompt is {reprlib.repr(prompt)}; expected a string or messages")
    if not all(isinstance(message, Mapping) and "role" in message for message in messages):
        raise InputError('each message must be an object with a "role" and a "content"')
    flattened = [{**message, "content": _text_of(message.get("content"))} for message in messages]
    if not any(message["content"].strip() for message in flattened):
        raise InputError("the prompt is empty")
    return flattened


def _text_of(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    try:
        return "".join(part["text"] for part in content)
    except (KeyError, TypeError) as error:
        raise InputError("a message's content must be text, or a list of text parts") from error


def _describe(tools: Tools) -> str:
    lines = (json.dumps(tool.get("function", tool), ensure_ascii=False) for tool in tools)
    return _TOOLS_MESSAGE + "\n".join(lines)


def _transcript(messages: Messages, tools: Tools | None) -> str:
    """A prompt for a model without a chat template; a lone user message stays as it is."""
    if len(messages) == 1 and not tools:
        return str(messages[0]["content"])
    turns = [f"{message['role'].capitalize()}: {message['content']}" for message in messages]
    return "\n\n".join([*([_describe(tools)] if tools else []), *turns, "Assistant:"])


def _render_chat(tokenizer: Tokenizer, messages: Messages, tools: Tools | None) -> str:
    def render(messages: Messages, tools: Tools | None = None) -> str:
        return str(
            tokenizer.apply_chat_template(
                messages,
                tools=tools,
                add_generation_prompt=True,
                tokenize=False,
                strftime_now=_TEMPLATE_DATE.strftime,
            )
        )

    try:
        plain = render(messages)
        if not tools:
            return plain
        schemas = [t if "function" in t else {"type": "function", "function": t} for t in tools]
        if (native := render(messages, schemas)) != plain:
            return native
        first, description = messages[0], _describe(tools)
        if first["role"] != "system":
            try:
                text = render([{"role": "system", "content": description}, *messages])
                if _TOOLS_MESSAGE in text:
                    return text
            except TemplateError:  # Gemma, for one, has no system role
                pass
        return render([{**first, "content": f"{description}\n\n{first['content']}"}, *messages[1:]])
    except (TemplateError, TypeError) as error:
        raise InputError(f"the chat template refuses this prompt: {first_line(error)}") from error


@lru_cache(maxsize=4)
def _control_tokens(tokenizer: Tokenizer) -> re.Pattern[str]:
    added = tokenizer.added_tokens_decoder.values()
    names = sorted((t.content for t in added if t.special and t.content[1:]), key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")


def _guarded(value: Any, control: re.Pattern[str]) -> Any:
    if isinstance(value, str):
        return control.sub(lambda match: match[0][0] + _GUARD + match[0][1:], value)
    if isinstance(value, Mapping):
        return {_guarded(key, control): _guarded(item, control) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_guarded(item, control) for item in value]
    return value
