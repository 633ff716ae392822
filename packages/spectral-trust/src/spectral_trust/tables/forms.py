"""One exchange from the cells of a table's row, a Python call or a request."""

import os
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from spectral_trust.errors import InputError, NothingToCheckError
from spectral_trust.exchange import (
    Exchange,
    Prompt,
    as_messages,
    logged_calls,
    message_text,
    text_with_calls,
)
from spectral_trust.tables.cells import as_text, column_key, is_list_of, plain, structured
from spectral_trust.tables.chats import (
    Turn,
    is_chat,
    read_chat,
    read_response,
    read_system,
    read_tools,
    split_answer,
)
from spectral_trust.tables.columns import PLACEHOLDER, Columns, by_key
from spectral_trust.text.search import absent_from

# What one row may hold, as the keywords of a Python call.
CELLS = (
    *("prompt", "messages", "system", "context", "question", "response"),
    *("tools", "response_ids", "raw_prompt", "every_turn"),
)
# Where a prompt may stand, best first. BFCL keeps its messages under "question". The last three
# are Gemini's, RAGAS's, and DeepEval's or the Responses API's.
PROMPTS = ("messages", "prompt", "question", "contents", "user_input", "input")
_SYSTEMS = ("system", "system_prompt", "system_instruction", "systeminstruction")
# In a table that compares models, "system" says which one answered: "gpt-4o", "RAG v2".
_SYSTEM_NAME = re.compile(r"(?a)[\w./:+()-]+( [\w./:+()-]+)?(?<![.:])")
_STARTS_AS_CHAT = re.compile(r"""\s*\[+\s*\{\s*["'](role|content)["']\s*:""")
# DeepEval saves a list of passages joined by bars. Those of a Markdown table divide nothing.
_BAR = re.compile(r"(?<![ |:-])\|(?![ |:-])")
_DEEPEVAL_SOURCE = re.compile(r"\Adeepeval_source=(.*?),deepeval_context=")
# Each turn is read beside all before it, so the work grows with the product of turns and length.
_MOST_TURNS, _MOST_TURN_CHARACTERS = 1000, 100_000_000


def read_exchange(
    cells: Mapping[str, Any], columns: Columns | None = None, *, responses: bool = True
) -> Exchange:
    """The exchange that ``cells`` describe, or an ``InputError`` that says what is wrong.

    Args:
        cells: Values by column name: ``prompt`` (text or messages), ``messages``, ``system``,
            ``context`` (a text or a list of passages), ``question``, ``tools`` and ``response``
            (text, or a provider's message or whole reply). ``None`` counts as absent.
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
    try:
        given = _prompt(cells, columns)
        if responses and _is_set("every_turn", cells, columns) and not isinstance(given, str):
            return _with_turns(cells, columns, given)
        return _exchange(cells, columns, given, responses)
    except RecursionError as error:
        raise InputError("the row's values are nested too deeply") from error


def read_context(cells: Mapping[str, Any], columns: Columns) -> list[str] | None:
    """The context's passages, blank ones included, from ``cells`` by key; ``None`` if absent."""
    value, keys = columns.cell(cells, "context"), columns.keys_in(cells, "context")
    if value is None:
        return None if all(cells[key] is None for key in keys) else []
    listed = structured(value)
    # A text that spells other data, such as a list of numbers, is one passage.
    is_passages = isinstance(value, list) or listed == [] or is_list_of(listed, str | dict)
    passages = list(map(as_text, listed if is_passages else [value]))
    if columns.context or cells.keys().isdisjoint({"actual_output", "retrieval_context"}):
        return passages
    if listed is value and not is_passages and not re.search(r"(?m)^\|.*\|$", passages[0]):
        passages = _BAR.split(passages[0])
    return [_DEEPEVAL_SOURCE.sub(r"\1: ", passage) for passage in passages]


def holds_chat(cells: Mapping[str, Any]) -> bool:
    """Whether ``cells`` by key have a chat where a provider or RAGAS logs one, answer included."""
    return any(is_chat(cells.get(key)) for key in ("contents", "user_input", "input"))


def _is_set(switch: str, cells: Mapping[str, Any], columns: Columns) -> bool:
    """Whether the row, or else the table's ``columns``, turn ``switch`` on."""
    written = as_text(cells.get(switch)).strip().lower()
    if switch == "every_turn" and written not in ("", "true", "false", "1", "0"):
        raise InputError(f'"{switch}" is "{written[:40]}"; expected true or false')
    return bool(getattr(columns, switch)) or written in ("true", "1")


@dataclass(frozen=True)
class _Turns:
    """The assistant's turns at ``positions`` of ``chat``. One past its end is the response cell."""

    cells: Mapping[str, Any]
    columns: Columns
    chat: list[Turn]
    positions: list[int]

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[tuple[int, Exchange | InputError]]:
        return ((position, self.read(position)) for position in self.positions)

    def read(self, position: int) -> Exchange | InputError:
        is_last = position == self.positions[-1] >= self.chat[-1].position
        until = None if is_last else position
        try:
            exchange = _exchange(self.cells, self.columns, self.chat, True, until)
        except InputError as error:
            return error
        return replace(exchange, is_turn=True)


