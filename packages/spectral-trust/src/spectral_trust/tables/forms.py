"""Every form in which a table's row, a Python call or a request can give an exchange."""

import os
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from spectral_trust.errors import InputError
from spectral_trust.exchange import Exchange, Message, Prompt, function_of
from spectral_trust.messages import ROLES, text_with_calls
from spectral_trust.tables.cells import as_text, column_key, is_list_of, plain, structured
from spectral_trust.tables.columns import PLACEHOLDER, Columns, by_key
from spectral_trust.tables.support import find_passages, find_question, with_context

# What one row may hold, as the keywords of a Python call.
CELLS = (
    *("prompt", "messages", "context", "question", "response"),
    *("tools", "response_ids", "raw_prompt"),
)
_STARTS_AS_CHAT = re.compile(r"""\s*\[+\s*\{\s*["'](role|content)["']\s*:""")
_STARTS_AS_ANSWER = re.compile(r"""\s*\[\s*\{\s*["']role["']\s*:\s*["']assistant["']""")


def read_exchange(
    cells: Mapping[str, Any], columns: Columns | None = None, *, responses: bool = True
) -> Exchange:
    """The exchange that ``cells`` describe, or an ``InputError`` that says what is wrong.

    Args:
        cells: Values by column name: ``prompt`` (text or messages), ``messages``, ``context`` (a
            text or a list of passages), ``question``, ``tools`` and ``response`` (text, a message
            or a list of one). ``None`` counts as absent.
        columns: Other names for those columns.
        responses: Whether to read a response. Without, any that the cells hold is dropped.

    >>> read_exchange({"context": ["It is red."], "question": "Colour?", "response": "Red"}).prompt
    'It is red.\\n\\nColour?'
    """
    if not isinstance(cells, Mapping):
        raise InputError(f"the row is {reprlib.repr(cells)}; expected values by column name")
    columns = columns or Columns()
    try:
        cells = by_key(plain(cells))
    except RecursionError as error:
        raise InputError("the row's values are nested too deeply") from error
    for role in ("prompt", "context", "question", "response"):
        cell = cells.get(role)
        for value in cell if isinstance(cell, list) else [cell]:
            if _has_no_text(value):
                kind = type(value).__name__
                raise InputError(f"the {role} is a {kind}; expected text, or a list of texts")
    context = read_context(cells, columns)
    question = _question(columns.cell(cells, "question"))
    given = _response(columns.cell(cells, "response")) if responses else ""
    asked, response = _split_off_answer(_prompt(cells, columns), given)
    tools = read_tools(columns.cell(cells, "tools"))
    is_raw = columns.raw_prompt or as_text(cells.get("raw_prompt")).lower() == "true"

    prompt = asked
    # Named prompt columns are the whole prompt, unless the context's column is named as well.
    if context and (columns.context or not columns.prompt_columns):
        prompt = with_context(asked, context, question)
    if not (prompt.strip() if isinstance(prompt, str) else prompt):
        raise InputError("the question has no context" if question else "the prompt is empty")
    if is_raw and not (isinstance(prompt, str) and prompt == asked):
        raise InputError("a raw prompt must be one text that already holds any context")
    if responses and not response.strip():
        raise InputError("the response is empty")
    question = question or find_question(asked, context or [], bool(tools))
    passages = find_passages(asked, context)
    ids = structured(cells.get("response_ids")) if responses else None
    return Exchange(
        prompt=prompt,
        response=response if responses else "",
        tools=tools,
        question=question,
        passages=list(passages.values()),
        passage_indices=list(passages),
        response_ids=ids if is_list_of(ids, int) else None,
        raw_prompt=is_raw,
    )


def read_context(cells: Mapping[str, Any], columns: Columns) -> list[str] | None:
    """The context's passages, blank ones included, from ``cells`` by key; ``None`` if absent."""
    value = columns.cell(cells, "context")
    if value is None:
        return None if all(cells.get(key) is None for key in columns.keys("context")) else []
    listed = structured(value)
    # A text that spells other data, such as a list of numbers, is one passage.
    is_passages = isinstance(value, list) or listed == [] or is_list_of(listed, str | dict)
    return list(map(as_text, listed if is_passages else [value]))


