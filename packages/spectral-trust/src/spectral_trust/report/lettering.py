"""Users' text as whole letters: a joined emoji, or a letter with its accents, is never split."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from unicodedata import east_asian_width

import regex
from matplotlib import font_manager

_LETTER = regex.compile(r"\X")
_BASE_FONT = "DejaVu Sans"
_LONGEST_LABEL = 110  # in Latin letters; an East Asian one counts as two


@dataclass(frozen=True)
class Piece:
    """The text of the tokens from ``start`` up to ``stop``: as few as make whole letters."""

    text: str
    start: int
    stop: int


def whole_pieces(token_texts: Sequence[str]) -> list[Piece]:
    """The tokens, joined where one ends within a letter or adds no text.

    >>> [piece.stop for piece in whole_pieces(["a", "", "e", "\N{COMBINING TILDE}", "b"])]
    [1, 4, 5]
    """
    letter_ends = {letter.end() for letter in _LETTER.finditer("".join(token_texts))}
    pieces, start = [], 0
    for stop, end in enumerate(accumulate(map(len, token_texts)), 1):
        if (token_texts[stop - 1] and end in letter_ends) or stop == len(token_texts):
            pieces.append(Piece("".join(token_texts[start:stop]), start, stop))
            start = stop
    return pieces


def legend_label(text: str) -> tuple[str, list[str]]:
    """``text`` cut to one line of a figure, and the installed fonts that draw it.

    A letter that no installed font has becomes a box.
    """
    label, fonts, width = "", [_BASE_FONT], 0
    for letter in _LETTER.findall(" ".join(text.split())):
        width += 2 if east_asian_width(letter[0]) in "WF" else 1
        if width > _LONGEST_LABEL:
            return label + "…", fonts
        font = next((f for f in (*fonts, *_installed_fonts()) if _draws(f, letter)), None)
        label += letter if font else "□"
        fonts += [font] if font and font not in fonts else []
    return label, fonts


@cache
def _installed_fonts() -> list[str]:
    """Regular fonts, those without serifs first. "Last Resort" has only placeholders."""
    fonts = font_manager.fontManager.ttflist
    regular = {f.name for f in fonts if (f.weight, f.style, f.stretch) == (400, "normal", "normal")}
    usable = (name for name in regular if not name.startswith("Last Resort"))
    return sorted(usable, key=lambda name: ("Sans" not in name, "Mono" in name, name))


def _draws(family: str, letter: str) -> bool:
    path = font_manager.findfont(font_manager.FontProperties(family=[family]))
    return all(font_manager.get_font(path).get_char_index(ord(part)) for part in letter)
