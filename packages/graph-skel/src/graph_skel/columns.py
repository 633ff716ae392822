"""What the columns of a graph's node table hold: kinds, feature keys and evidence."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

TOKENS_BEFORE, TOKENS_AFTER = 12, 4

# How SentencePiece and byte-level tokenizers, and circuit-tracer, spell white space.
_WHITE_SPACE = str.maketrans("▁ĠĊ⏎", "  \n\n")
_QUOTED = re.compile(r'["“](.*)["”]', re.DOTALL)


class Kind(IntEnum):
    """What a node is. ``OTHER`` covers biases and types that this release does not know."""

    EMBEDDING = 0
    FEATURE = 1
    UNEXPLORED = 2
    OTHER = 3
    ERROR = 4
    LOGIT = 5
    HEAD = 6


class FeatureKey(NamedTuple):
    """A feature, neuron or head, at whatever token it fires.

    Nodes with equal keys, in graphs of one model and one set of transcoders, are one feature.
    """

    family: str
    """``"transcoder"``, or the file's ``feature_type``, such as ``"attention_head"``."""
    layer: int
    """-1 in Anthropic's graphs, where a node's layer is its depth in that graph alone."""
    number: int
    """Its index in the layer, or the file's ``feature`` number if that cannot be unpacked."""


class Example(NamedTuple):
    """The token on which a feature peaks, and the text around it."""

    before: str
    token: str
    after: str

    @classmethod
    def at(cls, tokens: Sequence[str], peak: int) -> Self:
        """``tokens[peak]`` with its neighbours.

        >>> Example.at(["▁in", "▁Dallas", ","], 1)
        Example(before=' in', token=' Dallas', after=',')
        """
        before = tokens[max(peak - TOKENS_BEFORE, 0) : peak]
        after = tokens[peak + 1 : peak + 1 + TOKENS_AFTER]
        return cls(*(token_text("".join(part)) for part in (before, tokens[peak], after)))


@dataclass(frozen=True)
class Evidence:
    """What is known of a feature apart from its label. False if empty."""

    examples: tuple[Example, ...] = ()
    """Where it fires. These and the tokens below come strongest first."""
    promotes: tuple[str, ...] = ()
    explanation: str = ""
    suppresses: tuple[str, ...] = ()
    attention: tuple[float, ...] = ()
    """Where a head looks: its attention weight on each token of the prompt, up to its own."""

    def __bool__(self) -> bool:
        return any(vars(self).values())


def token_text(token: str) -> str:
    """The text that a token stands for, with real white space in place of a tokenizer's marks."""
    return token.translate(_WHITE_SPACE)


def quoted_token(label: str) -> str | None:
    """The token in the label of a logit or an embedding, or None if it quotes none.

    >>> quoted_token('Output " Austin" (p=0.9)')
    ' Austin'
    """
    return match[1] if (match := _QUOTED.search(label)) else None
