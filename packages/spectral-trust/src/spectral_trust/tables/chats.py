"""Every provider's messages and responses, read as the messages of OpenAI's chat API.

The forms are those of OpenAI (chat and Responses), Anthropic, Bedrock's Converse, Gemini, Ollama
and LangChain, as plain data. One that is not understood is refused by name.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from spectral_trust.errors import InputError
from spectral_trust.exchange import (
    SYSTEM_ROLES,
    TOOL_ROLES,
    Message,
    answered_calls,
    function_of,
    logged_calls,
    message_text,
    text_with_calls,
)
from spectral_trust.tables.cells import as_text, is_list_of, structured, without_nulls

_ROLES = {role: role for role in (*SYSTEM_ROLES, "user", "assistant", *TOOL_ROLES)}
_ROLES |= {"human": "user"} | dict.fromkeys(("ai", "model", "bot", "chatbot", "gpt"), "assistant")
_BODIES = {"content", "parts", "tool_calls", "function_call", "refusal"}
_CHOICE_KEYS = {"message", "delta", "finish_reason", "logprobs"}

# Kinds of part: its "type" or, for Bedrock and Gemini, its one key; in snake case.
_TEXTS = {"text", "input_text", "output_text", "refusal"}
_DOCUMENTS = {"document", "search_result", "text-plain"}
_CALLS = {"tool_use", "server_tool_use", "mcp_tool_use", "function_call", "custom_tool_call"}
_CALLS |= {"tool_call", "server_tool_call"}
_RESULTS = {"tool_result", "mcp_tool_result", "server_tool_result", "function_response"}
_RESULTS |= {"function_call_output", "custom_tool_call_output"}
_CALLS_WITH_RESULTS = {"mcp_call", "file_search_call"}
# The provider itself sets these apart from what was said.
_UNSAID = {"thinking", "redacted_thinking", "reasoning", "reasoning_content", "thought"}
_UNSAID |= {"cache_point", "thought_signature", "mcp_list_tools"}
_MEDIA = {"image", "image_url", "input_image", "audio", "input_audio", "video", "file"}
_MEDIA |= {"input_file", "inline_data", "file_data"}
_MEDIA_KEYS = _MEDIA | {"source", "data", "base64", "file_id", "file_url", "mime_type"}
_KINDS = _TEXTS | _DOCUMENTS | _CALLS | _RESULTS | _CALLS_WITH_RESULTS | _UNSAID | _MEDIA

_STARTS_AS_ANSWER = re.compile(r"""\s*\[\s*\{\s*["']role["']\s*:\s*["']assistant["']""")
# What str() makes of the SDKs' objects, as when a DataFrame of them is saved as CSV.
_PRINTED_OBJECT = re.compile(
    r"\[?(?:(?:ChatCompletion|Response|Message)\(id=|(?:\w+Message|TextBlock)\(c\w+=)"
    r"""|content=["'\[].* additional_kwargs=\{"""
)


@dataclass(frozen=True)
class Turn:
    """A message in OpenAI's form, and the ``position`` of the user's message that held it."""

    position: int
    message: Message
    is_document: bool = False


def is_chat(value: Any) -> bool:
    """Whether ``value`` is one message or a list of them, or a text that spells those."""
    items = _items(structured(value))
    return bool(items) and all(map(_is_item, items)) and any(map(_role_of, items))


def read_chat(value: Any) -> list[Turn]:
    """The turns of a chat. A message that holds tools' results or documents gives several.

    >>> [turn.message for turn in read_chat([{"role": "model", "parts": [{"text": "Hi"}]}])]
    [{'role': 'assistant', 'content': 'Hi'}]
    """
    turns: list[Turn] = []
    for position, item in enumerate(_items(structured(value))):
        if not _is_item(item):
            raise InputError(f'message {position + 1} is {_named(item)}; expected a "role"')
        for turn in _turns(position, _unwrapped(item)):
            # The Responses API lists each call of one assistant turn as an item of its own.
            if not _role_of(item) and turns and _only_adds_calls(turns[-1], turn):
                calls = turns[-1].message.get("tool_calls") or []
                calls += turn.message["tool_calls"]
                turns[-1] = replace(turns[-1], message={**turns[-1].message, "tool_calls": calls})
            else:
                turns.append(turn)
    return turns


def read_system(value: Any) -> str:
    """A system prompt that is given beside the messages: a text, parts, or Gemini's content."""
    value = structured(value) if _are_parts(structured(value)) else value
    if isinstance(value, dict) and value.keys() & _BODIES:
        value = value.get("parts") or value.get("content")
    return "\n".join(message_text(t.message) for t in _turns(0, _message("system", value)))


def read_response(value: Any) -> tuple[str, list[Turn]]:
    """A response's text, and the calls and results of tools that the provider ran within it.

    A text stays as it is unless it spells a provider's form: a model may well write JSON.
    """
    if is_list_of(value, str):
        value = _only(value)
    if isinstance(value, str):
        spelled = structured(value)
        if spelled is value and _STARTS_AS_ANSWER.match(value):
            raise InputError("the response looks like a list of messages, but is not valid JSON")
        if _PRINTED_OBJECT.match(value):
            raise InputError("the response is a printed Python object; save its model_dump()")
        if not _spells_response(spelled):
            return value, []
        value = spelled
    if not isinstance(value, dict | list) or all(map(_is_written_call, _items(value))):
        return as_text(value), []
    items = _answer_items(value)
    if items is None:
        raise InputError(
            f"the response is {_named(value)}, which is no provider's form; give it as text"
        )
    turns = read_chat(items)
    if others := {turn.message["role"] for turn in turns} - {"assistant", "tool"}:
        raise InputError(f'the response holds a {min(others)} message; give a chat as "messages"')
    return split_answer(turns)


def split_answer(turns: Sequence[Turn]) -> tuple[str, list[Turn]]:
    """All that the assistant says in ``turns``, and apart from it the calls that have results."""
    answered = {call.id for call in answered_calls([turn.message for turn in turns]).values()}
    said, tool_turns = [], []
    for turn in turns:
        if turn is turns[-1]:  # no result follows it, though calls without ids all look alike
            answered = set()
        if turn.message["role"] != "assistant":
            tool_turns.append(turn)
            continue
        calls = logged_calls(turn.message)
        if done := [call for call in calls if call.get("id") in answered]:
            tool_turns.append(Turn(turn.position, _message("assistant", None, tool_calls=done)))
        waiting = [call for call in calls if call.get("id") not in answered]
        said.append(
            text_with_calls({"content": turn.message.get("content"), "tool_calls": waiting})
        )
    return "\n\n".join(filter(None, said)), tool_turns


def read_tools(value: Any) -> list[dict[str, Any]] | None:
    """A cell of function descriptions as a list, or ``None`` if it has none."""
    tools = structured(value)
    tools = [tools] if isinstance(tools, dict) else tools or []
    if isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools):
        tools = [function for tool in tools for function in _functions(tool)]
        if all(isinstance(tool, dict) and isinstance(function_of(tool), dict) for tool in tools):
            return tools or None
    raise InputError('"tools" must be a JSON list of objects that each describe a function')


def _functions(tool: dict[str, Any]) -> list[Any]:
    fields = _fields(tool)
    if spec := _fields(fields.get("tool_spec")):  # Bedrock
        schema = _fields(spec.pop("input_schema", None)).get("json", {})
        return [spec | {"parameters": schema}]
    if is_list_of(declared := fields.get("function_declarations"), dict):  # Gemini
        return _items(without_nulls(declared))
    return [tool]


def _items(value: Any) -> list[Any]:
    if is_list_of(value, list) and len(value) == 1 and not _is_pair(value[0]):
        value = value[0]  # BFCL wraps the messages in a list of turns
    return value if isinstance(value, list) else [value]


def _is_pair(item: Any) -> bool:
    """Whether it is LangChain's shorthand, such as ``("human", "Hi")``."""
    return isinstance(item, list) and len(item) == 2 and str(item[0]) in _ROLES


def _unwrapped(item: Any) -> dict[str, Any]:
    """A message without what LangChain's ``dumpd`` or ``messages_to_dict`` puts around it."""
    if not isinstance(item, dict):
        return _message(*item) if _is_pair(item) else {}
    if "lc" in item and isinstance(item.get("kwargs"), dict) and is_list_of(item.get("id"), str):
        return {"type": item["id"][-1], **item["kwargs"]}
    if item.keys() == {"type", "data"} and isinstance(item["data"], dict):
        return {"type": item["type"], **item["data"]}
    return item


def _role_of(item: Any) -> str:
    """A message's role as it is written, or ``""`` if ``item`` is no message."""
    message = _unwrapped(item)
    if not message.keys() & _BODIES:
        return ""
    if isinstance(message.get("role"), str):
        return str(message["role"])
    kind = re.sub(r"Message(Chunk)?$", "", str(message.get("type"))).lower()  # LangChain
    is_gemini = "parts" in message and message.keys() <= {"parts", "role"}
    return kind if kind in _ROLES else "user" * is_gemini


def _is_item(item: Any) -> bool:
    """Whether it is a message, or one of the typed items that the Responses API lists with them."""
    return bool(_role_of(item)) or (isinstance(item, dict) and isinstance(item.get("type"), str))


def _only_adds_calls(last: Turn, turn: Turn) -> bool:
    calls = last.message.get("tool_calls") or []
    is_open = last.message["role"] == "assistant" and isinstance(calls, list)
    return is_open and "tool_calls" in turn.message


def _message(role: str, content: Any, **others: Any) -> dict[str, Any]:
    return {"role": role, "content": content} | {k: v for k, v in others.items() if v}


def _turns(position: int, item: dict[str, Any]) -> Iterator[Turn]:
    if not (written := _role_of(item)):
        parts = _Parts(position, "assistant")
        parts.add(item)
        yield from parts.turns({}, keep_empty=False)
        return
    if not (role := _ROLES.get(written.strip().lower())):
        raise InputError(
            f'the role "{written[:40]}" is unknown; expected system, user, assistant or tool'
        )
    if media := [key for key in ("images", "audio") if item.get(key)]:
        raise InputError(f'a message holds "{media[0]}"; only text can be read')
    content = item.get("content") if item.get("parts") is None else item["parts"]
    content = content or item.get("refusal") or content
    # OpenAI's own messages keep their other keys, such as a name, since chat templates show them.
    is_openai = item.get("type") is None and "role" in item
    kept = {k: v for k, v in item.items() if k != "parts"} if is_openai else {}
    is_text = isinstance(content, str | None)
    if role in TOOL_ROLES and (is_text or not _holds_results(content)):
        yield Turn(position, kept | _result({**item, "content": content}) | {"role": role})
        return
    calls = [_standard_call(call) for call in _listed_calls(item)]
    if is_text:
        own = {"content": content} if content is not None or not is_openai else {}
        yield Turn(position, kept | {"role": role} | own | ({"tool_calls": calls} if calls else {}))
        return
    parts = _Parts(position, role)
    for part in content if isinstance(content, list) else [content]:
        parts.add(part)
    # LangChain lists a call both in the provider's content and by itself.
    parts.calls += [call for call in calls if call.get("id") not in parts.call_ids]
    yield from parts.turns(kept, keep_empty=True)


def _listed_calls(item: dict[str, Any]) -> list[Message]:
    """The calls beside a message's content. LangChain keeps those it did not parse elsewhere."""
    calls = logged_calls({"tool_calls": item.get("tool_calls")})
    calls += logged_calls({"tool_calls": item.get("invalid_tool_calls")})
    if not all(isinstance(call.get("id"), str | int | None) for call in calls):
        raise InputError('the "id" of a tool call must be text')
    return calls or logged_calls(_fields(item.get("additional_kwargs")))


def _standard_call(call: Message) -> Message:
    if "custom" in call:
        return _call({"id": call.get("id")} | _fields(call["custom"]))
    return _call(_fields(call)) if "args" in call else call


@dataclass
class _Parts:
    """Sorts one message's parts into turns. A result ends the turn before it."""

    position: int
    role: str
    texts: list[str] = field(default_factory=list)
    calls: list[Message] = field(default_factory=list)
    call_ids: set[str] = field(default_factory=set)
    done: list[Turn] = field(default_factory=list)
    is_cited: bool = False

    def add(self, part: Any) -> None:
        kind, body = _kind(part)
        if kind in _TEXTS:
            self.texts.append(_text(kind, body))
            self.is_cited |= bool(body.get("citations"))
        elif kind == "citations_content":  # Bedrock
            self.texts.append(_result_text(body.get("content")))
            self.is_cited = True
        elif kind == "guard_content":
            self.add(_fields(body.get("text")) or body)
        elif kind in _DOCUMENTS:
            self.done.append(Turn(self.position, _message("user", _document(kind, body)), True))
        elif kind in _CALLS | _CALLS_WITH_RESULTS:
            self.calls.append(call := _call({"name": kind.removesuffix("_call")} | body))
            self.call_ids.add(call.get("id", ""))
            if kind in _CALLS_WITH_RESULTS:
                self._add_result(_provider_result(kind, body))
        elif kind in _RESULTS:
            self._add_result(body, strict=kind not in ("function_response", "server_tool_result"))
        elif kind not in _UNSAID:
            raise _refusal(kind)

    def turns(self, kept: Message, *, keep_empty: bool) -> list[Turn]:
        if self.texts or self.calls or (keep_empty and not self.done):
            self._end_turn(kept)
        return self.done

    def _add_result(self, body: dict[str, Any], *, strict: bool = False) -> None:
        if self.role == "assistant" and (self.texts or self.calls):
            self._end_turn({})
        self.done.append(Turn(self.position, _result(body, strict=strict)))

    def _end_turn(self, kept: Message) -> None:
        text = _joined(self.texts, self.is_cited) or (None if self.calls else "")
        message = _message(self.role, text, tool_calls=self.calls)
        self.done.append(Turn(self.position, {**kept, **message}))
        self.texts, self.calls = [], []


def _fields(value: Any) -> dict[str, Any]:
    """An object's fields in snake case, without the nulls that ``model_dump`` writes."""
    fields = value.items() if isinstance(value, dict) else ()
    return {
        re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(key)).lower(): item
        for key, item in fields
        if item is not None
    }


