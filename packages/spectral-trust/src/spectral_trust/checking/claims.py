"""The part of a response that claims something: not its reasoning, citations or emphasis."""

import re
from dataclasses import replace

import torch

from spectral_trust.checking.responses import ReadResponse
from spectral_trust.errors import InputError
from spectral_trust.reasoning import without_reasoning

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

    def restored(self, read: ReadResponse) -> ReadResponse:
        """``read``, which is of ``text``, with its characters counted in the whole response."""
        places = torch.tensor([*self._places, len(self.response)])
        starts, ends = places[read.offsets[:, 0]], places[read.offsets[:, 1] - 1] + 1
        sentences = [(self._places[a], self._places[b - 1] + 1) for a, b in read.sentences]
        offsets = torch.stack([starts, ends.where(read.offsets[:, 1] > 0, starts)], 1)
        return replace(read, text=self.response, offsets=offsets, sentences=sentences)
