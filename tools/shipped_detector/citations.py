"""How often ``citations`` is right, on markers that cite shuffled passages.

Each case is a supported sentence of the held-out pairs, among four documents in random order.
A marker is right if both its ``passage`` and its ``supports`` are. The kinds of case are:

right, other     cites its own document, or another one, on the same subject where there is one
gutted           cites its own document without the paragraph that decides the sentence
made_up          cites a number past the last passage
parts, swapped   two sentences joined by "and", each with its own marker, or with the other's
joint, half      the same with both markers at the end, or with one of them wrong
"""

import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from spectral_trust import Scorer
from spectral_trust.tables.cells import as_text
from spectral_trust.text.sentences import sentence_ranges
from tools.shipped_detector import measuring
from tools.shipped_detector.corpora import Row, read_set
from tools.shipped_detector.written import read_cases, rows_of

CASES = {"right": 60, "other": 35, "gutted": 20, "made_up": 10}
CASES |= {"parts": 10, "swapped": 8, "joint": 10, "half": 10}
_FEWEST_WORDS = 7  # of a sentence that is joined to another, and so loses its question


@dataclass(frozen=True)
class Fact:
    """A ``sentence`` that ``document`` supports. ``before`` is the response up to it."""

    document: str
    subject: str
    question: str
    before: str
    sentence: str
    quote: str = ""

    @property
    def gutted(self) -> str:
        paragraphs = self.document.split("\n\n")
        return "\n\n".join(paragraph for paragraph in paragraphs if self.quote not in paragraph)


def facts(data: Path) -> list[Fact]:
    """Of each supported answer, the sentence in which its wrong twin differs."""
    written = [case for case in read_cases("test") if case["group"].startswith("documents")]
    twins = [(case.get("domain", ""), *rows_of(case)) for case in written]
    twins = [twin for twin in twins if [row["label"] for row in twin[1:]] == [0, 1]]
    pairs: dict[str, dict[int, Row]] = {}
    for row in read_set(data, "minimal_pairs"):
        if row["lang"] == "en" and row.get("context"):
            pairs.setdefault(row["group"], {})[row["label"]] = row
    twins += [(two[0]["domain"], two[0], two[1]) for two in pairs.values() if len(two) == 2]
    found = []
    for subject, right, wrong in twins:
        said, context = right["response"], right["context"]
        alike = zip(said, wrong["response"], strict=False)
        differs = next((at for at, (one, other) in enumerate(alike) if one != other), len(said))
        document = "\n\n".join(map(as_text, context if isinstance(context, list) else [context]))
        for start, end in sentence_ranges(said):
            if start <= differs < end and said[end - 1] == ".":
                texts = right.get("question") or "", said[:start], said[start : end - 1]
                found.append(Fact(document, subject, *texts, right.get("quote", "")))
    return found


def cases(data: Path) -> list[Row]:
    """Rows with their ``kind``, and for each marker the ``expected`` passage and ``supports``."""
    rng, known = random.Random(0), facts(data)
    joinable = [f for f in known if not f.before and len(f.sentence.split()) >= _FEWEST_WORDS]
    can_be_gutted = [fact for fact in known if fact.quote and fact.gutted]
    pools = dict.fromkeys(("right", "other", "made_up"), known) | {"gutted": can_be_gutted}
    rows = []
    for kind, count in CASES.items():
        pool = pools.get(kind, joinable)
        for fact in rng.sample(pool, count):
            others = [other for other in pool if other.document != fact.document]
            rng.shuffle(others)
            others.sort(key=lambda other: other.subject != fact.subject)
            distinct = {other.document: other for other in others}
            rows.append(_case(kind, fact, list(distinct.values())[:3], rng))
    return rows


def _case(kind: str, fact: Fact, others: list[Fact], rng: random.Random) -> Row:
    documents = [fact.document, *(other.document for other in others)]
    if kind == "gutted":
        documents[1] = fact.gutted
    context = rng.sample(documents, len(documents))
    own, second, third = map(context.index, documents[:3])
    expected = {
        "right": [(own, True)],
        "other": [(second, False)],
        "gutted": [(second, False)],
        "made_up": [(None, False)],
        "parts": [(own, True), (second, True)],
        "swapped": [(second, False), (own, False)],
        "joint": [(own, True), (second, True)],
        "half": [(own, True), (third, False)],
    }[kind]
    markers = [f"[{rng.randint(5, 20) if at is None else at + 1}]" for at, _ in expected]
    row = {"kind": kind, "context": context, "expected": expected}
    added = others[0].sentence[0].lower() + others[0].sentence[1:]
    if kind in ("parts", "swapped"):
        return row | {"response": f"{fact.sentence} {markers[0]}, and {added} {markers[1]}."}
    if kind in ("joint", "half"):
        return row | {"response": f"{fact.sentence}, and {added} {''.join(markers)}."}
    ending = rng.choice([" {}.", ".{}", ". {}"]).format(*markers)
    return row | {"question": fact.question, "response": fact.before + fact.sentence + ending}


def figures(rows: list[Row], scores: list[Row]) -> dict[str, str]:
    """Markers right, of all, by kind. Those of a refused row, or not found, count as wrong."""
    right, total = Counter[str](), Counter[str]()
    for row, score in zip(rows, scores, strict=True):
        found = [(one["passage"], one["supports"]) for one in score.get("citations", [])]
        hits = sum(one == other for one, other in zip(found, row["expected"], strict=False))
        for kind in ("all", row["kind"]):
            right[kind] += hits
            total[kind] += len(row["expected"])
    return {kind: f"{right[kind]}/{total[kind]}" for kind in total}


def measure(data: Path, work: Path) -> None:
    scorer, rows = Scorer.load(), cases(data)
    measuring.write_lines(work / "test" / "citations.jsonl", rows)
    kept = work / "scores" / scorer.detector.fingerprint[:12] / "citations.jsonl"
    print("citations", figures(rows, measuring.scored(scorer, rows, kept)), flush=True)