def _with_turns(cells: Mapping[str, Any], columns: Columns, chat: list[Turn]) -> Exchange:
    """The exchange of the assistant's last turn, with all of its turns. The user may have ended."""
    said = [turn for turn in chat if turn.message["role"] == "assistant"]
    positions = sorted({turn.position for turn in said if text_with_calls(turn.message).strip()})
    if columns.cell(cells, "response") is not None and chat[-1].message["role"] != "assistant":
        positions.append(chat[-1].position + 1)
    if not positions:
        raise InputError("the assistant says nothing in the messages")
    turns = _Turns(cells, columns, chat, positions)
    if isinstance(last := turns.read(positions[-1]), InputError):
        raise last
    size = sum(map(len, last.passages)) + sum(len(message_text(turn.message)) for turn in said)
    if len(turns) > _MOST_TURNS or len(turns) * size > _MOST_TURN_CHARACTERS:
        raise InputError(
            f"the chat has {len(turns):,} assistant turns and {size:,} characters; the limits are "
            f"{_MOST_TURNS:,} turns, and {_MOST_TURN_CHARACTERS:,} for the product of the two"
        )
    return replace(last, turns=turns)


def _exchange(
    cells: Mapping[str, Any],
    columns: Columns,
    given: str | list[Turn],
    responses: bool,
    until: int | None = None,
) -> Exchange:
    """With ``until``, the response is the message at that position, and later ones are unseen."""
    context = read_context(cells, columns)
    question = _question(columns.cell(cells, "question"))
    is_text = isinstance(given, str)
    turns = [Turn(0, as_messages(given)[0])] if isinstance(given, str) else given
    next_position = turns[-1].position + 1
    response, tool_turns = read_response(columns.cell(cells, "response") if responses else None)
    if until is not None:
        turns = [turn for turn in turns if turn.position <= until]
        question, response, tool_turns = "", "", []
    turns, response = _split_off_answer(turns, response)
    is_raw = _is_set("raw_prompt", cells, columns)
    system = "" if is_raw or (is_text and columns.prompt_columns) else _system(cells, is_text)
    if system.strip() and system not in (turn.message.get("content") for turn in turns[:1]):
        turns = [Turn(next_position, {"role": "system", "content": system}), *turns]
        next_position += 1
    turns += [replace(turn, position=next_position) for turn in tool_turns]

    asked: Prompt = [turn.message for turn in turns]
    if isinstance(given, str) and len(turns) == 1:
        asked = given
    elif is_text and not given:  # the question takes the place of the prompt that the row lacks
        asked = [turn.message if turn.position else as_messages(question)[0] for turn in turns]
    prompt = asked
    # Named prompt columns are the whole prompt, unless the context's column is named as well.
    if context and (columns.context or not columns.prompt_columns):
        prompt = _with_context(asked, context, question)
    if not (prompt.strip() if isinstance(prompt, str) else prompt):
        if until is not None:
            raise NothingToCheckError("nothing comes before this turn")
        raise InputError("the question has no context" if question else "the prompt is empty")
    if is_raw and not (isinstance(prompt, str) and prompt == asked):
        raise InputError("a raw prompt must be one text that already holds any context")
    if responses and not response.strip():
        raise InputError("the response is empty")
    tools = read_tools(columns.cell(cells, "tools"))
    passages = _passages(context, turns, is_text)
    ids = structured(cells.get("response_ids")) if responses and until is None else None
    is_listed = isinstance(structured(columns.cell(cells, "context")), list)
    return Exchange(
        prompt=prompt,
        response=response if responses else "",
        tools=tools,
        question=question or _find_question(asked, context or [], bool(tools)),
        passages=[text for text, _, _ in passages],
        passage_indices=[index for _, index, _ in passages],
        passage_turns=[turn for _, _, turn in passages],
        response_ids=ids if is_list_of(ids, int) else None,
        raw_prompt=is_raw,
        context_size=len(context or ()),
        context_is_list=is_listed or len(context or ()) > 1,
    )


def _has_no_text(value: Any) -> bool:
    """Whether ``str`` would give only a name or an address, as of a path, a file or a generator."""
    if value is None or isinstance(value, str | bytes | list | dict):
        return False
    return isinstance(value, os.PathLike | Iterable) or str(value) == object.__repr__(value)


