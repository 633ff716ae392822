"""Where the question stands among an exchange's tokens, by the current definition and the first."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby

from spectral_trust.errors import InputError
from spectral_trust.exchange import Exchange, message_text
from spectral_trust.families.words import Words, read_words
from spectral_trust.models import Example, Tokenizer, encode_prompt
from spectral_trust.models.prefixes import common_length

# Version 1 took the prompt's last line if that has this many tokens (the lower bound steps over
# a chat template's closing lines), and otherwise its last _LAST_TOKENS.
_LAST_LINE_TOKENS = range(10, 49)
_LAST_TOKENS = 24
# In characters: a longer line is a passage, and only its first or last sentence can be asking.
_LONGEST_QUESTION = 300
_SENTENCE_END = re.compile(r"(?<=[.!?؟])\s+|(?<=[。！？])(?!$)")  # noqa: RUF001
_QUESTION_MARK = re.compile(r"[?？؟]\W*$")  # noqa: RUF001


def guess_question(exchange: Exchange) -> str:
    """The question of an exchange that does not give it apart: a line of its last user turns."""
    if isinstance(exchange.prompt, str):
        return asking_line(exchange.prompt)
    turns = groupby(exchange.prompt, key=lambda message: message["role"])
    asked = ["\n".join(map(message_text, run)) for role, run in turns if role == "user"]
    return asking_line(asked[-1] if asked else "")


def asking_line(text: str) -> str:
    """The line of ``text`` that asks; of a text of one line, the sentence.

    That is a line that ends in a question mark: the last line, else the first, else the latest
    between them. Without one it is the shorter of the first and the last line.

    >>> asking_line("Who won?\\nAnn won."), asking_line("Ann won.\\nWho won?")
    ('Who won?', 'Who won?')
    """
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    if len(lines) == 1:
        lines = _SENTENCE_END.split(lines[0])
    ends = [lines[-1], lines[0]]
    short = [line for line in [*ends, *reversed(lines)] if len(line) <= _LONGEST_QUESTION]
    sentences = [_SENTENCE_END.split(lines[-1])[-1], _SENTENCE_END.split(lines[0])[0]]
    shorter = min(ends, key=len)
    otherwise = shorter if len(shorter) <= _LONGEST_QUESTION else sentences[0]
    asking = next((part for part in [*short, *sentences] if _QUESTION_MARK.search(part)), otherwise)
    return asking[-_LONGEST_QUESTION:]


class WordReader:
    """Reads the ``Words`` of token sequences, by the current definition or by version 1's."""

    def __init__(self, tokenizer: Tokenizer, last_line: bool) -> None:
        self.tokenizer, self.last_line = tokenizer, last_line
        self._decoded: dict[int, str] = {}

    def __call__(self, example: Example, question: range | None) -> Words:
        """The words of ``example``, whose ``question`` is at these positions if it was found."""
        tokens, start = self._spellings(example.ids), example.rows[0]
        if self.last_line or not question:
            question = _last_line(tokens, start)
        header = 0
        if not self.last_line:
            closing = common_length(example.ids[:start][::-1], self._closing)
            header = max(closing - 1, 0)  # the first of those tokens ends the last turn
        return read_words(tokens, start, question, start - header)

    @cached_property
    def _closing(self) -> Sequence[int]:
        """The tokens that the chat template puts after any prompt, in reverse."""
        with suppress(InputError):
            one, other = (encode_prompt(self.tokenizer, text)[::-1] for text in ("a", "7"))
            return one[: common_length(one, other)]
        return []

    def _spellings(self, ids: Sequence[int]) -> list[str]:
        """Tokens as text; one that is only some bytes of a character is a word of its own."""
        for token in set(ids).difference(self._decoded):
            text = self.tokenizer.decode([token])
            self._decoded[token] = f"bytes{token}" if "\ufffd" in text else text
        return [self._decoded[token] for token in ids]


def _last_line(tokens: Sequence[str], start: int) -> range:
    lengths = (length for length in _LAST_LINE_TOKENS if length < start)
    length = next((n for n in lengths if "\n" in tokens[start - n - 1]), _LAST_TOKENS)
    return range(max(start - length, 0), start)
