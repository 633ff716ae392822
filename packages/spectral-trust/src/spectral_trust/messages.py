"""The text and the tool calls of one chat message, in the form of OpenAI's API."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from spectral_trust.errors import InputError
from spectral_trust.exchange import Message, function_of

TOOL_ROLES = ("tool", "function", "ipython")
ROLES = ("system", "developer", "user", "assistant", *TOOL_ROLES)


def message_text(message: Message) -> str:
    """A message's content as text. A tool's result may be any value, and is written as JSON.

    >>> message_text({"role": "user", "content": [{"type": "text", "text": "Hi"}]})
    'Hi'
    """
    content = message.get("content")
    if content is None or isinstance(content, str):
        return content or ""
    with suppress(KeyError, TypeError, AttributeError):
        parts = [{"text": part} if isinstance(part, str) else part for part in content[:]]
        return "".join(p["text"] for p in parts if p.get("type") not in ("thinking", "reasoning"))
    if message.get("role") in TOOL_ROLES or isinstance(content, int | float):
        return json.dumps(content, ensure_ascii=False, default=str)
    raise InputError("a message's content must be text, or a list of text parts")


def logged_calls(message: Message) -> list[Mapping[str, Any]]:
    """A message's ``tool_calls``, or its older ``function_call``, as a list that may be empty."""
    calls = _parsed(message.get("tool_calls") or message.get("function_call") or [])
    calls = [calls] if isinstance(calls, Mapping) else calls
    if not isinstance(calls, list | tuple) or not all(
        isinstance(call, Mapping) and isinstance(function_of(call), Mapping) for call in calls
    ):
        raise InputError('"tool_calls" must be a list of objects with a name and arguments')
    return list(calls)


def name_and_arguments(call: Mapping[str, Any]) -> dict[str, Any]:
    """A logged call as ``{"name", "arguments"}``, with arguments given as JSON text parsed."""
    function = function_of(call)
    arguments: Any = next(
        (function[k] for k in ("arguments", "parameters", "args") if k in function), {}
    )
    return {"name": function.get("name"), "arguments": _parsed(arguments)}


def text_with_calls(message: Message) -> str:
    """A message's text, then a line for each of its calls in the JSON that models write.

    >>> text_with_calls({"tool_calls": [{"function": {"name": "f", "arguments": '{"x":1}'}}]})
    '{"name": "f", "arguments": {"x": 1}}'
    """
    calls = map(name_and_arguments, logged_calls(message))
    lines = (json.dumps(call, ensure_ascii=False, default=str) for call in calls)
    return "\n".join(filter(None, [message_text(message), *lines]))


def _parsed(value: Any) -> Any:
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value)
    return value
