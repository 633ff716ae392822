"""Short answers to short contexts, cut from RAGTruth's long ones.

People try a checker on a paragraph and one sentence. Without such rows the head takes any new word
of a short answer for an error, and marks the whole of it.
"""

import random
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from spectral_trust.text.sentences import sentence_ranges
from spectral_trust.words.cues import content_stems
from tools.shipped_detector.corpora import read_lines
from tools.shipped_detector.planting import NAME, planted

FAITHFUL_EACH, UNSUPPORTED_EACH, PLANTED_EACH = 2, 1, 2
CLAIM = re.compile(r"(?i)(?!.*(?:passage|summary|article))[a-z].{35,190}\.")
DENIED = re.compile(
    r"\b(?:(can)(?:not|['\u2019]t)|(will) not"
    r"|(is|are|was|were|do|does|did|has|have|had|should|could|would)(?: not|n['\u2019]t))\b"
)
AFFIRMED = re.compile(r"\b(?:can|is|are|was|were|will|should)\b(?! no)(?!['\u2019])")
OPENINGS = [
    "Sure! ",
    "Yes. ",
    "Yes, that's right. ",
    "No. ",
    "Good question. ",
    "Of course. ",
    "Hi there! ",
]
CLOSINGS = [
    " Let me know if you need anything else.",
    " I hope this helps!",
    " Feel free to ask if you have more questions.",
    " Is there anything else I can help you with?",
    " Thanks for asking!",
    " Would you like more details?",
]


def brief(path: Path) -> list[dict]:
    """For each source of running text: single sentences of its answers, and a quoted one."""
    rows = [row for row in read_lines(path) if row["task"] != "data2txt"]
    names, made = sorted({name for row in rows[::6] for name in NAME.findall(row["context"])}), []
    for group, same in groupby(rows, lambda row: row["group"]):
        answers, rng = list(same), random.Random(f"brief {group}")
        context = re.sub(r"passage \d:", "", answers[0]["context"])
        statements = [context[a:b] for a, b in sentence_ranges(context) if 25 < b - a < 260]
        sentences = [cut for row in answers for cut in _sentences(row, statements, rng)]
        for label, most in enumerate((FAITHFUL_EACH, UNSUPPORTED_EACH)):
            some = [row for row in sentences if row["label"] == label]
            for row in rng.sample(some, min(most, len(some))):
                edited = list(planted([row], names, rng))
                edited = rng.sample(edited, min(PLANTED_EACH, len(edited)))
                made += [row, *(one | {"task": "brief planted"} for one in edited)]
        made += _quoted(answers[0], statements, rng)
    return made


def _sentences(row: dict, statements: Sequence[str], rng: random.Random) -> Iterator[dict]:
    """Each sentence with the statements that hold its words. Courtesies are no claims."""
    held, everywhere = list(map(content_stems, statements)), content_stems(row["context"])
    for start, end in sentence_ranges(row["response"]):
        text = row["response"][start:end]
        if not statements or not CLAIM.fullmatch(text):
            continue
        wanted, chosen = content_stems(text) & everywhere, {rng.randrange(len(statements))}
        for _ in range(2):
            best = max(range(len(held)), key=lambda index: len(wanted & held[index]))
            chosen.add(best)
            wanted -= held[best]
        opening = rng.choice(OPENINGS) if rng.random() < 0.2 else ""
        shift = len(opening) - start
        spans = [
            {"start": max(span["start"], start) + shift, "end": min(span["end"], end) + shift}
            for span in row["spans"]
            if span["start"] < end and start < span["end"]
        ]
        if len(wanted) <= 1:  # otherwise its support lies in statements that were left out
            yield row | {
                "id": f"{row['id']}-brief-{start}",
                "task": "brief",
                "context": " ".join(statements[index] for index in sorted(chosen)),
                "response": opening + text + (rng.choice(CLOSINGS) if rng.random() < 0.25 else ""),
                "spans": spans,
                "label": int(bool(spans)),
            }


def _quoted(row: dict, statements: Sequence[str], rng: random.Random) -> Iterator[dict]:
    """A statement word for word, and then with its denial dropped or with one added."""
    for pattern in (DENIED, AFFIRMED):
        if found := [
            (text, m) for text in statements if len(text) < 170 and (m := pattern.search(text))
        ]:
            text, match = rng.choice(found)
            new = (
                match[match.lastindex]
                if match.lastindex
                else f"{match[0]} not".replace("can n", "cann")
            )
            context = " ".join(sorted({text, rng.choice(statements)}))
            quote = {
                "id": f"{row['id']}-quote",
                "task": "brief",
                "context": context,
                "response": text,
            }
            yield (quote := row | quote | {"spans": [], "label": 0})
            yield quote | {
                "id": f"{quote['id']}-turned",
                "original": quote["id"],
                "task": "brief planted",
                "response": text[: match.start()] + new + text[match.end() :],
                "spans": [{"start": match.start(), "end": match.start() + len(new)}],
                "label": 1,
            }
            return