def _prompt(cells: Mapping[str, Any], columns: Columns) -> str | list[Turn]:
    """The prompt before any context is added to it; ``""`` if the row has none."""

    def text(name: str) -> str:
        value = cells.get(column_key(name))
        listed: Any = structured(value) if columns.prompt_columns else value
        return "\n\n".join(listed) if is_list_of(listed, str) else as_text(value)

    if columns.template is not None:
        return PLACEHOLDER.sub(lambda match: text(match[1]), columns.template)
    if len(columns.prompt) > 1:
        return "\n\n".join(filter(None, map(text, columns.prompt)))
    name = next(
        (n for n in columns.prompt or _usual_prompts(cells) if cells.get(column_key(n))), ""
    )
    value = cells.get(column_key(name))
    if is_chat(value) and (turns := read_chat(value)):
        return turns
    is_broken = isinstance(value, str) and _STARTS_AS_CHAT.match(value)
    is_request = isinstance(value, dict) and value.keys() & {"messages", "contents"}
    if column_key(name) == "messages" or is_list_of(value, dict) or is_broken or is_request:
        raise InputError(f'"{name}" must be a JSON list of objects with a "role" and a "content"')
    # A plain "question" may need a context from another column, so alone it is no prompt.
    return "" if not name or (name == "question" and not columns.prompt) else text(name)


def _usual_prompts(cells: Mapping[str, Any]) -> list[str]:
    """``PROMPTS`` less what other tables mean: a document's "contents", and Alpaca's "input"."""
    is_other = {"contents": not is_chat(cells.get("contents")), "input": "instruction" in cells}
    return [name for name in PROMPTS if not is_other.get(name)]


def _system(cells: Mapping[str, Any], is_text: bool) -> str:
    """The system prompt that stands beside the prompt, or ``""``."""
    keys = [*_SYSTEMS, *["instructions"] * ("input" in cells)]  # as the Responses API has it
    system = read_system(next(filter(None, map(cells.get, keys)), ""))
    return "" if is_text and _SYSTEM_NAME.fullmatch(system) else system


def _question(value: Any) -> str:
    text = as_text(value)
    return text if text.strip() and not is_chat(value) else ""


def _split_off_answer(turns: list[Turn], response: str) -> tuple[list[Turn], str]:
    """A last assistant message is the response. Left in, it would be read as its own source."""
    if turns[-1].message["role"] != "assistant":
        return turns, response
    earlier = [turn for turn in turns if turn.position != turns[-1].position]
    said, tool_turns = split_answer(turns[len(earlier) :])
    if response.strip() not in ("", said.strip()):
        raise InputError("the messages end with another answer than the response; keep only one")
    return earlier + tool_turns, response if response.strip() else said


def _passages(
    context: Sequence[str] | None, turns: Sequence[Turn], is_text: bool
) -> list[tuple[str, int, int | None]]:
    """The texts that may support an answer, each with its index and its turn in ``Exchange``."""
    passages: list[tuple[str, int, int | None]] = [
        (text, index, None) for index, text in enumerate(context or ())
    ]
    for place, turn in enumerate(turns):
        # Beside a context, a prompt that is plain text only asks.
        only_asks = is_text and context is not None and not turn.position
        if turn.message["role"] != "assistant" and not only_asks:
            index = len(context or ()) + turn.position
            passages.append(
                (message_text(turn.message), index, None if turn.is_document else place)
            )
    return [passage for passage in passages if passage[0].strip()]


def _with_context(prompt: Prompt, context: Sequence[str], question: str = "") -> Prompt:
    """``prompt`` with the passages that it lacks put before it, or before its last user turn.

    A text prompt that gains passages also gains ``question``, at its end, if it lacks that.

    >>> _with_context("", ["It is red.", "It is big."], "Colour?")
    'It is red.\\n\\nIt is big.\\n\\nColour?'
    """
    shown = [prompt] if isinstance(prompt, str) else list(map(message_text, prompt))
    missing = absent_from(shown, context)
    if not missing:
        return prompt
    if isinstance(prompt, str):
        return "\n\n".join(filter(None, [*missing, prompt, *absent_from(shown, [question])]))
    turns = [i for i, message in enumerate(prompt) if message["role"] == "user"]
    if not turns:
        return [*prompt, {"role": "user", "content": "\n\n".join(missing)}]
    last = turns[-1]
    joined = {**prompt[last], "content": "\n\n".join([*missing, shown[last]])}
    return [*prompt[:last], joined, *prompt[last + 1 :]]


def _find_question(prompt: Prompt, context: Sequence[str], has_tools: bool) -> str:
    """The question of a row that has no column for it, or ``""`` if it does not stand alone.

    It stands alone where the material to answer from is elsewhere: in the context, in the tools,
    or in other turns of the chat.
    """
    turns = as_messages(prompt)
    asked: list[str] = []
    for message in turns:
        if message["role"] == "user":
            asked.append(message_text(message))
        elif message["role"] == "assistant" and not logged_calls(message):
            asked = []  # those have been answered
    if not asked:
        return ""
    # Of several turns in a row, the last may be a document sent after the question.
    question = next((t for t in reversed(asked) if t.rstrip().endswith(("?", "\uff1f"))), asked[-1])
    passages = [text for text in context if text.strip()]
    if passages:
        return question if absent_from([question], passages) == passages else ""
    others = sum(len(message_text(m)) for m in turns if m["role"] != "assistant") - len(question)
    is_alone = others > len(question) and "\n\n" not in question.strip()
    return question if has_tools or is_alone else ""