def _kind(part: Any) -> tuple[str, dict[str, Any]]:
    """A part's kind, and the fields that describe it."""
    if not isinstance(part, dict):
        return ("list", {}) if isinstance(part, list) else ("text", {"text": as_text(part)})
    fields = _fields(part)
    if "type" in fields:
        return str(fields["type"]), fields
    if fields.get("thought"):
        return "thought", fields
    if "text" in fields:
        return "text", fields
    kind = min(fields, key=lambda key: (key in _UNSAID, key not in _KINDS), default="text")
    return kind, _fields(fields.get(kind))


def _refusal(kind: str) -> InputError:
    return InputError(
        f'a message holds a part of the kind "{kind[:40]}"; '
        "only text, tool calls and their results can be read"
    )


def _named(value: Any) -> str:
    if isinstance(value, dict):
        return f"an object with the keys {', '.join(map(str, value))[:80] or '(none)'}"
    return f"a list of {_named(value[0])}" if is_list_of(value, dict) else repr(value)[:40]


def _text(kind: str, body: dict[str, Any]) -> str:
    text = body.get(kind if kind == "refusal" else "text", "")
    if not isinstance(text, str):
        raise InputError(f"a text part holds {_named(text)}; expected text")
    return text


def _joined(texts: Sequence[str], is_cited: bool = False) -> str:
    """Parts with a line break between those that would otherwise run into each other.

    An answer with citations is cut into parts in mid-sentence, and those do run on.
    """
    pieces: list[str] = []
    for text in filter(None, texts):
        last = pieces[-1][-1] if pieces else " "
        is_apart = last.isspace() or text[0].isspace() or text[0] in ".,;:!?)"
        pieces.append(text if is_apart or (is_cited and last not in ".!?") else "\n" + text)
    return "".join(pieces)


