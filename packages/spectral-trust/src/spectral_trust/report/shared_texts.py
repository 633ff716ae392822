"""Texts for a page, stored so that what several of them hold stands in the page once."""

import re

# Cuts depend on the text alone, so a document is cut alike in any prompt or JSON that holds it.
_PIECE = re.compile(r'[^.,\n"\\\u3002]+[.,\n"\\\u3002]*|[.,\n"\\\u3002]+')


class SharedTexts:
    """Each of ``texts`` is a list of runs of ``pieces``, as ``[first, past the last]``.

    >>> shared = SharedTexts()
    >>> shared.add("A. B. C."), shared.add("Q. B. C."), shared.add("A. B. C.")
    (0, 1, 0)
    >>> shared.pieces, shared.texts
    (['A.', ' B.', ' C.', 'Q.'], [[[0, 3]], [[3, 4], [1, 3]]])
    """

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.texts: list[list[list[int]]] = []
        self._numbers: dict[str, int] = {}
        self._places: dict[str, int] = {}

    def add(self, text: str) -> int:
        """The place of ``text`` in ``texts``."""
        if text not in self._numbers:
            self._numbers[text] = len(self.texts)
            self.texts.append(self._runs(text))
        return self._numbers[text]

    def _runs(self, text: str) -> list[list[int]]:
        """A piece that repeats within a new text is stored again, which keeps its run whole."""
        runs: list[list[int]] = []
        known = len(self.pieces)
        for piece in _PIECE.findall(text):
            place = runs[-1][1] if runs else known
            if place >= known or self.pieces[place] != piece:
                place = self._places.get(piece, len(self.pieces))
            if place == len(self.pieces):
                self.pieces.append(piece)
            if runs and runs[-1][1] == place:
                runs[-1][1] += 1
            else:
                runs.append([place, place + 1])
        for place in range(known, len(self.pieces)):
            self._places.setdefault(self.pieces[place], place)
        return runs
