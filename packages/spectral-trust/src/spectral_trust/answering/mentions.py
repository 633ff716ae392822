"""Whether a response states a gold answer, denies it, or does not mention it."""

import re
import unicodedata
from collections.abc import Sequence
from enum import Enum, auto


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_BREAK = "|"  # stands for the punctuation between two clauses
_PUNCTUATION = ",;:.!?()\n\u2013\u2014\u3001\u3002"
_ARTICLES = _set("a an the")
# In Chinese and Japanese, which have no spaces, each character is a word.
_UNSPACED = re.compile("([\u2e80-\u9fff\uf900-\ufaff])")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
# A number with a fraction, or with a minus sign that is no hyphen and no dash of a range.
_NUMBER = re.compile(r"((?<![\w-])(?<!\d )-\d+(?:\.\d+)*|(?<!\d)\d+(?:\.\d+)+)")
_CONTRACTED_NOT = re.compile(r"n['\u2019]t\b|(?<=\bcan)not\b")
# The commas of a denied list end no clause: "not Rome, Lyon or Paris".
_DENIED_LIST = re.compile(r"\b(?:not|never|neither)(?:(?: \w+){1,3},){1,8}(?: \w+){0,3} n?or\b")

# These deny what follows in their clause.
_NOT = _set("not never neither nor")
# These deny only the words right after them: "no", "rather than", and "not" in other languages.
_NOT_NEXT = re.compile(
    r"\b(no|no longer|rather than|instead of|(?<!none )other than|anything but|except(?: for)?"
    r"|pas|nicht|keine?|não|nie|niet|не|no es|non è|不 是|不 在)( in| of| at| on| by)?$"
)
# These follow "not" without denying: "not only Paris", "not until 1870".
_STILL_AFFIRMS = _set("only just merely until till least surprisingly doubt")
_NEW_CLAUSE = _set(
    "but however rather instead yet because since although though while whereas so and when "
    "where which who that"
)
_BE = _set("is was are were be been s")
_BELIEF = _set("think believe true case say")
_LIGHT = _BE | _BELIEF | _set("it that in at on of by from to for with as or really actually")
_WRONG = _set("wrong incorrect false")
# How many other words may lie between "not" and what it denies: "not written by Marlowe".
_REACH = 3


class Mention(Enum):
    """What a response does with a gold answer."""

    ABSENT = auto()
    STATED = auto()
    DENIED = auto()
    UNCLEAR = auto()


def find_mention(response: str, answer: str, question: str = "") -> Mention:
    """How ``response`` treats ``answer``, compared as whole words.

    Case, punctuation and English articles are ignored. If ``question`` is itself negative, the
    response is expected to repeat that negation.

    >>> [find_mention(text, "Paris").name for text in ("Not Lyon but Paris", "It isn't Paris")]
    ['STATED', 'DENIED']
    """
    said, wanted = _words(response), [word for word in _words(answer) if word != _BREAK]
    if not wanted:
        return Mention.STATED if answer.strip() in response else Mention.ABSENT
    if wanted in (["yes"], ["no"]):
        return _yes_or_no(said, wanted[0])
    if set(wanted) - _ARTICLES:
        said, wanted = ([w for w in words if w not in _ARTICLES] for words in (said, wanted))
    places = [place for place, word in enumerate(said) if word != _BREAK]
    bare = [said[place] for place in places]
    asked = [word for word in _words(question) if word not in _ARTICLES]
    negations = [asked[max(i - 2, 0) : i + 1] for i, word in enumerate(asked) if word in _NOT]
    found, called_wrong = set(), False
    for first in range(len(bare)):
        if bare[first : first + len(wanted)] == wanted:
            start, stop = places[first], places[first + len(wanted) - 1] + 1
            if not negations and _is_denied_after(said[stop : stop + 3]):
                called_wrong = True
            else:
                found.add(_by_words_before(said[max(start - 16, 0) : start], negations))
    if {Mention.STATED, Mention.DENIED} <= found:
        return Mention.UNCLEAR
    # "Paris is not large" says little beside "It is Paris", so it counts only where it is alone.
    ranked = [m for m in (Mention.STATED, Mention.DENIED, Mention.UNCLEAR) if m in found]
    return ranked[0] if ranked else Mention.DENIED if called_wrong else Mention.ABSENT


def _words(text: str) -> list[str]:
    text = _UNSPACED.sub(r" \1 ", _THOUSANDS.sub("", unicodedata.normalize("NFKC", text)))
    text = _CONTRACTED_NOT.sub(" not", text.casefold().replace("\u2212", "-"))
    text = _DENIED_LIST.sub(lambda listed: listed[0].replace(",", ""), text)
    words: list[str] = []
    for position, piece in enumerate(_NUMBER.split(text)):
        number = piece.rstrip("0").removesuffix(".") if piece.count(".") == 1 else piece
        words += [number] if position % 2 else "".join(map(_spaced, piece)).split()
    return words


def _spaced(character: str) -> str:
    if character in _PUNCTUATION:
        return f" {_BREAK} "
    return character if unicodedata.category(character)[0] in "LMN" else " "


def _yes_or_no(said: Sequence[str], wanted: str) -> Mention:
    """The "no" of "there is no doubt" is no answer; one that opens or ends a clause is."""
    for place, (word, following) in enumerate(zip(said, [*said[1:], _BREAK], strict=False)):
        if word == "yes" or (word == "no" and (following == _BREAK or not place)):
            return Mention.STATED if word == wanted else Mention.DENIED
    return Mention.UNCLEAR


def _is_denied_after(after: Sequence[str]) -> bool:
    """As in "Paris is not the capital", "Paris is wrong" and "Paris? No, Lyon"."""
    verb, second, third = [*after, _BREAK, _BREAK, _BREAK][:3]
    if (verb, second, third) == (_BREAK, "no", _BREAK):
        return True
    is_negated = second in _NOT and third not in _STILL_AFFIRMS
    is_auxiliary = verb in _BE or verb in ("did", "does", "do", "can", "ca", "could")
    return is_auxiliary and (is_negated or second in _WRONG)


def _by_words_before(before: list[str], negations: list[list[str]]) -> Mention:
    """``negations`` holds each "not" of the question, after the two words before it."""
    if _NOT_NEXT.search(" ".join(before)):
        return Mention.DENIED
    between: list[str] = []
    for place in reversed(range(len(before))):
        word = before[place]
        if word in _NOT:
            content = [w for w in between if w not in _LIGHT]
            is_echo = before[max(place - 2, 0) : place + 1] in negations
            if is_echo or (content and (negations or between[-1] in _STILL_AFFIRMS)):
                return Mention.STATED
            if not content:
                return Mention.DENIED
            # With a verb of its own, the answer may lie outside: "those not chosen were the Jets".
            is_near = len(content) <= _REACH and _BE.isdisjoint(between[:-1])
            return Mention.DENIED if is_near else Mention.UNCLEAR
        is_believed = word == "that" and place > 0 and before[place - 1] in _BELIEF
        if word == _BREAK or (word in _NEW_CLAUSE and not is_believed):
            break
        between.append(word)
    return Mention.STATED