def read_tools(value: Any) -> list[dict[str, Any]] | None:
    """A cell of function descriptions as a list, or ``None`` if it has none."""
    tools = structured(value)
    tools = [tools] if isinstance(tools, dict) else tools or []
    if not isinstance(tools, list) or not all(
        isinstance(tool, dict) and isinstance(function_of(tool), dict) for tool in tools
    ):
        raise InputError('"tools" must be a JSON list of objects that each describe a function')
    return tools or None


def _has_no_text(value: Any) -> bool:
    """Whether ``str`` would give only a name or an address, as of a path, a file or a generator."""
    if value is None or isinstance(value, str | bytes | list | dict):
        return False
    return isinstance(value, os.PathLike | Iterable) or str(value) == object.__repr__(value)


def _prompt(cells: Mapping[str, Any], columns: Columns) -> Prompt:
    """The prompt before any context is added to it; ``""`` if the row has none."""

    def text(name: str) -> str:
        value = cells.get(column_key(name))
        listed: Any = structured(value) if columns.prompt_columns else value
        return "\n\n".join(listed) if is_list_of(listed, str) else as_text(value)

    if columns.template is not None:
        return PLACEHOLDER.sub(lambda match: text(match[1]), columns.template)
    if len(columns.prompt) > 1:
        return "\n\n".join(filter(None, map(text, columns.prompt)))
    usual = ["messages", "prompt", "question"]  # BFCL keeps its messages under "question"
    name = next((n for n in columns.prompt or usual if cells.get(column_key(n))), "")
    value = cells.get(column_key(name))
    if messages := _messages(value):
        return messages
    is_broken = isinstance(value, str) and _STARTS_AS_CHAT.match(value)
    if column_key(name) == "messages" or is_list_of(value, dict) or is_broken:
        raise InputError(f'"{name}" must be a JSON list of objects with a "role" and a "content"')
    # A plain "question" may need a context from another column, so alone it is no prompt.
    return "" if not name or (name == "question" and not columns.prompt) else text(name)


def _question(value: Any) -> str:
    text = as_text(value)
    return text if text.strip() and not _messages(value) else ""


def _response(value: Any) -> str:
    """Text stays as it is unless it spells chat messages: a model may well write a list."""
    if isinstance(value, dict) and is_list_of(value.get("choices"), dict):  # a whole completion
        value = [choice.get("message", choice.get("text")) for choice in value["choices"]]
    messages = _messages(value)
    if isinstance(value, str) and not all(message["role"] in ROLES for message in messages):
        messages = []
    if isinstance(value, str) and _STARTS_AS_ANSWER.match(value) and structured(value) is value:
        raise InputError("the response looks like a list of messages, but is not valid JSON")
    texts = list(map(text_with_calls, messages)) if messages else value
    if not is_list_of(texts, str):
        return as_text(value)
    if len(texts) > 1:
        raise InputError(f"the response is a list of {len(texts)}; give each a row of its own")
    return str(texts[0])


def _split_off_answer(prompt: Prompt, response: str) -> tuple[Prompt, str]:
    """A last assistant message is the response. Left in, it would be read as its own source."""
    if isinstance(prompt, str) or prompt[-1]["role"] != "assistant":
        return prompt, response
    said = text_with_calls(prompt[-1])
    if response.strip() not in ("", said.strip()):
        raise InputError("the messages end with another answer than the response; keep only one")
    return prompt[:-1], response if response.strip() else said


def _messages(value: Any) -> Sequence[Message]:
    value = structured(value)
    if is_list_of(value, list) and len(value) == 1:
        value = value[0]  # BFCL wraps the messages in a list of turns
    listed = [value] if isinstance(value, dict) else value
    is_chat = is_list_of(listed, dict) and all(
        isinstance(message.get("role"), str)
        and message.keys() & {"content", "tool_calls", "function_call"}
        for message in listed
    )
    return listed if is_chat else []
