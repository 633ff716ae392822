"""Which columns of a table hold what, and what its label values mean."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spectral_trust.errors import InputError
from spectral_trust.tables.cells import column_key

# What the model saw, in DeepEval's and RAGAS's tables. Beside it, "context" is only the ideal one.
RETRIEVED = ("retrieval_context", "retrievalcontext", "retrieved_contexts")
# Each role that a column can play, and what it is called when the user does not say.
USUAL_NAMES = {
    "context": (*RETRIEVED, "context", "contexts"),
    "question": ("question",),
    "response": ("response", "actual_output", "actualoutput"),
    "label": ("label",),
    "spans": ("spans",),
    "group": ("group",),
    "id": ("id",),
    "tools": ("tools", "function"),
    "answers": ("answers", "accepted_calls", "calls", "ground_truth"),
}
# Braces around anything but a name, such as a JSON example, stay text.
PLACEHOLDER = re.compile(r"\{(\w[\w .-]*)\}")


@dataclass(frozen=True)
class Columns:
    """Which column plays which role. Case is ignored, and a role left out has its usual name.

    Attributes:
        prompt: The columns of the prompt. Several are joined by a blank line.
        template: Instead of ``prompt``, a text that places them: ``"{context} Q: {question}"``.
        hallucinated: The label values that mean 1, if the labels are not 0 and 1.
        faithful: Those that mean 0. A row with a label in neither list is left out.
        raw_prompt: Whether the prompts have already been through the model's chat template.
        every_turn: Whether each assistant turn of a chat is checked, and not only the last.
    """

    prompt: str | Sequence[str] = ()
    template: str | None = None
    response: str | None = None
    label: str | None = None
    group: str | None = None
    id: str | None = None
    tools: str | None = None
    answers: str | None = None
    hallucinated: str | Sequence[str] = ()
    faithful: str | Sequence[str] = ()
    context: str | None = None
    question: str | None = None
    spans: str | None = None
    raw_prompt: bool = False
    every_turn: bool = False

    def __post_init__(self) -> None:
        for name in ("prompt", "hallucinated", "faithful"):
            value = getattr(self, name) or ()
            object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(value))
        if self.prompt and self.template is not None:
            raise InputError("give prompt columns or a prompt template, not both")
        if self.template is not None and not self.prompt_columns:
            raise InputError("the prompt template names no column; write one as {name}")
        if bool(self.hallucinated) != bool(self.faithful):
            raise InputError("give both the hallucinated and the faithful label values")

    @property
    def prompt_columns(self) -> list[str]:
        """The columns that the prompt is built from, if any were named."""
        return list(self.prompt or PLACEHOLDER.findall(self.template or ""))

    @property
    def named(self) -> list[str]:
        """Every column that was named, and so must exist."""
        return [*self.prompt_columns, *filter(None, (getattr(self, role) for role in USUAL_NAMES))]

    def keys(self, role: str) -> list[str]:
        """The keys of the columns that may play ``role``, best first."""
        name = getattr(self, role)
        return [column_key(name)] if name else list(USUAL_NAMES[role])

    def cell(self, cells: Mapping[str, Any], role: str) -> Any:
        """The value for ``role`` among ``cells`` by key, or ``None`` if it is absent or empty."""
        values = map(cells.get, self.keys_in(cells, role))
        return next((value for value in values if value not in (None, "", [])), None)

    def keys_in(self, cells: Mapping[str, Any], role: str) -> list[str]:
        """Those of ``keys`` that count among ``cells``."""
        keys = [key for key in self.keys(role) if key in cells]
        if getattr(self, role):
            return keys
        if role == "context":  # an empty list says that nothing was retrieved
            return [
                key for key in keys if key in RETRIEVED and cells[key] not in (None, "")
            ] or keys
        # Elsewhere than in the first layout of RAGAS, "answer" is usually the gold answer.
        is_ragas = role == "response" and cells.keys() >= {"question", "contexts", "answer"}
        return keys or ["answer"] * is_ragas


def by_key(cells: Mapping[str, Any]) -> dict[str, Any]:
    """``cells`` under the keys by which column names are compared."""
    return {column_key(name): value for name, value in cells.items()}


def with_flags(message: str) -> str:
    """``message`` for the command line, where a flag stands for each field of ``Columns``.

    >>> with_flags("name yours with Columns(id=...), or Columns(faithful=...)")
    'name yours with --id-column, or --faithful'
    """

    def flag(field: re.Match[str]) -> str:
        return f"--{field[1]}" + "-column" * (field[1] not in ("hallucinated", "faithful"))

    return re.sub(r"Columns\((\w+)=\.\.\.\)", flag, message)
