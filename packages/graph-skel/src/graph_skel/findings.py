"""What an experiment on a skeleton found, in words that a page or a terminal can show."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Mark:
    """What was found of one group."""

    text: str
    """A few words for the group's card."""
    value: float
    """From -1 to 1, for a bar."""
    flagged: bool = False
    """Whether the group should stand out."""
    details: tuple[str, ...] = ()


@dataclass(frozen=True)
class Findings:
    """The result of `verify` or `steer`, as `render_page` takes it."""

    verdict: str
    lines: tuple[str, ...]
    """The figures behind the verdict, a sentence each."""
    scale: str
    """What the marks mean."""
    marks: Mapping[str, Mark]
    """By the group's label."""
    removed: float | None = None
    alone: float | None = None
    """Of the whole skeleton, if it was verified against a baseline."""
