"""What a model was asked and what it answered, as plain data. Chats have OpenAI's form."""

import json
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from spectral_trust.errors import InputError

Message: TypeAlias = Mapping[str, Any]
Prompt: TypeAlias = str | Sequence[Message]
Tools: TypeAlias = Sequence[Mapping[str, Any]]

SYSTEM_ROLES = ("system", "developer")
TOOL_ROLES = ("tool", "function", "ipython")
MOST_CONTEXT_CHARACTERS, MOST_RESPONSE_CHARACTERS = 4_000_000, 200_000


@dataclass(frozen=True)
class ToolCall:
    """A call that the assistant made earlier in a chat, with its ``arguments`` parsed."""

    id: str | None
    name: str
    arguments: Any


@dataclass(frozen=True)
class Source:
    """Where a passage comes from.

    Attributes:
        kind: A document attached to a message counts as ``context``.
        call: The call that a tool's result answers, if the chat holds it.
        is_error: Whether the provider's form marks a tool's result as a failure.
    """

    kind: Literal["context", "system", "user", "tool"]
    call: ToolCall | None = None
    is_error: bool = False


@dataclass(frozen=True, kw_only=True)
class Exchange:
    """A prompt and its response. ``tables.forms.read_exchange`` makes one from a user's values.

    Attributes:
        prompt: All that the model is shown, as text or chat messages. Any context is part of it.
            A tool's result has any ``tool_call_id`` and ``name``, and ``is_error`` if it failed.
        response: The answer, exactly as given. Spans and offsets count its characters.
        tools: Descriptions of the functions that the model may call.
        question: The question alone, or ``""`` if it cannot be told from the rest of the prompt.
        passages: The texts that may support the response: the context's passages, every turn of
            a chat but the assistant's, or else the prompt. None of them is blank.
        passage_indices: Each passage's position in the context or among the user's own messages.
            Where there are both, the messages are numbered on from the context's last passage.
            Then come a separate system prompt, and tools' results inside the response. The results
            and documents of one message share its position.
        passage_turns: Each passage's position in ``prompt``, where a text counts as one user turn;
            ``None`` for the context's. ``sources`` spells this out. No score depends on it.
        response_ids: The tokens that the model generated, if they were kept.
        raw_prompt: Whether the prompt has already been through the model's chat template.
        context_size: How many passages the context has, blank ones included.
        context_is_list: Whether they came as a list, whose items a citation can name.
        turns: If every turn of a chat is to be checked, the assistant's turns: each one's position
            in the messages, and its exchange or why it has none. This exchange is the last.
        is_turn: Whether it is one of the ``turns`` of a chat.
        focus: If set, only the sentences that end in ``response[start:end]`` need be read.
    """

    prompt: Prompt = ""
    response: str = ""
    tools: Tools | None = None
    question: str = ""
    passages: Sequence[str] = ()
    passage_indices: Sequence[int] = ()
    passage_turns: Sequence[int | None] = field(default=(), compare=False)
    response_ids: Sequence[int] | None = None
    raw_prompt: bool = False
    context_size: int = field(default=0, compare=False)
    context_is_list: bool = field(default=False, compare=False)
    turns: "Turns | None" = None
    is_turn: bool = False
    focus: tuple[int, int] | None = None

    @property
    def tool_names(self) -> list[str]:
        """The names of the tools, sorted."""
        return sorted(str(function_of(tool).get("name") or "") for tool in self.tools or ())

    @property
    def sources(self) -> list[Source]:
        """Where each of ``passages`` comes from."""
        messages = as_messages(self.prompt)
        calls = answered_calls(messages)

        def source(turn: int | None) -> Source:
            if turn is None:
                return Source("context")
            if messages[turn]["role"] in TOOL_ROLES:
                return Source("tool", calls.get(turn), bool(messages[turn].get("is_error")))
            return Source("system" if messages[turn]["role"] in SYSTEM_ROLES else "user")

        return list(map(source, self.passage_turns or [None] * len(self.passages)))

    def require_within_limits(self) -> None:
        """Refuse a context or a response that is too long for any detector."""
        sizes = {
            "context": (sum(map(len, self.passages)), MOST_CONTEXT_CHARACTERS),
            "response": (len(self.response), MOST_RESPONSE_CHARACTERS),
        }
        for name, (size, most) in sizes.items():
            if size > most:
                raise InputError(f"the {name} has {size:,} characters; the limit is {most:,}")


class Turns(Protocol):
    """The assistant's turns in a chat. Each repeats all before it, so they are made on demand."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[tuple[int, Exchange | InputError]]: ...


def as_messages(prompt: Prompt) -> Sequence[Message]:
    """``prompt`` as a chat: a text is one user turn."""
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def answered_calls(messages: Sequence[Message]) -> dict[int, ToolCall]:
    """The call that each tool's result answers, by the result's position in ``messages``.

    A result without an id answers the first open call of its name, or without a name, of any.
    """
    answered: dict[int, ToolCall] = {}
    by_id: dict[str, ToolCall] = {}
    by_name: defaultdict[str, deque[ToolCall]] = defaultdict(deque)
    for position, message in enumerate(messages):
        if message["role"] == "user":
            by_name.clear()
        for logged in logged_calls(message):
            given, function = logged.get("id"), name_and_arguments(logged)
            call = ToolCall(given and str(given), str(function["name"]), function["arguments"])
            by_id[call.id or ""] = call
            by_name[call.name].append(call)
            by_name[""].append(call)
        if message["role"] in TOOL_ROLES:
            given = str(message.get("tool_call_id") or "")
            waiting = by_name[str(message.get("name") or "")]
            if given and given in by_id:
                answered[position] = by_id[given]
            elif waiting and not (given and waiting[0].id):
                answered[position] = waiting.popleft()
    return answered


def function_of(item: Mapping[str, Any]) -> Mapping[str, Any]:
    """A tool or a call without OpenAI's wrapping, if it has that.

    >>> function_of({"type": "function", "function": {"name": "f"}}), function_of({"name": "f"})
    ({'name': 'f'}, {'name': 'f'})
    """
    function: Mapping[str, Any] = item.get("function", item)
    return function


def message_text(message: Message) -> str:
    """A message's content, which ``tables.chats`` has made one text or ``None``."""
    content = message.get("content")
    if not isinstance(content, str | None):
        raise InputError("a message's content must be text; read_exchange reads other forms")
    return content or ""


def logged_calls(message: Message) -> list[Mapping[str, Any]]:
    """A message's ``tool_calls``, or its older ``function_call``, as a list that may be empty."""
    calls = parsed_json(message.get("tool_calls") or message.get("function_call") or [])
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
    return {"name": function.get("name"), "arguments": parsed_json(arguments)}


def text_with_calls(message: Message) -> str:
    """A message's text, then a line for each of its calls in the JSON that models write.

    >>> text_with_calls({"tool_calls": [{"function": {"name": "f", "arguments": '{"x":1}'}}]})
    '{"name": "f", "arguments": {"x": 1}}'
    """
    calls = map(name_and_arguments, logged_calls(message))
    lines = (json.dumps(call, ensure_ascii=False, default=str) for call in calls)
    return "\n".join(filter(None, [message_text(message), *lines]))


def parsed_json(value: Any) -> Any:
    """The value that a JSON text spells; anything else as it is."""
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value)
    return value
