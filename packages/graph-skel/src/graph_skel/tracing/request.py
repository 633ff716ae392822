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
    response_token: int | None = None
    """The target's token, as the response spells it."""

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

    def targets(self, probabilities: Tensor) -> tuple[Target, ...]:
        """What to explain, given the next token's probabilities.

        Their rows are the prompt's and, if there is one, the baseline's.
        """
        settings = self.settings
        if self.given:
            return self.given
        if settings.target:
            known = [] if self.response_token is None else [self.response_token]
            words, against = settings.target[len(known) :], settings.against or []
            ids = self._spelled([*words, *against], probabilities.sum(0))
            return (self._target(known + ids[: len(words)], ids[len(words) :]),)
        if self.baseline_ids:
            gain = probabilities[0] - probabilities[1]
            return (self._target([int(gain.argmax())], [int(gain.argmin())]),)
        top = probabilities[0].topk(min(settings.max_n_logits, probabilities.shape[1]))
        count = 1 + int((top.values.cumsum(0) < settings.desired_logit_prob).sum())
        likeliest = zip(top.indices[:count].tolist(), top.values[:count].tolist(), strict=True)
        return tuple(replace(self._target([token], []), weight=p) for token, p in likeliest if p)

    def _spelled(self, words: list[str], probabilities: Tensor) -> list[int]:
        """One token for each word.

        Words typed without a leading space get one, unless the model finds them likelier without.
        """
        typed = [self.vocabulary.spell(word) for word in words]
        spaced = [
            self.vocabulary.spell(f" {word}") if word.strip() and word[0] != " " else ids
            for word, ids in zip(words, typed, strict=True)
        ]
        chosen = max(
            spaced, typed, key=lambda each: sum(float(probabilities[i[0]]) for i in each if i)
        )
        for word, ids in zip(words, chosen, strict=True):
            if not ids:
                raise OptionError(f'the model has no token for "{word}"')
            if len(ids) > 1:
                pieces = ", ".join(f'"{self.vocabulary.text(token)}"' for token in ids)
                raise OptionError(
                    f'"{word}" is {len(ids)} tokens ({pieces}), and a trace explains one; give '
                    "the first, or end the prompt with the first and give the next"
                )
        return [ids[0] for ids in chosen]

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
    lead_in, token = "", None
    if settings.response is not None and settings.target:
        check_text(settings.response, "response")
        lead_in, token = _up_to_word(vocabulary, text, settings.response, settings.target[0])
    token_ids, baseline_ids = vocabulary.encode(text + lead_in), []
    if settings.baseline is not None:
        check_text(settings.baseline, "baseline")
        other = vocabulary.as_chat(settings.baseline) if settings.chat else settings.baseline
        if settings.baseline_response is None:
            baseline_ids = vocabulary.encode(other + lead_in)
        else:
            length = len(token_ids) - len(vocabulary.encode(text))
            baseline_ids = _with_own_response(vocabulary, other, settings, length)
        _check_pair(vocabulary, token_ids, baseline_ids)
    return Request(
        vocabulary,
        settings,
        token_ids,
        baseline_ids,
        prompt,
        text + lead_in,
        lead_in,
        tuple(given),
        token,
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


def _up_to_word(vocabulary: Vocabulary, text: str, response: str, word: str) -> tuple[str, int]:
    """The response before ``word``, and the first token of the word."""
    response = _spaced(text, response)
    places = _places(response, word) or [*re.finditer(re.escape(word.strip() or word), response)]
    if not places:
        raise OptionError(f'the response does not hold the target "{word}"')
    if len(places) > 1:
        logger.warning('the response holds "%s" %d times; the first is traced', word, len(places))
    token, start = vocabulary.token_at(text + response, len(text) + places[0].start())
    if start < len(text):
        raise OptionError(f'"{word}" shares a token with the end of the prompt; move that into it')
    if (piece := vocabulary.text(token)).strip() != word.strip():
        logger.warning('"%s" is not one token; its first, "%s", is traced', word, piece)
    return response[: start - len(text)], token


def _check_pair(vocabulary: Vocabulary, token_ids: list[int], baseline_ids: list[int]) -> None:
    if token_ids == baseline_ids:
        raise OptionError("the baseline has the same tokens as the prompt; change one word")
    if len(token_ids) != len(baseline_ids):
        both = enumerate(zip(token_ids, baseline_ids, strict=False))
        first = next((at for at, (one, other) in both if one != other), 0)
        one, other = (
            "|".join(map(vocabulary.text, ids[first : first + 5]))
            for ids in (token_ids, baseline_ids)
        )
        raise OptionError(
            f"the prompt has {len(token_ids)} tokens and the baseline {len(baseline_ids)}, but "
            f'they must have as many; they part at "{one}" and "{other}"'
        )
