"""A group's name as a value. It becomes text last, when the skeleton is put together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

#: What may follow a head's action.
ON_BASELINE, AGAINST, STEERING = " on the baseline", ", against the target", ", to steer attention"
_REMARKS = ON_BASELINE, AGAINST, STEERING

#: A diagram draws this many excitatory edges into a group named ``combine``, the strongest.
COMBINED_EDGES = 3

_VERBS = "say|suppress|raise|lower|promote|on|at|read|carry|combine|moves|rereads|finds"
_CLAIM = re.compile(
    rf"(?:(.+) → )?({_VERBS}|neurons|other heads|heads and neurons) (.+?)"
    rf"((?:{'|'.join(_REMARKS)})*)"
)
_TOKEN = re.compile("“[^”]+”|quote mark")
# All that our claims and their suffixes hold besides tokens. Any other word is a person's.
_WORDING = re.compile(
    r"(?:attention|to|the|end|at|on|from|over|and|more|all|outputs|earlier|what|followed|for"
    r"|against|target|answer|baseline|steer|position|of|[L\d ,+…#()\N{EN DASH}])*+"
)


@dataclass(frozen=True)
class Name:
    """What a group means, what it is claimed to do, or both.

    >>> str(Name("carry", "{} to {}", ("“Dallas”", "“is”")))
    'carry “Dallas” to “is”'
    >>> str(replace(Name.listing("say", ["“Austin”"], sign=1), meaning="Texas"))
    'Texas → say “Austin”'
    """

    verb: str = ""
    """Empty if the name claims nothing."""
    pattern: str = ""
    """What follows the verb, with ``{}`` for each token."""
    tokens: tuple[str, ...] = ()
    """The words of the prompt and the outputs that the claim is about, each in quotation marks."""
    sign: int = 0
    """1 if the group is said to work for an output, -1 if against it, and otherwise 0."""
    remark: str = ""
    """An addition to the claim, which holds without it too."""
    meaning: str = ""
    """Free text: from the members' labels, a language model or a person."""

    def __str__(self) -> str:
        claim = f"{self.verb} {self.pattern.format(*self.tokens)}".strip() + self.remark
        return " → ".join(filter(None, [self.meaning, claim]))

    @classmethod
    def listing(cls, verb: str, tokens: Sequence[str], sign: int = 0, between: str = ", ") -> Self:
        """``verb``, followed by all ``tokens``."""
        return cls(verb, between.join(["{}"] * len(tokens)), tuple(tokens), sign)

    @classmethod
    def read(cls, text: str) -> Self:
        """A name from a file, which holds only text. Unless it is a claim of ours, a `meaning`.

        >>> Name.read("moves “Mary” to the end, against the target").tokens
        ('“Mary”',)
        """
        parts = _CLAIM.fullmatch(text)
        if not (parts and (tokens := _TOKEN.findall(parts[3])) and is_own_wording(parts[3])):
            return cls(meaning=text)
        meaning, verb, rest, remark = parts.groups("")
        pattern = _TOKEN.sub("{}", rest)
        lowers = verb in ("suppress", "lower") or AGAINST in remark
        sign = -1 if lowers else int(verb in ("say", "raise"))
        return cls(verb, pattern, tuple(tokens), sign, remark, meaning)


def is_own_wording(text: str) -> bool:
    """Whether ``text`` holds only tokens, and words that graph-skel puts around them.

    >>> is_own_wording(" at “is” (L3)"), is_own_wording(" (name movers)")
    (True, False)
    """
    return _WORDING.fullmatch(_TOKEN.sub("", text)) is not None


def quoted_tokens(text: str) -> list[str]:
    """The tokens that ``text`` quotes, in their quotation marks."""
    return _TOKEN.findall(text)


def alternatives(names: Sequence[Name]) -> Name | None:
    """One name for claims that differ only in their tokens and remarks; None for any others.

    >>> str(alternatives([Name("carry", "{} to {}", (word, "“is”")) for word in ("“a”", "“b”")]))
    'carry “a” / “b” to “is”'
    """
    if len({(name.meaning, name.verb, name.pattern) for name in names}) > 1:
        return None
    columns = zip(*(name.tokens for name in names), strict=True)
    tokens = tuple(" / ".join(dict.fromkeys(column)) for column in columns)
    shared = (part for part in _REMARKS if all(part in name.remark for name in names))
    signs = {name.sign for name in names}
    sign = signs.pop() if len(signs) == 1 else 0
    return replace(names[0], tokens=tokens, sign=sign, remark="".join(shared))
