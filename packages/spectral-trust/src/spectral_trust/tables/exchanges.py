"""The prompt, response and tools in a row's cells, whether they are text or chat messages."""

from collections.abc import Mapping
from typing import Any

from spectral_trust.errors import InputError
from spectral_trust.tables.cells import as_text, structured
from spectral_trust.tables.columns import PLACEHOLDER, Columns
from spectral_trust.tables.records import column_key


def read_exchange(cells: Mapping[str, Any], columns: Columns, given: Any) -> tuple[Any, str]:
    """The prompt, as text or messages, and the response: ``given``, or the last message."""
    prompt, response = _prompt(cells, columns), _response(given)
    if isinstance(prompt, str) or prompt[-1].get("role") != "assistant":
        return prompt, response
    # Left in the prompt, the answer would be read as copied from it.
    said = _said(prompt[-1])
    if response.strip() not in ("", said.strip()):
        raise InputError("the messages end with another answer than the response; keep only one")
    return prompt[:-1], response if response.strip() else said


def read_tools(value: Any) -> list[dict[str, Any]] | None:
    """A cell of function descriptions as a list, or ``None`` if it has none."""
    tools = structured(value)
    tools = [tools] if isinstance(tools, dict) else tools or []
    if not isinstance(tools, list) or not all(
        isinstance(tool, dict) and isinstance(tool.get("function", tool), dict) for tool in tools
    ):
        raise InputError('"tools" must be a JSON list of objects that each describe a function')
    return tools or None


def _prompt(cells: Mapping[str, Any], columns: Columns) -> Any:
    def passage(name: str) -> str:
        value = cells.get(column_key(name))
        return "\n\n".join(value or ()) if _is_list_of(value, str) else as_text(value)

    if columns.template is not None:
        return PLACEHOLDER.sub(lambda match: passage(match[1]), columns.template)
    if len(columns.prompt) > 1:
        return "\n\n".join(filter(None, map(passage, columns.prompt)))
    usual = ["messages", "prompt", "question"]
    name = next((n for n in columns.prompt or usual if cells.get(column_key(n))), "")
    value = cells.get(column_key(name))
    if messages := _messages(structured(value)):
        return messages
    if column_key(name) == "messages" or _is_list_of(value, dict):
        raise InputError(f'"{name}" must be a JSON list of objects with a "role" and a "content"')
    # A plain "question" may need a context from another column, so it is never taken unasked.
    if not passage(name).strip() or (name == "question" and not columns.prompt):
        raise InputError("the prompt is empty")
    return passage(name)


def _response(value: Any) -> str:
    """Text stays as it is, even if it looks like a list: a model may have written just that."""
    messages = _messages(value)
    texts = list(map(_said, messages)) if messages else value
    if not _is_list_of(texts, str):
        return as_text(value)
    if len(texts) > 1:
        raise InputError(f"the response is a list of {len(texts)}; give each a row of its own")
    return str(texts[0])


def _messages(value: Any) -> list[dict[str, Any]]:
    if _is_list_of(value, list) and len(value) == 1:
        value = value[0]  # BFCL wraps the messages in a list of turns
    listed = [value] if isinstance(value, dict) else value
    is_chat = _is_list_of(listed, dict) and all(
        "role" in message and message.keys() & {"content", "tool_calls"} for message in listed
    )
    return listed if is_chat else []


def _said(message: Mapping[str, Any]) -> str:
    """A message's text and, as the JSON that a model writes, its calls in OpenAI's form."""
    content = message.get("content")
    parts = content if isinstance(content, list) else [content]
    lines = ["".join(as_text(p.get("text") if isinstance(p, dict) else p) for p in parts)]
    for listed in read_tools(message.get("tool_calls")) or ():
        call = listed.get("function", listed)
        arguments = structured(call.get("arguments", {}))
        lines.append(as_text({"name": call.get("name"), "arguments": arguments}))
    return "\n".join(filter(None, lines))


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)