def _document(kind: str, body: dict[str, Any]) -> str:
    """An attached text or a search result, under its title."""
    source = _fields(body.get("source"))
    text = body.get("content") or body.get("text") or source.get("content") or source.get("text")
    if source.get("type") == "text":
        text = source.get("data")
    if not text:
        raise InputError(f'a "{kind}" part holds a file or a link to one; only text can be read')
    headings = (body.get(key) for key in ("title", "name", "source", "context"))
    return "\n".join([*(h for h in headings if h and isinstance(h, str)), _result_text(text)])


def _first(body: dict[str, Any], *keys: str) -> Any:
    return next((body[key] for key in keys if body.get(key) is not None), None)


def _call(body: dict[str, Any]) -> dict[str, Any]:
    given = _first(body, "call_id", "tool_use_id", "id")
    arguments = _first(body, "arguments", "input", "args")
    if arguments is None:
        arguments = {"queries": body["queries"]} if "queries" in body else {}
    function = {"name": body.get("name"), "arguments": as_text(arguments)}
    return ({"id": str(given)} if given else {}) | {"type": "function", "function": function}


def _provider_result(kind: str, body: dict[str, Any]) -> dict[str, Any]:
    """The result within a call that OpenAI ran itself."""
    found = body.get("results")
    if kind == "file_search_call" and not isinstance(found, list):
        raise InputError(f'a "{kind}" lacks its results; request them with "{kind}.results"')
    files = [_fields(one) for one in found or ()]
    texts = [_joined([as_text(one.get("filename")), as_text(one.get("text"))]) for one in files]
    output = "\n\n".join(texts) or _first(body, "output", "error")
    return body | {"call_id": body.get("id"), "output": output, "is_error": body.get("error")}


