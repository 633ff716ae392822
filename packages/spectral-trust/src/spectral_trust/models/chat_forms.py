"""Simpler forms of a chat, for templates that refuse or silently drop some of its parts.

Many templates ignore tool calls. Llama 3.1 drops the text beside a call, gpt-oss every call after
a message's first, and Mistral Nemo the system message once a tool has answered.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from spectral_trust.exchange import (
    TOOL_ROLES,
    Message,
    function_of,
    logged_calls,
    name_and_arguments,
    text_with_calls,
)


def simpler_forms(messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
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


def marked_copy(messages: Sequence[Message]) -> tuple[list[Message], list[str]]:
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


def has_every_part(text: str, marks: Sequence[str]) -> bool:
    """Whether a rendered ``marked_copy`` has all its marks, and no JSON quoted a second time."""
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
