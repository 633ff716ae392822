"""Errors whose message is written for the user: one line, with the place and the cause."""

from typing import Any


class GraphSkelError(Exception):
    """Something that the user can put right. The command line prints it without a traceback."""


class OptionError(GraphSkelError, ValueError):
    """An argument is out of range, or does not fit the graph or the other arguments."""


class SetupError(GraphSkelError):
    """A key, model, service or folder is not to be had, so any other graph would fail alike."""


class GraphFormatError(GraphSkelError, ValueError):
    """An attribution graph is damaged, inconsistent or past a limit."""


class NotAGraphError(GraphFormatError):
    """Valid JSON that is something else: it has neither nodes nor links."""


# What a user can cause and cure, as opposed to a fault in this package.
EXPECTED_ERRORS = GraphSkelError, OSError, MemoryError


def check_type(name: str, value: object, kind: Any, wanted: str) -> None:
    """Raise `OptionError` unless the argument ``name`` is a ``kind``, called ``wanted`` there."""
    if not isinstance(value, kind):
        raise OptionError(f"{name} must be {wanted}, not {type(value).__name__}")
