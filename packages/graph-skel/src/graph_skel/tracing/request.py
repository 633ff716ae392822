"""From the user's words to tokens: the prompt, its baseline, and what is to be explained."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from graph_skel.errors import OptionError
from graph_skel.models.vocabulary import Vocabulary
from graph_skel.traces import Target
from graph_skel.tracing.settings import TraceSettings, check_text, trace_name

#: A set of more tokens is labelled by its first and last.
_MAX_LISTED = 3

_Word = tuple[int, ...]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """One trace that was asked for."""

    vocabulary: Vocabulary
    settings: TraceSettings
    token_ids: list[int]
    baseline_ids: list[int]
    prompt: str
    text: str
    """All that the model reads before the target."""
    lead_in: str = ""
    """The part of the response that precedes the target."""
    given: tuple[Target, ...] = ()
    response_tokens: tuple[int, ...] = ()
    """The target's tokens, as the response spells it."""
    answer: Target | None = None
    """What is explained, once the request is `settled`."""
    note: str = ""
    """What became of words of several tokens."""

    @property
    def model(self) -> str:
        """What the trace calls the model."""
        return str(self.settings.model)

    @property
    def slug(self) -> str:
        return trace_name(self.prompt, self.settings, *self.given)

    @cached_property
    def tokens(self) -> tuple[str, ...]:
        return tuple(self.vocabulary.pieces(self.token_ids))

    @property
    def longest_word(self) -> int:
        """The most tokens that a target or a word against it may take."""
        return max([1, *(len(ids) for words in self._spellings for ids in words)])

    @property
    def needs_probabilities(self) -> bool:
        """Whether only the model can settle what is explained."""
        return not self.settings.target or len(self._spellings) > 1

    def settled(self, probabilities: Tensor | None) -> "Request":
        """The request with its one `answer`, given the next token's ``probabilities`` if needed.

        Tokens that all its words begin with now follow the prompt and the baseline.
        """
        if self.given or not self.settings.target:
            assert probabilities is not None
            target, *others = self.targets(probabilities)
            if others:
                raise OptionError("a trace with a baseline explains one target")
            return replace(self, answer=target)
        words, count = self._spelled(probabilities), len(self.settings.target)
        lead, ours, theirs = self._told_apart(words[:count], words[count:])
        if not ours or (self.settings.against and not theirs):
            raise OptionError(
                f'no token tells "{self.settings.target[0]}" from the words against it: the same '
                "stands on both sides"
            )
        answer, pieces = (
            self._target(ours, theirs),
            self.vocabulary.pieces([*self.token_ids, *lead]),
        )
        shared, note = "".join(pieces[len(self.token_ids) :]), ""
        if max(map(len, words)) > 1:
            note = f'an answer has several tokens, so "{answer.label.strip()}" is explained'
            note += f', after "{shared}"' if lead else ""
        token_ids = [*self.token_ids, *lead]
        baseline_ids = self.baseline_ids and [*self.baseline_ids, *lead]
        self.vocabulary.check(max(token_ids, baseline_ids, key=len))
        return replace(
            self,
            token_ids=token_ids,
            baseline_ids=baseline_ids,
            text=self.text + shared,
            lead_in=self.lead_in + shared,
            answer=answer,
            note=note,
        )

    def targets(self, probabilities: Tensor) -> tuple[Target, ...]:
        """What to explain, given the next token's probabilities.

        Their rows are the prompt's and, if there is one, the baseline's.
        """
        settings = self.settings
        if self.answer or self.given:
            return (self.answer,) if self.answer else self.given
        if settings.target:
            return self.settled(probabilities).targets(probabilities)
        if self.baseline_ids:
            gain = probabilities[0] - probabilities[1]
            return (self._target([int(gain.argmax())], [int(gain.argmin())]),)
        top = probabilities[0].topk(min(settings.max_n_logits, probabilities.shape[1]))
        count = 1 + int((top.values.cumsum(0) < settings.desired_logit_prob).sum())
        likeliest = zip(top.indices[:count].tolist(), top.values[:count].tolist(), strict=True)
        return tuple(replace(self._target([token], []), weight=p) for token, p in likeliest if p)

    @property
    def _words(self) -> list[str]:
        return [*(self.settings.target or ()), *(self.settings.against or ())]

    @cached_property
    def _spellings(self) -> list[list[_Word]]:
        """The tokens of all the words: with a leading space and, if that differs, as typed."""
        spell, known = self.vocabulary.spell, [self.response_tokens] if self.response_tokens else []
        words = self._words[len(known) :]
        spaced = [spell(f" {w}" if w.strip() and w[0] != " " else w) for w in words]
        typed = list(map(spell, words))
        return [known + spaced] if spaced == typed else [known + spaced, known + typed]

    def _spelled(self, probabilities: Tensor | None) -> list[_Word]:
        """Words typed without a leading space get one, unless the model finds that less likely."""

        def likelihood(words: list[_Word]) -> float:
            firsts = list({ids[0] for ids in words if ids})
            return 0 if probabilities is None else float(probabilities[:, firsts].sum())

        chosen = max(self._spellings, key=likelihood)
        for word, ids in zip(self._words, chosen, strict=True):
            if not ids:
                raise OptionError(f'the model has no token for "{word}"')
        return chosen

    def _told_apart(self, ours: list[_Word], theirs: list[_Word]) -> tuple[list[int], ...]:
        """The tokens that all words begin with, and the next ones that only one side has."""
        lead: list[int] = []
        for column in zip(*(word[:-1] for word in ours + theirs), strict=False):
            # With nothing against it, a word is told by its first token, unless that is a space.
            if len(set(column)) > 1 or not (theirs or self.vocabulary.text(column[0]).isspace()):
                break
            lead.append(column[0])
        one, other = ([word[len(lead)] for word in side] for side in (ours, theirs))
        return lead, [t for t in one if t not in other], [t for t in other if t not in one]

    def _target(self, tokens: list[int], against: list[int]) -> Target:
        def listed(ids: tuple[int, ...]) -> str:
            words = [self.vocabulary.text(token) for token in ids]
            if len(words) > _MAX_LISTED:
                return f"{words[0]}…{words[-1].strip()}"
            return "/".join([words[0], *(word.strip() for word in words[1:])])

        ours, theirs = tuple(dict.fromkeys(tokens)), tuple(dict.fromkeys(against))
        label = f"{listed(ours)} vs {listed(theirs).strip()}" if theirs else listed(ours)
        return Target(label, ours, theirs)


