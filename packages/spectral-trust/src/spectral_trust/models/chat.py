"""A chat as the text that a model is shown, with nothing that the user gave left out.

Many templates ignore tool calls. Llama 3.1 drops the text beside a call, gpt-oss every call after
a message's first, and Mistral Nemo the system message once a tool has answered. Such a template
gets the chat in a simpler form.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import groupby
from typing import Any

from jinja2 import TemplateError

from spectral_trust.errors import InputError, first_line
from spectral_trust.exchange import (
    TOOL_ROLES,
    Message,
    Tools,
    function_of,
    logged_calls,
    name_and_arguments,
    text_with_calls,
)
from spectral_trust.models.tokens import Tokenizer
from spectral_trust.text.reasoning import REASONING_TAG, begins_reasoning, closing_tag, open_tag

_TOOLS_MESSAGE = (
    "You can call the tools below. To call one, reply with nothing but JSON in the form "
    '{"name": <tool name>, "arguments": {<argument name>: <value>}}.\n\n'
)
# Some templates print today's date, which would change every result overnight.
_TEMPLATE_DATE = datetime(2025, 1, 1)
_MARK = "\ufdd1"  # a Unicode noncharacter, which stands in for a message's text
_TEMPLATE_FAILURES = TemplateError, TypeError, ValueError, AttributeError


def render_chat(
    tokenizer: Tokenizer,
    messages: Sequence[Message],
    tools: Tools | None,
    response: str | None = None,
) -> str:
    """``messages`` and ``tools`` through the tokenizer's chat template, up to the answer.

    Without ``response``, the text ends where the model starts to generate. With it, the text ends
    where that finished answer stands: after any reasoning block or channel header.
    """
    messages, tools = _fitted_to_template(tokenizer, messages, tools)
    opening = _render(tokenizer, messages, tools)
    if response is None:
        return opening
    tag = open_tag(opening)
    stem = opening.removesuffix(tag)
    if begins_reasoning(response):
        return stem
    if tag and closing_tag(tag) in response:
        return opening
    added = _before_answer(tokenizer, messages, tools, stem)
    if added is None:
        # Some templates rewrite earlier turns once they have an answer, so ask about a short chat.
        short = [{"role": "user", "content": "Hi"}]
        start = _render(tokenizer, short)
        added = _before_answer(tokenizer, short, None, start.removesuffix(open_tag(start)))
    if added is not None and (tag or (added.strip() and not REASONING_TAG.search(response))):
        opening = stem.removesuffix(added) + added
    tag = open_tag(opening)
    return f"{opening}\n{closing_tag(tag)}\n\n" if tag else opening


def transcript(messages: Sequence[Message], tools: Tools | None) -> str:
    """A prompt for a model without a chat template; a lone message stays as it is."""
    if len(messages) == 1 and not tools:
        return text_with_calls(messages[0])
    turns = [f"{message['role'].capitalize()}: {text_with_calls(message)}" for message in messages]
    return "\n\n".join([*([_describe(tools)] if tools else []), *turns, "Assistant:"])


def around_user_turn(tokenizer: Tokenizer) -> tuple[str, str]:
    """What the chat template writes before a lone user message, and after it."""
    before, _, after = render_chat(tokenizer, [{"role": "user", "content": _MARK}], None).partition(
        _MARK
    )
    return before, after


def _render(
    tokenizer: Tokenizer,
    messages: Sequence[Message],
    tools: Tools | None = None,
    finished: bool = False,
) -> str:
    return str(
        tokenizer.apply_chat_template(
            messages,
            tools=tools,
            add_generation_prompt=not finished,
            tokenize=False,
            strftime_now=_TEMPLATE_DATE.strftime,
        )
    )


def _before_answer(
    tokenizer: Tokenizer, messages: Sequence[Message], tools: Tools | None, stem: str
) -> str | None:
    """What the template writes between ``stem`` and a finished answer; ``None`` if unknown."""
    with suppress(*_TEMPLATE_FAILURES):
        answered = [*messages, {"role": "assistant", "content": _MARK}]
        finished, found, _ = _render(tokenizer, answered, tools, finished=True).rpartition(_MARK)
        if found and finished.startswith(stem):
            return finished.removeprefix(stem)
    return None


def _fitted_to_template(
    tokenizer: Tokenizer, messages: Sequence[Message], tools: Tools | None
) -> tuple[Sequence[Message], Tools | None]:
    """The chat in the first of its forms that the template shows in full."""
    cause = ""
    for form in _simpler_forms(messages):
        try:
            marked, marks = _marked_copy(form)
            if _has_every_part(_render(tokenizer, *_with_tools(tokenizer, marked, tools)), marks):
                fitted = _with_tools(tokenizer, form, tools)
                _render(tokenizer, *fitted)  # it may refuse the real text, and not the marks
                return fitted
        except _TEMPLATE_FAILURES as error:
            cause = cause or f"refuses this prompt: {first_line(error)}"
    roles = ", ".join(dict.fromkeys(message["role"] for message in messages))
    raise InputError(f"the chat template {cause or f'leaves out messages; their roles: {roles}'}")


def _with_tools(
    tokenizer: Tokenizer, messages: Sequence[Message], tools: Tools | None
) -> tuple[Sequence[Message], Tools | None]:
    """A template that ignores ``tools`` gets them in a message, so the model always sees them."""
    if not tools:
        return messages, None
    schemas = [t if "function" in t else {"type": "function", "function": t} for t in tools]
    if _render(tokenizer, messages, schemas) != _render(tokenizer, messages):
        return messages, schemas
    first, description = messages[0], _describe(tools)
    if first["role"] != "system":
        with suppress(TemplateError):  # Gemma, for one, has no system role
            introduced = [{"role": "system", "content": description}, *messages]
            if _TOOLS_MESSAGE in _render(tokenizer, introduced):
                return introduced, None
    return [{**first, "content": f"{description}\n\n{first['content']}"}, *messages[1:]], None


def _describe(tools: Tools) -> str:
    lines = (json.dumps(function_of(tool), ensure_ascii=False, default=str) for tool in tools)
    return _TOOLS_MESSAGE + "\n".join(lines)


def _simpler_forms(messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
    """``messages`` as given, then in forms that say the same with ever fewer kinds of part."""
    yield messages
    for simplify in (
        _with_standard_calls,
        _one_part_a_message,
        _with_calls_as_text,
        _with_results_as_user_turns,
        _without_system_turns,
    ):
        if (simpler := simplify(messages)) != messages:
            yield (messages := simpler)


def _marked_copy(messages: Sequence[Message]) -> tuple[list[Message], list[str]]:
    """A chat of the same shape with a distinct mark for each text, name and set of arguments."""
    marks: list[str] = []

    def mark() -> str:
        marks.append(f"part{len(marks)}mark")
        return marks[-1]

    def marked_call(call: Message) -> Message:
        function = function_of(call)
        arguments: Any = {"value": mark()}
        if isinstance(function.get("arguments"), str):
            arguments = json.dumps(arguments)
        marked = {**function, "name": mark(), "arguments": arguments}
        return {**call, "function": marked} if "function" in call else marked

    copy: list[Message] = []
    for message in messages:
        marked = {**message, "content": mark() if message["content"].strip() else ""}
        if calls := logged_calls(message):
            marked["tool_calls"] = list(map(marked_call, calls))
        copy.append(marked)
    return copy, marks


def _has_every_part(text: str, marks: Sequence[str]) -> bool:
    """Whether a rendered ``_marked_copy`` has all its marks, and no JSON quoted a second time."""
    return all(mark in text and f'\\"{mark}' not in text for mark in marks)


def _with_standard_calls(messages: Sequence[Message]) -> list[Message]:
    """Calls as transformers documents them, with objects for arguments; and the usual roles."""
    roles = {"developer": "system", **dict.fromkeys(TOOL_ROLES, "tool")}
    standard: list[Message] = []
    for message in messages:
        calls = [
            {**call, "type": "function", "function": name_and_arguments(call)}
            for call in logged_calls(message)
        ]
        role = roles.get(message["role"], message["role"])
        standard.append({**message, "role": role, **({"tool_calls": calls} if calls else {})})
    return standard


def _one_part_a_message(messages: Sequence[Message]) -> list[Message]:
    parts: list[Message] = []
    for message in messages:
        calls = logged_calls(message)
        if calls and message["content"].strip():
            parts.append({"role": message["role"], "content": message["content"]})
        alone: list[Message] = [{**message, "content": "", "tool_calls": [call]} for call in calls]
        parts += alone or [message]
    return parts


def _with_calls_as_text(messages: Sequence[Message]) -> list[Message]:
    written = [
        {"role": m["role"], "content": text_with_calls(m)} if logged_calls(m) else m
        for m in messages
    ]
    return _joined(written, "assistant", "\n") if written != messages else written


def _with_results_as_user_turns(messages: Sequence[Message]) -> list[Message]:
    turns = [
        {"role": "user", "content": f"Tool result:\n{m['content']}"} if m["role"] == "tool" else m
        for m in messages
    ]
    return _joined(turns, "user", "\n\n")


def _without_system_turns(messages: Sequence[Message]) -> list[Message]:
    turns = [{**m, "role": "user"} if m["role"] == "system" else m for m in messages]
    return _joined(turns, "user", "\n\n")


def _joined(messages: Sequence[Message], role: str, separator: str) -> list[Message]:
    """``messages`` with each run of ``role`` as one turn, since many templates need alternation."""
    joined: list[Message] = []
    for name, run in groupby(messages, lambda message: message["role"]):
        if name == role:
            joined.append({"role": role, "content": separator.join(m["content"] for m in run)})
        else:
            joined += run
    return joined