def _result(body: dict[str, Any], *, strict: bool = False) -> dict[str, Any]:
    """A tool's message. If ``strict``, a list in it is parts, and never the tool's data."""
    if "response" in body and body.get("parts"):  # Gemini's, for media
        raise _refusal("inline_data")
    value = _first(body, "content", "output", "response")
    given = _first(body, "tool_call_id", "tool_use_id", "call_id")
    failed = body.get("is_error") or body.get("status") in ("error", "failed")
    is_parts = _are_parts(value) or (strict and isinstance(value, list))
    return _message(
        "tool",
        _result_text(value) if is_parts or is_list_of(value, str) else as_text(value),
        tool_call_id=given or (body.get("id") if "response" in body else None),
        name=_first(body, "name", "tool_name"),
        is_error=bool(failed or _fields(body.get("response")).get("error")),
    )


def _result_text(content: Any) -> str:
    texts = []
    for part in content if isinstance(content, list) else [content]:
        kind, body = _kind(part)
        if kind == "json":
            texts.append(as_text(part.get("json")))
        elif kind in _TEXTS | _DOCUMENTS:
            texts.append(_text(kind, body) if kind in _TEXTS else _document(kind, body))
        else:
            raise _refusal(kind)
    return _joined(texts)


def _are_parts(value: Any) -> bool:
    """Whether it is a list of parts. A tool's own records may have a "type" or a "text" too."""

    def is_part(item: Any) -> bool:
        kind, fields = _kind(item)[0], _fields(item).keys()
        if "type" not in fields:
            return len(fields - {"thought", "thought_signature"}) == 1 and kind in _KINDS
        if kind in _MEDIA | _DOCUMENTS:
            return not fields.isdisjoint(_MEDIA_KEYS)
        return kind in _TEXTS and not fields.isdisjoint({"text", "refusal"})

    return isinstance(value, list) and any(map(is_part, value))


