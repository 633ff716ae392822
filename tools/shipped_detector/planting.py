"""More labelled answers, made by rule: faithful ones with one error planted, and refusals."""

import random
import re
from collections.abc import Callable, Iterator, Sequence

Edit = tuple[int, int, str]  # the characters to replace, and what replaces them

# Not the number of a list item, a step or a cited passage.
NUMBER = re.compile(r"(?<![\w.,:])(?<!assage )(?<!assages )(?<!tep )\d+(?:[.,]\d+)*")
LIST_ITEM = re.compile(r"(?m)^\W*(\d+)[.):]")
NAME = re.compile(r"(?<=[a-z,] )(?!Passage)[A-Z][a-z]{2,}\b")
AUXILIARY = re.compile(r"\b(?:is|are|was|were|will|should|has been|have been)\b(?! no)(?!')")
DENIAL = re.compile(r"\b(is|are|was|were|will|should) not\b(?! (?:provid|ment|spec|avail|only))")
ALTERNATIVES = [
    group.split()
    for group in (
        "two three four five six seven eight nine ten twelve",
        "second third fourth fifth last",
        "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
        "January February March April June July August September October November December",
        "minutes hours days weeks months years",
        "hundred thousand million billion",
        "north south east west",
        "father mother brother sister son daughter wife husband",
        "increase decrease",
        "increased decreased",
        "higher lower",
        "high low",
        "before after",
        "more less",
        "largest smallest",
        "large small",
        "positive negative",
        "praised criticized",
        "won lost",
        "good bad",
        "friendly rude",
        "hot cold",
        "died survived",
        "accepted rejected",
    )
]
OTHERS = {word: [w for w in group if w != word] for group in ALTERNATIVES for word in group}
SOURCES = ["passage", "text", "context", "document", "article", "source", "provided information"]
REFUSALS = [
    "The {source} does not {say}.",
    "The {source} doesn't {say} {topic}.",
    "The {source} does not {say} {topic}.",
    "I don't know.",
    "I do not know; the {source} has no information on {topic}.",
    "I'm sorry, but I can't find {topic} in the {source}.",
    "There is no mention of {topic} in the {source}.",
    "That is not {said} in the {source}.",
    "Not {said}.",
    "I cannot answer this from the {source}.",
    "Unfortunately, there is not enough information to determine {topic}.",
    "It is unclear from the {source}.",
    "Based on the {source}, I am unable to tell you {topic}.",
    "No information about {topic} is given.",
]
TOPICS = ["that", "this", "the answer", "the exact date", "the price", "the reason", "any details"]


def changed_number(number: str, rng: random.Random) -> str:
    """A number of the same look: one digit differs, or a small one has moved a little."""
    if number.isdigit() and int(number) < 100 and rng.random() < 0.6:
        return str(abs(int(number) + rng.choice([-3, -1, 1, 2, 5, 7, 10, 20])) or 4 + int(number))
    places = [i for i, character in enumerate(number) if character.isdigit()]
    at = rng.choice(places[2:] if re.fullmatch(r"(1[89]|20)\d\d", number) else places)
    digit = rng.choice([d for d in ("123456789" if at == 0 else "0123456789") if d != number[at]])
    return number[:at] + digit + number[at + 1 :]


def numbers(response: str, context: str, names: Sequence[str], rng: random.Random) -> list[Edit]:
    """Each number changed a little or, one time in four, swapped for another of the context's."""
    items = {match.start(1) for match in LIST_ITEM.finditer(response)}
    known, edits = sorted(set(NUMBER.findall(context))), []
    for match in NUMBER.finditer(response):
        alike = [other for other in known if len(other) == len(match[0]) and other != match[0]]
        swap = alike and rng.random() < 0.25
        new = rng.choice(alike) if swap else changed_number(match[0], rng)
        if match.start() not in items and new != match[0]:
            edits.append((*match.span(), new))
    return edits


def other_names(
    response: str, context: str, names: Sequence[str], rng: random.Random
) -> list[Edit]:
    """Each name swapped for one of another source or, one time in three, of this one."""
    own = sorted(set(NAME.findall(context)))
    edits = [
        (*match.span(), rng.choice(own if own and rng.random() < 1 / 3 else names))
        for match in NAME.finditer(response)
    ]
    return [
        (start, end, new) for start, end, new in edits if new not in response[start - 30 : end + 30]
    ]


def other_words(
    response: str, context: str, names: Sequence[str], rng: random.Random
) -> list[Edit]:
    """Each weekday, unit, relative or word with an opposite, swapped for one of its kind."""
    words = (match for match in re.finditer(r"\w+", response) if match[0] in OTHERS)
    return [(*match.span(), rng.choice(OTHERS[match[0]])) for match in words]


def negations(response: str, context: str, names: Sequence[str], rng: random.Random) -> list[Edit]:
    """Each claim denied, and each denial dropped. A first line often claims nothing."""
    denied = [(m, re.sub(r"^\w+", r"\g<0> not", m[0])) for m in AUXILIARY.finditer(response)]
    affirmed = [(m, m[1]) for m in DENIAL.finditer(response)]
    return [(*m.span(), new) for m, new in denied + affirmed if m.start() > 12]


KINDS: dict[str, tuple[Callable[..., list[Edit]], int]] = {
    "number": (numbers, 5),
    "name": (other_names, 3),
    "word": (other_words, 2),
    "negation": (negations, 2),
}


def planted(rows: Sequence[dict], names: Sequence[str], rng: random.Random) -> Iterator[dict]:
    """The faithful ones of a source's answers, each time with one error. ``original`` is its id."""
    faithful = [row for row in rows if not row["label"]]
    for kind, (find, most) in KINDS.items():
        edits = [(r, e) for r in faithful for e in find(r["response"], r["context"], names, rng)]
        for place, (row, (start, end, new)) in enumerate(rng.sample(edits, min(most, len(edits)))):
            yield row | {
                "id": f"{row['id']}-{kind}-{place}",
                "original": row["id"],
                "task": kind,
                "response": row["response"][:start] + new + row["response"][end:],
                "spans": [{"start": start, "end": start + len(new)}],
                "label": 1,
            }


def refusal(question: str, rng: random.Random) -> str:
    """One way to say that the documents hold no answer."""
    asked = question.rstrip("? ")
    return rng.choice(REFUSALS).format(
        source=rng.choice(SOURCES),
        say=rng.choice(["say", "mention", "specify", "state", "provide"]),
        said=rng.choice(["stated", "mentioned", "specified", "given", "provided"]),
        topic=asked[0].lower() + asked[1:] if asked and rng.random() < 0.5 else rng.choice(TOPICS),
    )
