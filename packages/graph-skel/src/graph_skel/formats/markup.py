"""circuit-tracer's viewer puts labels into its page as HTML, so they must hold no markup."""

_BRACKETS = str.maketrans("<>", "\u2039\u203a")


def without_tags(text: str) -> str:
    """``text`` with look-alikes for angle brackets: the least change that makes a label safe."""
    return text.translate(_BRACKETS)


def without_markup(text: str) -> str:
    """`without_tags`, and without entities either. For the labels that we make."""
    return without_tags(text).replace("&", "\N{FULLWIDTH AMPERSAND}")
