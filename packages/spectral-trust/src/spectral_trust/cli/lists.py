"""Flags that take a list, whether it is typed with spaces, with commas, or by repeating them."""

import re
from itertools import islice
from typing import Any

from typer.core import TyperCommand, TyperOption

from spectral_trust.errors import InputError

_FLAG = re.compile(r"--|-[A-Za-z]")
_MOST_INDICES = 1_000_000


class ListCommand(TyperCommand):
    """Reads ``--plot a b`` as ``--plot a --plot b``, the one form that the parser knows."""

    allow_extra_args = True  # to refuse them with advice

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Give each loose word to the list flag that it follows."""
        valued = (p for p in self.params if isinstance(p, TyperOption) and not p.is_flag)
        is_list = {flag: option.multiple for option in valued for flag in option.opts}
        spread, words = [], iter(args)
        open_list: list[str] = []
        for word in words:
            if not _FLAG.match(word):
                spread += [*open_list, word]
                continue
            flag, joined, _ = word.replace("_", "-").partition("=")
            spread += [word, *islice(words, int(flag in is_list and not joined))]
            open_list = [flag] if is_list.get(flag) else []
        if loose := super().parse_args(ctx, spread):
            raise InputError(f"unexpected {loose[0]!r}; put a text in quotes after its flag")
        return loose


def items(values: list[str] | None) -> list[str]:
    """A list flag's items.

    >>> items(["[0, 2]", "5 - 9;"])
    ['0', '2', '5-9']
    """
    text = re.sub(r"(?<=\d) ([-:]) (?=\d)", r"\1", " ".join(values or ()))
    return re.findall(r"[^\s,;()\[\]]+", text)


def parse_span(values: list[str] | None) -> tuple[int, int] | None:
    """A start and an end.

    >>> parse_span(["4", "12"]), parse_span(["4:12"])
    ((4, 12), (4, 12))
    """
    if not values:
        return None
    text = " ".join(items(values))
    if (match := re.fullmatch(r"(\d{1,9})[ :](\d{1,9})", text)) is None:
        raise InputError(f'--token_span is {text!r}; expected a start and an end, as in "4 12"')
    return int(match[1]), int(match[2])


def parse_indices(values: list[str] | None) -> list[int] | None:
    """Token positions and inclusive ranges.

    >>> parse_indices(["0, 3-5"])
    [0, 3, 4, 5]
    """
    indices: list[int] = []
    for part in items(values):
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part)
        if match is None:
            raise InputError(f'--subgraph_indices has {part!r}; expected a form like "0,2,5-9"')
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first or len(indices) + last - first > _MOST_INDICES:
            raise InputError(f"--subgraph_indices has the reversed or oversized range {part!r}")
        indices += range(first, last + 1)
    return indices if values else None


def parse_heads(values: list[str] | None) -> list[tuple[int, int]]:
    """Pairs of layer and head.

    >>> parse_heads(["0:3, 11:2"])
    [(0, 3), (11, 2)]
    """
    heads = []
    for part in items(values):
        match = re.fullmatch(r"L?(\d{1,9})[:.H](\d{1,9})", part, re.IGNORECASE)
        if match is None:
            raise InputError(f'--ablate_heads has {part!r}; expected layer:head, as in "0:3,11:2"')
        heads.append((int(match[1]), int(match[2])))
    return heads
