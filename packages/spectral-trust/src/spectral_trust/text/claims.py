"""The part of a response that claims something: not its reasoning, citations or emphasis."""

import re

from spectral_trust.errors import InputError
from spectral_trust.text.reasoning import without_reasoning
from spectral_trust.text.sentences import Range

_NUMBER = r"(?:\^|(?i:doc|document|source|passage) ?)?\d{1,3}"
# "[2]", "[1, 3]", "[doc2]", OpenAI's marker in lenticular brackets, and Markdown's "**".
_DECORATION = re.compile(
    rf" ?\[{_NUMBER}(?:[,\u2013-] ?{_NUMBER})*\](?:\(\S+\))?| ?\u3010[\d:]+\u2020[^\u3011]*\u3011"
    r"|(?<![\w*])\*\*(?=[^\s*])|(?<=[^\s*])\*\*(?![\w*])"
)
# A bracket that follows no word, or one of these, is a value: "The list is [1, 2]."
_BEFORE_A_VALUE = re.compile(r"(?:^|[=:]|\b(?:is|are|was|were|of|to|returns?|gives?|be))\s*\Z")


class Claims:
    """``text`` is what the reader is shown of ``response``.

    >>> Claims("<think>Hm.</think> It opened in **1932** [2].").text
    'It opened in 1932.'
    """

    def __init__(self, response: str) -> None:
        self.response = response
        said = without_reasoning(response, cautious=True)
        if not said.strip():
            raise InputError(
                "the response is empty" + ", but for its reasoning" * (said != response)
            )
        dropped = {at for at, kept in enumerate(said) if kept != response[at]}
        if dropped:  # the space around reasoning goes with it
            dropped.update(
                range(len(said) - len(said.lstrip())), range(len(said.rstrip()), len(said))
            )
        for match in _DECORATION.finditer(said):
            before = said[max(match.start() - 12, 0) : match.start()]
            if "[" not in match[0] or not _BEFORE_A_VALUE.search(before):
                dropped.update(range(*match.span()))
        self._places = [at for at in range(len(said)) if at not in dropped]
        self.text = "".join(response[at] for at in self._places)
        if not self.text.strip():
            raise InputError("the response is empty, but for its citations")

    def in_response(self, start: int, end: int) -> Range:
        """Where the characters ``start`` to ``end`` of ``text`` lie in the whole response."""
        first = self._places[start] if start < len(self._places) else len(self.response)
        return first, self._places[end - 1] + 1 if end > start else first
