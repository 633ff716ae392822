"""Where a reasoning model's thinking ends and its answer begins."""

import re

_CLOSING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel>thought": "<channel|>",
    # gpt-oss writes each channel as a message of its own.
    "<|channel|>analysis<|message|>": "<|end|>",
}
_OPENING = re.compile("|".join(map(re.escape, _CLOSING_TAGS)))
_CLOSING = re.compile(
    "|".join(re.escape(tag) for tag in _CLOSING_TAGS.values() if tag != "<|end|>")
)
_OPEN_AT_END = re.compile(rf"({_OPENING.pattern})\s*\Z")
_FINAL_CHANNEL = re.compile(r"(<\|start\|>assistant)?<\|channel\|>final<\|message\|>")
REASONING_TAG = re.compile(f"{_FINAL_CHANNEL.pattern}|{_OPENING.pattern}|{_CLOSING.pattern}")


def open_tag(prompt: str) -> str:
    """The reasoning tag that a rendered prompt ends with, and the space after it; or ``""``.

    >>> open_tag("Assistant: <think>\\n"), open_tag("Assistant: <think></think>")
    ('<think>\\n', '')
    """
    found = _OPEN_AT_END.search(prompt)
    return found[0] if found else ""


def closing_tag(opening: str) -> str:
    """The tag that ends the reasoning which ``opening`` begins."""
    return _CLOSING_TAGS[opening.strip()]


def begins_reasoning(response: str) -> bool:
    """Whether ``response`` opens with a reasoning tag of its own."""
    return bool(_OPENING.match(response.lstrip()))


def without_reasoning(response: str, *, opened: bool = False, cautious: bool = False) -> str:
    """``response`` with its reasoning turned to spaces, so that the rest keeps its offsets.

    ``opened`` says that the prompt ended inside reasoning. A closing tag that comes before any
    opening one shows the same. Reasoning that is never closed runs to the end; if ``cautious``,
    only where it opens the response, since a later tag may just be mentioned.

    >>> without_reasoning("<think>Rome?</think>Paris").lstrip()
    'Paris'
    >>> without_reasoning("Rome? Or", opened=True).strip()
    ''
    """
    opening, closing = _OPENING.search(response), _CLOSING.search(response)
    position = len(response) if opened else 0
    if closing and (opened or not opening or closing.start() < opening.start()):
        position = closing.end()
    pieces = [" " * position]
    while opening := _OPENING.search(response, position):
        tag = closing_tag(opening[0])
        closed = response.find(tag, opening.end())
        if cautious and closed < 0 and response[: opening.start()].strip():
            break
        stop = len(response) if closed < 0 else closed + len(tag)
        pieces += [response[position : opening.start()], " " * (stop - opening.start())]
        position = stop
    text = "".join([*pieces, response[position:]])
    return _FINAL_CHANNEL.sub(lambda match: " " * len(match[0]), text)
