"""Control tokens in users' text: keeping them text, and noticing a prompt already templated."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from spectral_trust.errors import InputError
from spectral_trust.models.chat import around_user_turn
from spectral_trust.models.tokens import TURN_MARKER, Tokenizer, control_pattern

# A Unicode noncharacter, put inside control tokens that users typed so that they stay text.
GUARD = "\ufdd0"
_CLOSES_TURN = re.compile(r"end|eot|/")


def guarded(value: Any, control: re.Pattern[str]) -> Any:
    """``value`` with ``GUARD`` inside each control token in any of its texts."""
    if isinstance(value, str):
        return control.sub(lambda match: match[0][0] + GUARD + match[0][1:], value)
    if isinstance(value, Mapping):
        return {guarded(key, control): guarded(item, control) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [guarded(item, control) for item in value]
    return value


def refuse_templated(tokenizer: Tokenizer, text: str) -> None:
    """Raise ``InputError`` if ``text`` is a whole rendered chat, not one that mentions a token."""
    start = tokenizer.bos_token or ""
    before, after = _frame(tokenizer, str(tokenizer.chat_template))
    before, body = (t.strip().removeprefix(start).lstrip() for t in (before, text))
    is_own = before and after.strip() and body.startswith(before) and body.endswith(after.strip())

    marker = re.compile(f"{TURN_MARKER}|{control_pattern(tokenizer).pattern}")
    # "<s>" and "</s>" are HTML as well, so they are no sign of a chat.
    body = text.strip().removeprefix("<s>").removeprefix("<bos>").lstrip()
    first = marker.match(body)
    is_chat = first and not _CLOSES_TURN.search(first[0]) and marker.search(body, first.end())
    if is_own or is_chat:
        raise InputError(
            "the prompt already has a chat template; give its messages instead, or set "
            "raw_prompt if the template is this model's"
        )


@lru_cache(maxsize=4)
def _frame(tokenizer: Tokenizer, template: str) -> tuple[str, str]:
    """``template`` is only part of the cache's key: a caller may set another one."""
    return around_user_turn(tokenizer)
