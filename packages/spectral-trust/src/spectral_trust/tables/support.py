"""Which part of a prompt is the question, and which parts may support the answer."""

from collections.abc import Sequence

from spectral_trust.exchange import Prompt
from spectral_trust.messages import logged_calls, message_text


def with_context(prompt: Prompt, context: Sequence[str], question: str = "") -> Prompt:
    """``prompt`` with the passages that it lacks put before it, or before its last user turn.

    A text prompt that gains passages also gains ``question``, at its end, if it lacks that.

    >>> with_context("", ["It is red.", "It is big."], "Colour?")
    'It is red.\\n\\nIt is big.\\n\\nColour?'
    """
    shown = [prompt] if isinstance(prompt, str) else list(map(message_text, prompt))
    missing = [text for text in context if text.strip() and not _holds(shown, text)]
    if not missing:
        return prompt
    if isinstance(prompt, str):
        asked = "" if _holds(shown, question) else question
        return "\n\n".join(filter(None, [*missing, prompt, asked]))
    turns = [i for i, message in enumerate(prompt) if message["role"] == "user"]
    if not turns:
        return [*prompt, {"role": "user", "content": "\n\n".join(missing)}]
    last = turns[-1]
    joined = {**prompt[last], "content": "\n\n".join([*missing, shown[last]])}
    return [*prompt[:last], joined, *prompt[last + 1 :]]


def find_question(prompt: Prompt, context: Sequence[str], has_tools: bool) -> str:
    """The question of a row that has no column for it, or ``""`` if it does not stand alone.

    It stands alone where the material to answer from is elsewhere: in the context, in the tools,
    or in other turns of the chat.
    """
    turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    asked: list[str] = []
    for message in turns:
        if message["role"] == "user":
            asked.append(message_text(message))
        elif message["role"] == "assistant" and not logged_calls(message):
            asked = []  # those have been answered
    if not asked:
        return ""
    # Of several turns in a row, the last may be a document sent after the question.
    question = next((t for t in reversed(asked) if t.rstrip().endswith(("?", "\uff1f"))), asked[-1])
    passages = [text for text in context if text.strip()]
    if passages:
        return "" if any(_holds([question], text) for text in passages) else question
    others = sum(len(message_text(m)) for m in turns if m["role"] != "assistant") - len(question)
    is_alone = others > len(question) and "\n\n" not in question.strip()
    return question if has_tools or is_alone else ""


def find_passages(prompt: Prompt, context: Sequence[str] | None) -> dict[int, str]:
    """The texts that may support an answer, by their index as ``Exchange`` describes it."""
    texts = list(context or ())
    if not isinstance(prompt, str):
        texts += ["" if m["role"] == "assistant" else message_text(m) for m in prompt]
    elif context is None:
        texts = [prompt]
    return {index: text for index, text in enumerate(texts) if text.strip()}


def _holds(texts: Sequence[str], passage: str) -> bool:
    return any(passage.strip() in text for text in texts)
