"""The tokens that the reader sees: one user turn of context and question, then the answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from spectral_trust.models import Example, Model, Tokenizer, context_limit
from spectral_trust.models.chat import around_user_turn
from spectral_trust.models.tokens import tokenize, tokenize_literally
from spectral_trust.text.sentences import Range, sentence_ranges
from spectral_trust.text.statements import Statement
from spectral_trust.words.cues import Vocabulary

# The most tokens read at once. The first two lie just above the longest in RAGTruth.
CONTEXT_TOKENS, ANSWER_TOKENS, QUESTION_TOKENS = 2304, 768, 256


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Statements of a context as tokens. ``owners`` gives each token's statement, ``(tokens,)``."""

    passages: Sequence[str]
    statements: Sequence[Statement]
    ids: list[int]
    owners: Tensor

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Where each of its words occurs."""
        return Vocabulary(self.statements, self.passages)

    def parts(self, most: int) -> Iterator[tuple[int, "Excerpt"]]:
        """Equal parts of at most ``most`` tokens, each with the index of its first statement."""
        count = -(-len(self.ids) // most)
        for part in range(count):
            tokens = slice(len(self.ids) * part // count, len(self.ids) * (part + 1) // count)
            owners = self.owners[tokens]
            first, last = int(owners[0]), int(owners[-1])
            statements = self.statements[first : last + 1]
            yield first, Excerpt(self.passages, statements, self.ids[tokens], owners - first)


@dataclass(frozen=True, eq=False)
class AnswerTokens:
    """A response, or a piece of a long one that begins at its character ``start``.

    ``offsets`` and ``sentences`` count the characters of ``text``. ``owners`` gives each token's
    sentence, ``(tokens,)``.
    """

    question: str
    text: str
    start: int
    ids: list[int]
    offsets: Tensor
    sentences: list[Range]
    owners: Tensor


@dataclass(frozen=True)
class ReaderInput(Example):
    """An answer after its context. The rows are the answer's and the one before it."""

    context: slice
    question: slice


class Layout:
    """Lays out contexts and answers for one reader, within its window."""

    def __init__(self, model: Model, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        if tokenizer.chat_template:
            self._before, self._after = (
                tokenize(tokenizer, text, add_special_tokens=False)[0]
                for text in around_user_turn(tokenizer)
            )
        else:
            self._before = tokenize(tokenizer, "Documents:\n")[0]
            self._after = tokenize_literally(tokenizer, "\n\nAnswer:\n")[0]
        room = (context_limit(model) or 1 << 20) - len(self._before) - len(self._after)
        self.answer_tokens = min(ANSWER_TOKENS, room // 3)
        self._question_tokens = min(QUESTION_TOKENS, room // 8)
        self.context_tokens = min(CONTEXT_TOKENS, room - self.answer_tokens - self._question_tokens)

    def excerpt(self, passages: Sequence[str], statements: Sequence[Statement]) -> Excerpt:
        """The tokens of ``statements``, however many they are."""
        ids, offsets = tokenize_literally(self.tokenizer, "".join(s.shown for s in statements))
        ends = np.cumsum([len(statement.shown) for statement in statements])
        owners = np.searchsorted(ends, [end - 1 for _, end in offsets], "right")
        return Excerpt(passages, statements, ids, torch.from_numpy(owners))

    def answers(self, question: str, response: str, start: int = 0) -> list[AnswerTokens]:
        """``response`` in one piece or, if it is too long for that, cut between sentences."""
        if not response.strip():
            return []
        ids, offsets = tokenize_literally(self.tokenizer, response)
        sentences = sentence_ranges(response)
        if len(ids) > self.answer_tokens:
            middle = len(response) // 2
            spaces = [at for at, character in enumerate(response) if at and character == " "]
            cuts = [begins for begins, _ in sentences[1:]] or spaces or [middle]
            cut = min(cuts, key=lambda at: abs(at - middle))
            first = self.answers(question, response[:cut], start)
            return first + self.answers(question, response[cut:], start + cut)
        ends = torch.tensor([end - 1 for _, end in offsets])
        begins = torch.tensor([begins for begins, _ in sentences])
        owners = (torch.searchsorted(begins, ends, right=True) - 1).clamp_min(0)
        return [
            AnswerTokens(question, response, start, ids, torch.tensor(offsets), sentences, owners)
        ]

    def sequence(self, excerpt: Excerpt, answer: AnswerTokens) -> ReaderInput:
        """The whole sequence. A question is no support, so only the end of a long one is shown."""
        asked = f"\n\n{answer.question}" if answer.question else ""
        question = tokenize_literally(self.tokenizer, asked)[0][-self._question_tokens :]
        ids = [*self._before, *excerpt.ids, *question, *self._after, *answer.ids]
        context = slice(len(self._before), len(self._before) + len(excerpt.ids))
        rows = range(len(ids) - len(answer.ids) - 1, len(ids))
        return ReaderInput(ids, rows, context, slice(context.stop, context.stop + len(question)))
