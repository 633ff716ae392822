"""Between text and token ids, with each token's place in the text."""

import operator
import re
import reprlib
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

from spectral_trust.calls.recognition import Span
from spectral_trust.errors import InputError
from spectral_trust.text.reasoning import REASONING_TAG

# A transformers tokenizer.
Tokenizer: TypeAlias = Any

# The turn markers of the common chat formats, whichever model they were written for.
TURN_MARKER = r"<[|\uff5c][\w\u2581]+[|\uff5c]>|\[/?(?:INST|SYSTEM_PROMPT)\]|<\w+_of_turn>"
# Byte tokens after which a replacement character is taken to be in the text itself.
_LONGEST_SPLIT = 8


def require_unicode(text: str) -> None:
    """Refuse a ``text`` with a lone surrogate, such as half an emoji, which no tokenizer takes."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"the text is not valid Unicode at character {error.start}") from error


def tokenize(tokenizer: Tokenizer, text: str, **options: bool) -> tuple[list[int], list[Span]]:
    """The ids of ``text`` and each one's ``(start, stop)`` in it, with the tokenizer's options."""
    require_unicode(text)
    if not getattr(tokenizer, "is_fast", False):
        ids = list(tokenizer(text, verbose=False, **options)["input_ids"])
        return ids, spelled_offsets(tokenizer, ids, text)
    # A fast tokenizer stores this option, so it would reach another thread's call. It is given
    # only to a copy, and only if the text holds a special token.
    is_literal = options.pop("split_special_tokens", False)
    ids, offsets = _with_offsets(tokenizer, text, **options)
    special = _special_ids(tokenizer) if is_literal else frozenset()
    if any(token in special and a < b for token, (a, b) in zip(ids, offsets, strict=True)):
        own = _own_copy(tokenizer, len(tokenizer))
        return _with_offsets(own, text, split_special_tokens=True, **options)
    return ids, offsets


def _with_offsets(tokenizer: Tokenizer, text: str, **options: bool) -> tuple[list[int], list[Span]]:
    encoded = tokenizer(text, verbose=False, return_offsets_mapping=True, **options)
    return list(encoded["input_ids"]), list(encoded["offset_mapping"])


@lru_cache(maxsize=4)
def _special_ids(tokenizer: Tokenizer) -> frozenset[int]:
    return frozenset(i for i, token in tokenizer.added_tokens_decoder.items() if token.special)


@lru_cache(maxsize=4)
def _own_copy(tokenizer: Tokenizer, size: int) -> Tokenizer:
    """``size`` is only part of the cache's key: a caller may add tokens."""
    return deepcopy(tokenizer)


def tokenize_literally(tokenizer: Tokenizer, text: str) -> tuple[list[int], list[Span]]:
    """As ``tokenize``, but no token is added, and the name of a control token is plain text."""
    # The tokenizer spells out only special tokens, so the other control tokens are cut in two.
    special = _control_tokens(tokenizer)
    cuts = [m.start() + 1 for m in control_pattern(tokenizer).finditer(text) if not special[m[0]]]
    ids: list[int] = []
    offsets: list[Span] = []
    for at, end in pairwise([0, *cuts, len(text)]):
        new_ids, spans = tokenize(
            tokenizer, text[at:end], add_special_tokens=False, split_special_tokens=True
        )
        ids += new_ids
        offsets += [(at + start, at + stop) for start, stop in spans]
    return ids, offsets


@lru_cache(maxsize=4)
def control_pattern(tokenizer: Tokenizer) -> re.Pattern[str]:
    """A pattern with one group that matches any of the tokenizer's control tokens."""
    names = sorted(_control_tokens(tokenizer), key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")


@lru_cache(maxsize=4)
def _control_tokens(tokenizer: Tokenizer) -> dict[str, bool]:
    """Each control token, and whether it is marked as special; some turn markers are not."""
    return {
        token.content: token.special
        for token in tokenizer.added_tokens_decoder.values()
        if token.content[1:] and (token.special or re.fullmatch(TURN_MARKER, token.content))
    }


def doubles_start(tokenizer: Tokenizer, text: str) -> bool:
    """Whether ``text`` begins with the start token, and the tokenizer would add another."""
    has_start = bool(tokenizer.bos_token) and text.startswith(tokenizer.bos_token)
    return has_start and tokenize(tokenizer, "a")[0][:1] == [tokenizer.bos_token_id]


def token_ids(value: Any, name: str) -> list[int]:
    """One sequence of ids, from a list, an array, or a tokenizer's tensor of one row.

    >>> token_ids(["12", "34"], "text")
    Traceback (most recent call last):
    spectral_trust.errors.InputError: the text is ['12', '34']; expected a string or token ids
    """
    if getattr(value, "ndim", 1) == 2 and len(value) == 1:
        value = value[0]
    if not isinstance(value, bytes):
        with suppress(TypeError):
            return list(map(operator.index, value))
    raise InputError(f"the {name} is {reprlib.repr(value)}; expected a string or token ids")


def response_text(tokenizer: Tokenizer, ids: Sequence[int]) -> str:
    """Generated ``ids`` as text, without control tokens unless they mark reasoning or calls."""
    whole = str(tokenizer.decode(ids))
    if REASONING_TAG.search(whole) or "[TOOL_CALLS]" in whole or "<|channel|>" in whole:
        return whole
    return str(tokenizer.decode(ids, skip_special_tokens=True))


def token_texts(tokenizer: Tokenizer, tokens: Sequence[str]) -> list[str]:
    """What each token adds to the text; a letter of several byte tokens goes to the last."""
    texts, context, done = [], 0, 0
    for end in range(1, len(tokens) + 1):
        # Decoded after the token before it, or SentencePiece would drop its leading space.
        text = tokenizer.convert_tokens_to_string(tokens[context:end])
        if text.endswith("\ufffd") and end - done < _LONGEST_SPLIT and end < len(tokens):
            texts.append("")
            continue
        before = tokenizer.convert_tokens_to_string(tokens[context:done]) if done else ""
        texts.append(text[len(before) :])
        context, done = done, end
    return texts


def spelled_offsets(tokenizer: Tokenizer, ids: Sequence[int], text: str) -> list[Span]:
    """Each token's ``(start, stop)`` in ``text``, which ``ids`` spell.

    A control token that ``text`` leaves out is empty. The bytes of one letter all have its place.
    """
    tokens = [token or "" for token in tokenizer.convert_ids_to_tokens(list(ids))]
    pieces = token_texts(tokenizer, tokens)
    added = tokenizer.added_tokens_decoder
    widths = [
        0 if token in added and added[token].special and piece.strip() not in text else len(piece)
        for token, piece in zip(ids, pieces, strict=True)
    ]
    edges = pairwise([0, *accumulate(widths)])
    return [
        (min(start, len(text)), min(stop + (not piece), len(text)))
        for (start, stop), piece in zip(edges, pieces, strict=True)
    ]
