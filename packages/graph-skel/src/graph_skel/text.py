"""Short, plain text for names, and how the tokens of two prompts line up."""

import re
from collections.abc import Sequence

_BRACKETS = str.maketrans("<>", "\u2039\u203a")


def without_tags(text: str) -> str:
    """``text`` with look-alikes for angle brackets. Some viewers read labels as HTML."""
    return text.translate(_BRACKETS)


def without_markup(text: str) -> str:
    """`without_tags`, and without entities either. For the labels that we make."""
    return without_tags(text).replace("&", "\N{FULLWIDTH AMPERSAND}")


def plain_text(text: str) -> str:
    """One line of visible characters, with look-alikes for those that mean something in HTML.

    >>> plain_text('6 + 9 ->  say "15"')
    '6 + 9 → say “15”'
    """
    text = "".join(c for c in " ".join(text.split()) if c.isprintable())
    text = re.sub(r'"([^"]*)"', r"“\1”", text.replace("->", "→").replace(" & ", " and "))
    return without_markup(text).replace('"', "”").strip()


def shorten(text: str, length: int) -> str:
    """At most ``length`` characters, cut between words where that keeps half of them.

    >>> shorten("stock tickers and financial news", 20)
    'stock tickers and…'
    """
    if len(text) <= length:
        return text
    space = text.rfind(" ", length // 2, length)
    return text[: space if space > 0 else length - 1].rstrip(" ,;:/(") + "…"


def quoted(token: str) -> str:
    r"""A token in quotation marks, without its leading space and visible even if it is blank.

    >>> quoted(" Dallas"), quoted("\n\n")
    ('“Dallas”', '“⏎⏎”')
    """
    shown = plain_text(token.replace("\n", "⏎")) or ("␣" if token.isspace() else ascii(token)[1:-1])
    # A quotation mark in quotation marks is unreadable.
    return "quote mark" if shown in {"“", "”"} else f"“{shorten(shown, 20)}”"


def common_beginning(tokens: Sequence[object], other: Sequence[object]) -> int:
    """How many tokens two prompts begin with alike. The last of the shorter one never counts."""
    both = enumerate(zip(tokens, other, strict=False))
    return next((at for at, (a, b) in both if a != b), min(len(tokens), len(other)) - 1)


def aligned(position: int, tokens: Sequence[object], other: Sequence[object]) -> int:
    """The position in ``other`` that corresponds to one in ``tokens``.

    A common beginning lines up as it is, and all else from the end.

    >>> [aligned(at, "abXcd", "abYZcd") for at in range(5)]
    [0, 1, 3, 4, 5]
    """
    shared = common_beginning(tokens, other)
    return position if position < shared else max(shared, position + len(other) - len(tokens))
