"""The labels that the built-in tracer gives its neurons."""

import re
from typing import NamedTuple

_STAND_IN = re.compile(r'(?s)(?:(say|suppress|on) "(.*)"|background)(?:, promotes (\S+), (\S+))?')


class StandIn(NamedTuple):
    """The tracer's label of a neuron, which stands until a model or a person gives a better one."""

    role: str
    """``say``, ``suppress``, ``on`` or ``background``."""
    token: str = ""
    promotes: tuple[str, ...] = ()
    """Two words, or none."""

    def __str__(self) -> str:
        text = self.role if self.role == "background" else f'{self.role} "{self.token}"'
        return f"{text}, promotes {', '.join(self.promotes)}" if self.promotes else text


def read_stand_in(label: str) -> StandIn | None:
    """The parts of a label, if it has the form that the tracer writes.

    >>> read_stand_in(str(StandIn("on", "Paris", ("france", "seine"))))
    StandIn(role='on', token='Paris', promotes=('france', 'seine'))
    """
    if not (parts := _STAND_IN.fullmatch(label)):
        return None
    role, token, *words = parts.groups("")
    return StandIn(role or "background", token, tuple(filter(None, words)))
