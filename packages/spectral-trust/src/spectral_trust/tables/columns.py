"""Which columns of a table hold what, and what its label values mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from spectral_trust.errors import InputError

# Braces around anything but a name, such as a JSON example, stay text.
PLACEHOLDER = re.compile(r"\{(\w[\w .-]*)\}")


@dataclass(frozen=True)
class Columns:
    """Column names, in any case; one left out has its usual name.

    Several ``prompt`` columns are joined by a blank line; a ``template`` places them itself, as
    in ``"{context} Question: {question}"``. With ``hallucinated`` and ``faithful``, the label
    values that mean 1 and 0, a row with any other label is left out.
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
