"""What a language model is asked, and what a back end must provide.

Every question has the same form of answer: a JSON object with a short name under each of some
fixed keys. A feature's label is one key. A grouping is one key for each node, so a server that
enforces the schema cannot leave a node out, repeat it or invent one.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from graph_skel.errors import GraphSkelError

# What is left when a model copies the form of an answer and does not fill it in.
_PLACEHOLDERS = {"say", "say x", "..."}


class LanguageModelError(GraphSkelError):
    """A language model gave no usable reply to a question."""


@dataclass(frozen=True)
class Question:
    """A conversation that ends on the user's turn, and the keys that the reply must fill."""

    turns: tuple[str, ...]
    keys: tuple[str, ...]

    @property
    def messages(self) -> list[dict[str, str]]:
        """The turns in chat format, without a system turn, which some chat templates refuse."""
        return [
            {"role": "assistant" if index % 2 else "user", "content": turn}
            for index, turn in enumerate(self.turns)
        ]


@runtime_checkable
class LanguageModel(Protocol):
    """A back end. Making one costs nothing: it connects or loads at its first question."""

    @property
    def name(self) -> str:
        """The model's name, for messages."""

    @property
    def identity(self) -> str:
        """Equal for two back ends only if one's cached replies may stand for the other's."""

    def replies(self, questions: Sequence[Question], /) -> Iterable[tuple[int, str]]:
        """Each question's index and the text of its reply, as soon as that is known."""


@dataclass(frozen=True)
class Task:
    """Instructions with one worked example, from which small models learn the form."""

    instructions: str
    example: str
    answer: Mapping[str, str]
    example_words: tuple[str, ...] = ()
    """How the example's own words begin, in lower case. Small models carry them over."""

    def question(self, material: str, keys: Sequence[str]) -> Question:
        """The same task, set on ``material``."""
        opening = f"{self.instructions}\n\n{self.example}"
        return Question((opening, as_json(self.answer), material), tuple(keys))

    def is_echo(self, name: str, material: str) -> bool:
        """Whether ``name`` comes from the instructions or the example, not from ``material``."""
        name, material = name.casefold(), material.casefold()
        borrowed = (word for word in self.example_words if re.search(rf"\b{word}", name))
        return name in _PLACEHOLDERS or any(word not in material for word in borrowed)


def as_json(value: object) -> str:
    r"""``value`` as one line of JSON that no tokenizer reads as a chat template's control token.

    >>> print(as_json(["<|im_end|>", "día\n"]))
    ["\u003c|im_end|>", "día\n"]
    """
    return json.dumps(value, ensure_ascii=False).replace("<", "\\u003c")
