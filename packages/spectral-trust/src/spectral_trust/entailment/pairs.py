"""What the model reads for one sentence: its evidence as the premise, and itself as hypothesis."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from spectral_trust.entailment.deberta import MAX_TOKENS
from spectral_trust.entailment.outline import (
    LIST_ITEM,
    Outline,
    Statement,
    in_words,
    split_sentences,
)
from spectral_trust.entailment.retrieval import Lexicon, Term, find_terms
from spectral_trust.entailment.values import (
    Value,
    chance_of_working_out,
    dates_in_words,
    find_values,
    respelled,
)
from spectral_trust.exchange import Exchange, Source, answered_calls, as_messages, message_text

_REMARK = 400  # characters: a user's turn that is longer is taken for a pasted document
_LEAD = 200  # characters
_SENTENCE_TOKENS = 160
_BY_CHANCE = 0.2
_YES_OR_NO = re.compile(
    r"(?i)\W*(?:yes|no|yep|yeah|nope|correct|right|exactly|sure|absolutely|of course|indeed"
    r"|true|false|that.s (?:right|correct))\s*(?:$|[,.!:;\u2013\u2014-])"
)
# A short answer that has a subject and a verb of its own does not lean on the question.
_CLAUSE = re.compile(
    r"(?i)(?:^\W*(?:i|you|we|s?he|it|they)(?:.(?:ll|re|ve|s|d))?\W+\w+"
    r"|\w (?:is|are|was|were|has|have|had|can|will|do|does|did|must|may)(?:n?.t)?)(?:\W+\w+){2}"
)
_ASKED_WITH_DO = re.compile(r"\b(?:does|did) \w+ (.*)")
_REFERS_BACK = re.compile(
    r"(?i)(?:\W*\w++){0,5}?\W*\b(?:its?|they|their|them|s?he|his|her|this|that|these|those|both"
    r"|then|otherwise)\b"
)


class Cue(IntEnum):
    """What is known of a token before the model reads it. Each has a fitted embedding."""

    NONE = 0
    # In the premise
    EVIDENCE = 1
    EVIDENCE_IN_SENTENCE = 2
    USER = 3
    PREVIOUS = 4
    # In the hypothesis
    LEAD = 5
    PUNCTUATION = 6
    WORD_IN_EVIDENCE = 7
    WORD_ELSEWHERE = 8
    WORD_FROM_USER = 9
    WORD_ABSENT = 10
    VALUE_IN_EVIDENCE = 11
    VALUE_ELSEWHERE = 12
    VALUE_FROM_USER = 13
    VALUE_ABSENT = 14
    VALUE_APPROXIMATED = 15
    VALUE_WORKED_OUT = 16
    VALUE_PERHAPS_WORKED_OUT = 17
    VALUE_OF_OTHER_SIGN = 18


@dataclass(frozen=True)
class Pair:
    """The ``T`` tokens read for the characters ``start`` to ``end`` of a response.

    Attributes:
        cues: Each token's ``Cue``.
        offsets: The characters in the response of the sentence's tokens, which come last but one.
        candidates: The statements shown that could be quoted as evidence.
        owners: For each token, its place in ``candidates``, or -1.
    """

    start: int
    end: int
    ids: list[int]
    cues: list[int]
    offsets: list[tuple[int, int]]
    candidates: list[Statement]
    owners: list[int]


class Context:
    """All that may support a response, read once for any number of sentences and responses."""

    def __init__(self, exchange: Exchange, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        parts, remark = [], Outline()
        self._question = exchange.question
        sources, texts = exchange.sources, exchange.passages
        turns = [passage for passage, source in enumerate(sources) if source.kind == "user"]
        others = [passage for passage, source in enumerate(sources) if source.kind != "context"]
        documents = {
            texts[p]: p for p in reversed(range(len(texts))) if sources[p].kind == "context"
        }
        silent = _silent_tools(exchange)
        # The order of retrieved passages means nothing, so it must change nothing.
        for passage in [*(documents[text] for text in sorted(documents)), *others]:
            text, source = texts[passage], sources[passage]
            is_remark = source.kind == "user" and len(text) <= _REMARK and len(sources + silent) > 1
            if turns[-1:] == [passage] and is_remark and self._question in ("", text):
                self._question = text
                remark.add_passage(passage, text)
                continue
            if turns[-1:] == [passage]:
                text, asked = _without_question(text)
                self._question = self._question or asked
            parts.append((passage, text, "User" if is_remark else _heading(source)))
        parts += [(0, "", f"{_heading(source)} nothing.") for source in silent]
        self._index = lexicon.index(tuple(parts))
        self.statements = self._index.statements if self._index else []
        self._remark = remark.statements
        self._asked = _without_question(self._question[-_REMARK:])[1]
        self._question = " ".join(self._question[-_REMARK:].split())

    def pairs(
        self, response: str, is_wanted: Callable[[int, int], bool] = lambda start, end: True
    ) -> list[Pair]:
        """A pair for each wanted sentence of ``response``. None depends on a later one."""
        pairs, previous, lead_in, header = list[Pair](), "", "", ""
        for start, end in self._sentences(response):
            sentence = response[start:end]
            line_start = response.rfind("\n", max(start - 2000, 0), start) + 1
            is_item = LIST_ITEM.match(response, line_start)
            header = (header or sentence) if sentence.startswith("|") else ""
            if header:
                lead = header * (header != sentence)
            elif is_item and lead_in:
                lead = lead_in
            elif _YES_OR_NO.match(sentence) or (not previous and self._is_fragment(sentence)):
                lead = self._asked or self._question * (len(self._question) <= _LEAD)
            else:
                lead = ""
            if is_wanted(start, end):
                pairs.append(self._pair(sentence, start, lead[-_LEAD:], previous))
            if sentence.endswith(":") or sentence.startswith("#"):
                lead_in = sentence
            elif not is_item:
                lead_in = ""
            previous = sentence
        return pairs

    def _is_fragment(self, sentence: str) -> bool:
        """Whether it is short and has no verb: no common one, nor the question's, inflected."""
        words = sentence.lower().split()
        asked = _ASKED_WITH_DO.search(self._asked.lower())
        verbs = re.findall(r"\w+", asked[1]) if asked else []
        forms = {verb + ending for verb in verbs for ending in ("s", "es", "d", "ed")}
        return len(words) <= 6 and not _CLAUSE.search(sentence) and forms.isdisjoint(words[1:-1])

    def _sentences(self, response: str) -> Iterator[tuple[int, int]]:
        pending = split_sentences(response)[::-1]
        while pending:
            start, end = pending.pop()
            offsets = self._tokenize(response[start:end])[1]
            if len(offsets) > _SENTENCE_TOKENS and end - start > 1:
                middle = (start + end) // 2
                cut = max(response.rfind(" ", start + 1, middle), 0) or middle
                pending += [(cut, end), (start, cut)]
            elif offsets and re.search(r"[^\s|:*_#=`~+-]", response[start:end]):
                yield start, end

    def _pair(self, sentence: str, start: int, lead: str, previous: str) -> Pair:
        recalled = previous[-_LEAD:] if _REFERS_BACK.match(sentence) and previous != lead else ""
        queries = [(sentence, 1.0), (lead, 0.8), (recalled, 0.3), (self._question, 0.3)]
        places = self._index.choose(queries) if self._index else []
        shown = [self.statements[place] for place in places]
        spellings = f"{lead} {sentence}"
        texts = [respelled(statement.shown, spellings) for statement in shown]
        terms = find_terms(sentence)
        keys = {term.key for term in terms}

        ids, cues, owners = [1], [Cue.NONE.value], [-1]
        candidates: list[Statement] = []

        def add(text: str, cue: Cue, statement: Statement | None = None, most: int = 400) -> None:
            tokens, offsets = self._tokenize(text)
            marked = {}
            if cue is Cue.EVIDENCE:
                marked = {t: Cue.EVIDENCE_IN_SENTENCE for t in find_terms(text) if t.key in keys}
            cues.extend(_token_cues(text, offsets, marked, cue)[:most])
            ids.extend(tokens[:most])
            if statement and statement.end > statement.start and not text.endswith("?"):
                owners.extend([len(candidates)] * len(tokens[:most]))
                candidates.append(statement)
            owners.extend([-1] * (len(ids) - len(owners)))

        for statement, text in zip(shown, texts, strict=True):
            add(text, Cue.EVIDENCE, statement)
        if self._question:
            add("User:" if self._remark else f"User: {self._question}", Cue.USER, most=112)
        for statement in self._remark:
            add(statement.shown, Cue.USER, statement)
        if recalled:
            add(f"Assistant: {recalled}", Cue.PREVIOUS, most=64)
        lead_ids = self._tokenize(lead)[0][-64:]
        tokens, offsets = self._tokenize(sentence)
        room = MAX_TOKENS - len(lead_ids) - len(tokens) - 2
        ids, cues, owners = ids[:room], cues[:room], owners[:room]
        del candidates[max(owners) + 1 :]
        known = self._cues(sentence, terms, texts, previous)
        ids += [2, *lead_ids, *tokens, 2]
        cues += [Cue.NONE, *[Cue.LEAD] * len(lead_ids)]
        cues += [*_token_cues(sentence, offsets, known, Cue.PUNCTUATION), Cue.NONE]
        owners += [-1] * (len(ids) - len(owners))
        offsets = [(start + a, start + b) for a, b in offsets]
        return Pair(start, start + len(sentence), ids, cues, offsets, candidates, owners)

    def _cues(
        self, sentence: str, terms: Sequence[Term], evidence: Sequence[str], previous: str
    ) -> dict[Term, Cue]:
        """Where each term of the sentence occurs, or how its value follows from others."""
        by_statement = [find_terms(text) for text in evidence]
        in_evidence = {term.key for found in by_statement for term in found}
        from_user = {term.key for term in find_terms(dates_in_words(self._question))}
        elsewhere = self._index.keys if self._index else {}
        keys = {term.key for term in terms} | from_user
        by_statement.sort(key=lambda found: -len(keys & {t.key for t in found if len(t.key) > 3}))
        stated = [term.value for found in by_statement for term in found if term.value]
        given = find_values(self._question)[:4]
        given += [term.value for term in terms if term.value and term.key in in_evidence]
        operands = list({v.key: v for v in [*given, *find_values(previous)[:3], *stated]}.values())

        def of_value(value: Value) -> Cue:
            if value.key in in_evidence:
                signs = {other.is_negative for other in stated if other.key == value.key}
                is_same = value.is_negative in signs
                return Cue.VALUE_IN_EVIDENCE if is_same else Cue.VALUE_OF_OTHER_SIGN
            if value.key in from_user:
                return Cue.VALUE_FROM_USER
            if any(value.approximates(other) for other in stated):
                return Cue.VALUE_APPROXIMATED
            others = [operand for operand in operands if operand.key != value.key]
            # The fewer operands that are tried, the less a hit is due to chance.
            chance = min(chance_of_working_out(value, others[:count]) for count in (4, 7, 12))
            if chance < _BY_CHANCE:
                return Cue.VALUE_WORKED_OUT
            if value.key in elsewhere:
                return Cue.VALUE_ELSEWHERE
            return Cue.VALUE_PERHAPS_WORKED_OUT if chance < 1 else Cue.VALUE_ABSENT

        def of_word(key: str) -> Cue:
            if key in in_evidence:
                return Cue.WORD_IN_EVIDENCE
            if key in elsewhere:
                return Cue.WORD_ELSEWHERE
            return Cue.WORD_FROM_USER if key in from_user else Cue.WORD_ABSENT

        return {term: of_value(term.value) if term.value else of_word(term.key) for term in terms}

    def _tokenize(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """A user's "[SEP]" becomes the unknown token, the last of the four control tokens."""
        encoding = self._lexicon.tokenizer.encode(text, add_special_tokens=False)
        return [max(token, 3) for token in encoding.ids], encoding.offsets


def _token_cues(
    text: str, offsets: Sequence[tuple[int, int]], of_terms: Mapping[Term, Cue], default: Cue
) -> list[int]:
    of_characters = np.full(len(text) + 1, default.value)
    for term, cue in of_terms.items():
        of_characters[term.start : term.end] = cue
    return [int(of_characters[end - 1]) for _, end in offsets]


def _without_question(text: str) -> tuple[str, str]:
    """``text`` with blanks for the question at its end or its start, and that question."""
    sentences = split_sentences(text)
    for start, end in [*sentences[:-4:-1], *sentences[:2]]:
        if text[end - 1] == "?":
            return text[:start] + " " * (end - start) + text[end:], text[start:end]
    return text, ""


def _silent_tools(exchange: Exchange) -> list[Source]:
    """The calls whose result is blank. They are no passages, yet they show what was done."""
    messages = as_messages(exchange.prompt)
    return [
        Source("tool", call, bool(messages[at].get("is_error")))
        for at, call in answered_calls(messages).items()
        if not message_text(messages[at]).strip()
    ]


def _heading(source: Source) -> str:
    """The call that a tool's result answers, such as ``refund(order id: 7) returned``."""
    if source.kind != "tool":
        return ""
    outcome = "failed with" if source.is_error else "returned"
    if source.call is None:
        return f"A tool {outcome}"
    arguments = source.call.arguments
    if isinstance(arguments, Mapping):
        arguments = ", ".join(f"{in_words(str(k))}: {value}" for k, value in arguments.items())
    return f"{in_words(source.call.name)} ({str(arguments)[:_REMARK]}) {outcome}"