def _holds_results(content: Any) -> bool:
    return is_list_of(content, dict) and any(_kind(part)[0] in _RESULTS for part in content)


def _is_written_call(item: Any) -> bool:
    """Whether it is a call in the JSON that models write, which is then its text."""
    if not isinstance(item, dict) or item.get("type") not in (None, "function"):
        return False
    keys = _fields(function_of(item)).keys()
    return "name" in keys and not keys.isdisjoint({"arguments", "parameters"})


def _only(choices: list[Any]) -> Any:
    if len(choices) > 1:
        raise InputError(f"the response is a list of {len(choices)}; give each a row of its own")
    return choices[0]


def _enveloped(value: Any) -> list[Any] | None:
    """The messages or items inside a provider's whole reply; ``None`` if it is not one."""
    reply = _fields(value)
    choices, candidates, output = (reply.get(key) for key in ("choices", "candidates", "output"))
    if is_list_of(choices, dict) and _items(choices)[0].keys() & _CHOICE_KEYS:
        choice = _only(_items(choices))
        if "delta" in choice:
            raise InputError("the response is one chunk of a stream; give the whole answer")
        return [choice.get("message") or _message("assistant", choice.get("text"))]
    if is_list_of(candidates, dict) and _role_of(_items(candidates)[0].get("content")):
        # Gemini's SDK may have run the user's functions, after the last turn that has text.
        history = _items(reply.get("automatic_function_calling_history", []))
        asked = [i for i, m in enumerate(history) if _is_user_text(m)]
        return [*history[max(asked, default=-1) + 1 :], _only(_items(candidates))["content"]]
    if isinstance(output, list) and (reply.get("object") == "response" or is_chat(output)):
        return output
    if "done" in reply and "model" in reply and "response" in reply:  # Ollama's /api/generate
        return [_message("assistant", reply["response"])]
    message = _fields(output).get("message") or reply.get("message")  # Bedrock; Ollama
    return [message] if _role_of(message) else None


def _is_user_text(message: Any) -> bool:
    return any(turn.message["role"] == "user" for turn in read_chat([message]))


def _answer_items(value: Any) -> list[Any] | None:
    """What a response consists of, as a chat; ``None`` if its form is unknown."""
    items = _items(value)
    if len(items) == 1 and (inside := _enveloped(items[0])) is not None:
        return inside
    if is_chat(items):
        is_choice = all(_ROLES.get(_role_of(item).lower()) == "assistant" for item in items)
        is_output = all(_unwrapped(item).get("type") == "message" for item in items)
        return [_only(items)] if is_choice and not is_output else items
    typed = any(str(_fields(item).get("type")) in _KINDS for item in items)
    return [_message("assistant", items)] if typed or _are_parts(items) else None


def _spells_response(value: Any) -> bool:
    """Whether parsed JSON is a provider's form beyond doubt, and not what a model wrote."""
    if is_chat(value):
        return all(_role_of(item).lower() in ("", *_ROLES) for item in _items(value))
    if isinstance(value, list):
        return _are_parts(value) and all(str(_fields(p).get("type")) in _KINDS for p in value)
    return _enveloped(value) is not None
