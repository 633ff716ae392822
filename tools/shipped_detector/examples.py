"""Labelled rows as the model's inputs, one for each sentence."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from spectral_trust import InputError, read_exchange
from spectral_trust.entailment.network import STATUSES
from spectral_trust.entailment.outline import Statement
from spectral_trust.entailment.pairs import Context, Pair
from spectral_trust.entailment.retrieval import Lexicon
from spectral_trust.files import write_file
from spectral_trust.text.claims import Claims
from tools.shipped_detector.corpora import TRAINING, Row, lot, training_rows
from tools.shipped_detector.written import written_rows

CELLS = ("context", "question", "messages", "response")
RIGHT, WRONG = [0, 3], [1, 2]
# RAGTruth's wrong sentences are drawn several times as often as its right ones. Raising their
# log-odds by this much in training leaves the model nearer to the true share.
OVERSAMPLED = {"ragtruth": 1.1, "ragtruth_train_qa": 0.7}


@dataclass(frozen=True)
class Example:
    """A pair, and whatever is known of its right outputs.

    Attributes:
        statuses: The status is one of these.
        wrong: Whether each token is wrong.
        evidence: The candidates that decide it; one past the last says that none does.
    """

    name: str
    pair: Pair
    statuses: list[int]
    wrong: list[bool] | None
    evidence: list[int]
    shift: float


def training_examples(data: Path, work: Path, name: str, lexicon: Lexicon) -> list[Example]:
    """The sample of a public set, or all of the ``written`` one. ``work`` keeps it."""
    path = work / "examples" / f"{name}.json"
    if not path.exists():
        rows = written_rows("training") if name == "written" else training_rows(data, name)
        examples = [example for row in rows for example in examples_of(row, name, lexicon)]
        if name != "written":
            examples.sort(key=lambda example: lot(example.name))
            wrong = [e for e in examples if e.statuses != RIGHT][: TRAINING[name][1]]
            examples = wrong + [e for e in examples if e.statuses == RIGHT][: TRAINING[name][2]]
        write_file(path, json.dumps(list(map(asdict, examples))))
    return [
        Example(**kept | {"pair": _pair(kept["pair"])}) for kept in json.loads(path.read_text())
    ]


def _pair(kept: dict) -> Pair:
    return Pair(**kept | {"candidates": [Statement(**one) for one in kept["candidates"]]})


def examples_of(row: Row, name: str, lexicon: Lexicon) -> Iterator[Example]:
    try:
        exchange = read_exchange({cell: row.get(cell) for cell in CELLS})
        claims = Claims(exchange.response, exchange.passages)
    except InputError:
        return
    pairs = Context(exchange, lexicon).pairs(claims.text)
    spans = row.get("spans") or []
    for pair in pairs:
        if claims.in_response(pair.start, pair.end)[1] <= row.get("start", 0):
            continue  # the sentence before the labelled one
        tokens = [claims.in_response(end - 1, end)[0] for _, end in pair.offsets]
        wrong = [any(span["start"] <= at < span["end"] for span in spans) for at in tokens]
        has_marks, is_whole = any(wrong), pair.end - pair.start > 0.9 * len(claims.text)
        evidence = []
        if "status" in row:
            if row["label"] and not has_marks:
                continue  # another sentence of this answer is the wrong one
            statuses = [STATUSES.index(row["status"])]
            if pair is not pairs[-1] and not row["label"]:
                statuses = RIGHT
            evidence = _deciding(row["quote"], exchange.passages, pair)
            if row["quote"] and not evidence and row["status"] == "contradicted":
                statuses = WRONG  # it was not shown what contradicts it
        elif name == "summedits" and row["label"]:  # its spans are edits, and some are harmless
            if not (has_marks and all(pair.start <= span["start"] < pair.end for span in spans)):
                continue
            statuses = WRONG
        elif row["label"] and not spans:
            if not is_whole:
                continue
            statuses, wrong = [2] if name == "fool_me_twice" else WRONG, None
        else:
            statuses = WRONG if has_marks else RIGHT
        shift = OVERSAMPLED.get(name, 0.0)
        yield Example(f"{row['id']}:{pair.start}", pair, statuses, wrong, evidence, shift)


def _deciding(quote: str, passages: list[str], pair: Pair) -> list[int]:
    if not quote:
        return [len(pair.candidates)]
    return [
        place
        for place, statement in enumerate(pair.candidates)
        if (at := passages[statement.passage].find(quote)) >= 0
        and statement.start < at + len(quote)
        and at < statement.end
    ]