def read_request(
    vocabulary: Vocabulary, prompt: str, settings: TraceSettings, given: Sequence[Target] = ()
) -> Request:
    """Tokenise the prompt and the baseline. ``given`` are targets that the caller made."""
    check_text(prompt)
    for word in [*(settings.target or ()), *(settings.against or ())]:
        check_text(word, "target")
    for target in given:
        vocabulary.check_known([*target.tokens, *target.against])
    text = vocabulary.as_chat(prompt) if settings.chat else prompt
    lead_in, tokens = "", _Word()
    if settings.response is not None and settings.target:
        check_text(settings.response, "response")
        lead_in, tokens = _up_to_word(vocabulary, text, settings.response, settings.target[0])
    token_ids, baseline_ids = vocabulary.encode(text + lead_in), []
    if settings.baseline is not None:
        check_text(settings.baseline, "baseline")
        other = vocabulary.as_chat(settings.baseline) if settings.chat else settings.baseline
        if settings.baseline_response is None:
            baseline_ids = vocabulary.encode(other + lead_in)
        else:
            length = len(token_ids) - len(vocabulary.encode(text))
            baseline_ids = _with_own_response(vocabulary, other, settings, length)
        if token_ids == baseline_ids:
            raise OptionError("the baseline has the same tokens as the prompt; change one word")
    return Request(
        vocabulary,
        settings,
        token_ids,
        baseline_ids,
        prompt,
        text + lead_in,
        lead_in,
        tuple(given),
        tokens,
    )


def _with_own_response(
    vocabulary: Vocabulary, text: str, settings: TraceSettings, length: int
) -> list[int]:
    """The baseline's tokens, with its response up to an ``against`` word, or ``length`` long."""
    check_text(response := settings.baseline_response or "", "baseline's response")
    if word := next((word for word in settings.against or () if _places(response, word)), None):
        return vocabulary.encode(text + _up_to_word(vocabulary, text, response, word)[0])
    whole = vocabulary.encode(text + _spaced(text, response))
    return whole[: len(vocabulary.encode(text)) + length]


def _spaced(text: str, response: str) -> str:
    """``response``, with a space before it unless ``text`` ends in one or in a control token."""
    is_run_on = not text[-1].isspace() and text[-1] != ">" and response[0].isalnum()
    return f" {response}" if is_run_on else response


def _places(response: str, word: str) -> list[re.Match[str]]:
    """Where ``word`` stands by itself in ``response``."""
    return [*re.finditer(rf"(?<!\w){re.escape(word.strip() or word)}(?!\w)", response)]


def _up_to_word(vocabulary: Vocabulary, text: str, response: str, word: str) -> tuple[str, _Word]:
    """The response before ``word``, and the tokens of the word."""
    response = _spaced(text, response)
    places = _places(response, word) or [*re.finditer(re.escape(word.strip() or word), response)]
    if not places:
        raise OptionError(f'the response does not hold the target "{word}"')
    if len(places) > 1:
        logger.warning('the response holds "%s" %d times; the first is traced', word, len(places))
    token, start = vocabulary.token_at(text + response, len(text) + places[0].start())
    if start < len(text):
        raise OptionError(f'"{word}" shares a token with the end of the prompt; move that into it')
    spelled = vocabulary.spell(response[start - len(text) : places[0].end()])
    if spelled[:1] != (token,):
        logger.warning('"%s" is part of the token "%s"', word, vocabulary.text(token))
        spelled = (token,)
    return response[: start - len(text)], spelled
