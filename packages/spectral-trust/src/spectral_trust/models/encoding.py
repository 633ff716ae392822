"""From a text or an exchange to the token ids that the model sees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from spectral_trust.calls.recognition import Span, find_calls, has_prose
from spectral_trust.errors import InputError
from spectral_trust.exchange import Exchange, Prompt, Tools
from spectral_trust.models.examples import Example
from spectral_trust.models.prompting import ShownPrompt, plain_messages, show_prompt
from spectral_trust.models.tokens import (
    Tokenizer,
    doubles_start,
    response_text,
    spelled_offsets,
    token_ids,
    tokenize,
    tokenize_literally,
)


@dataclass(frozen=True, kw_only=True)
class Encoded(Example):
    """An exchange's tokens. The wanted ``rows`` are the response's, and end with ``ids``.

    Attributes:
        offsets: For each wanted row, its token's ``(start, stop)`` in the response's characters.
        question: The positions of the question's tokens, or ``None`` if they are not known.
        values: For each argument of each tool call, the wanted rows of its value, counted from 0.
    """

    offsets: Sequence[Span]
    question: range | None
    values: Sequence[range] = ()


def encode_text(tokenizer: Tokenizer, text: str) -> Example:
    """All tokens of ``text``, as the tokenizer encodes it by default; no chat template.

    A text that begins with the start token does not get a second one.
    """
    if not text.strip():
        raise InputError("the text is empty")
    ids, _ = tokenize(tokenizer, text)
    if doubles_start(tokenizer, text):
        ids = ids[1:]
    return Example(ids, range(len(ids)))


def encode_prompt(
    tokenizer: Tokenizer, prompt: Prompt, *, tools: Tools | None = None, raw: bool = False
) -> list[int]:
    """The ids after which the model starts to generate.

    ``prompt`` (text or messages) and ``tools`` go through the chat template, if there is one.
    A ``raw`` prompt has been through it already, so its control tokens count as such.
    """
    return show_prompt(tokenizer, Exchange(prompt=prompt, tools=tools, raw_prompt=raw)).ids


def encode(tokenizer: Tokenizer, exchange: Exchange) -> Encoded:
    """The ids of ``exchange``, with the places of its response and its question.

    Its ``response_ids`` are used while they spell the response in this tokenizer. Of a response
    that is nothing but JSON tool calls, the wanted rows leave out the tags around them.
    """
    ids, response = exchange.response_ids, exchange.response
    is_spelled = (
        ids
        and 0 <= min(ids) <= max(ids) < len(tokenizer)
        and response
        in (response_text(tokenizer, ids), tokenizer.decode(ids, skip_special_tokens=True))
    )
    encoded = _encode(tokenizer, exchange if is_spelled else replace(exchange, response_ids=None))
    calls = find_calls(response) if exchange.tools else []
    if calls and not has_prose(response, calls) and all(response[c.start] == "{" for c in calls):
        kept = overlapping(encoded.offsets, calls[0].start, calls[-1].stop)
        rows = encoded.rows[kept.start : kept.stop]
        offsets = encoded.offsets[kept.start : kept.stop]
        encoded = replace(encoded, ids=encoded.ids[: rows[-1] + 1], rows=rows, offsets=offsets)
    spans = (span for call in calls for span in call.argument_spans.values())
    values = (overlapping(encoded.offsets, *span) for span in spans)
    return replace(encoded, values=list(filter(None, values)))


def encode_exchange(
    tokenizer: Tokenizer,
    prompt: Prompt,
    response: str | Sequence[int],
    *,
    tools: Tools | None = None,
    raw: bool = False,
) -> Encoded:
    """A prompt and its response, which is text or generated ids; all of the response is wanted."""
    exchange = Exchange(prompt=prompt, tools=tools, raw_prompt=raw)
    if isinstance(response, str):
        return _encode(tokenizer, replace(exchange, response=response))
    ids = token_ids(response, "response")
    text = response_text(tokenizer, [token for token in ids if 0 <= token < len(tokenizer)])
    return _encode(tokenizer, replace(exchange, response=text, response_ids=ids))


def _encode(tokenizer: Tokenizer, exchange: Exchange) -> Encoded:
    response, ids = exchange.response, exchange.response_ids
    if not (ids or response.strip()):
        raise InputError("the response is empty")
    last = plain_messages(exchange)[-1]
    if not ids and (last["role"], last["content"].strip()) == ("assistant", response.strip()):
        raise InputError("the prompt ends with the response itself; leave out that last message")
    # Generated ids follow the very prompt that they were generated after.
    shown = show_prompt(tokenizer, exchange, answered=not ids)
    if ids:
        before, offsets = shown.ids, spelled_offsets(tokenizer, ids, response)
    elif tokenizer.chat_template or exchange.raw_prompt:
        before, (ids, offsets) = shown.ids, tokenize_literally(tokenizer, response)
    else:
        before, ids, offsets = _as_one_text(tokenizer, shown, response)
    question, asked = exchange.question.strip(), None
    if question and (start := shown.text.rfind(question)) >= 0:
        asked = overlapping(shown.offsets[: len(before)], start, start + len(question)) or None
    rows = range(len(before), len(before) + len(ids))
    return Encoded([*before, *ids], rows, offsets=offsets, question=asked)


def _as_one_text(
    tokenizer: Tokenizer, prompt: ShownPrompt, response: str
) -> tuple[list[int], list[int], list[Span]]:
    """The prompt's ids, the response's and its offsets, for a model without a chat template."""
    # Only words of a spaced script need a space: not punctuation, and not Chinese or Japanese.
    starts_word = response[0].isalnum() and response[0] < "\u2e80"
    before = prompt.text + " " * (starts_word and not prompt.text[-1].isspace())
    ids, offsets = tokenize(tokenizer, before + response, split_special_tokens=True)
    stop = len(ids)
    while ids[stop - 1] in (tokenizer.eos_token_id, tokenizer.sep_token_id):  # appended to it
        stop -= 1
    # A token that straddles the boundary, such as " Paris" after "is ", belongs to the answer.
    differing = (i for i, (a, b) in enumerate(zip(prompt.ids, ids, strict=False)) if a != b)
    start = min(next(differing, len(prompt.ids)), stop - 1)
    shifted = [(max(a - len(before), 0), max(b - len(before), 0)) for a, b in offsets[start:stop]]
    return ids[:start], ids[start:stop], shifted


def overlapping(offsets: Sequence[Span], start: int, stop: int) -> range:
    """The positions of the tokens that hold any of the characters from ``start`` to ``stop``."""
    inside = [position for position, (a, b) in enumerate(offsets) if a < stop and b > start]
    return range(inside[0], inside[-1] + 1) if inside else range(0)
