"""What a model was asked and what it answered, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Message: TypeAlias = Mapping[str, Any]
Prompt: TypeAlias = str | Sequence[Message]
Tools: TypeAlias = Sequence[Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Exchange:
    """A prompt and its response. ``tables.forms.read_exchange`` makes one from a user's values.

    Attributes:
        prompt: All that the model is shown, as text or chat messages. Any context is part of it.
        response: The answer, exactly as given. Spans and offsets count its characters.
        tools: Descriptions of the functions that the model may call.
        question: The question alone, or ``""`` if it cannot be told from the rest of the prompt.
        passages: The texts that may support the response: the context's passages, every turn of
            a chat but the assistant's, or else the prompt. None of them is blank.
        passage_indices: Each passage's position in the context or among the messages. Where there
            are both, the messages are numbered on from the context's last passage.
        response_ids: The tokens that the model generated, if they were kept.
        raw_prompt: Whether the prompt has already been through the model's chat template.
    """

    prompt: Prompt = ""
    response: str = ""
    tools: Tools | None = None
    question: str = ""
    passages: Sequence[str] = ()
    passage_indices: Sequence[int] = ()
    response_ids: Sequence[int] | None = None
    raw_prompt: bool = False

    @property
    def tool_names(self) -> list[str]:
        """The names of the tools, sorted."""
        return sorted(str(function_of(tool).get("name") or "") for tool in self.tools or ())


def function_of(item: Mapping[str, Any]) -> Mapping[str, Any]:
    """A tool or a call without OpenAI's wrapping, if it has that.

    >>> function_of({"type": "function", "function": {"name": "f"}}), function_of({"name": "f"})
    ({'name': 'f'}, {'name': 'f'})
    """
    function: Mapping[str, Any] = item.get("function", item)
    return function
