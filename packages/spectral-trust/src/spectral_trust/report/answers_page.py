"""Checked answers as one HTML page, worst first, with their marks and evidence."""

import heapq
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spectral_trust.checking.verdicts import Checked, Sentence
from spectral_trust.errors import InputError
from spectral_trust.exchange import Exchange
from spectral_trust.files import write_output
from spectral_trust.report.page import TEMPLATES
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.records import TableLike, table_name
from spectral_trust.tables.rows import Row, read_rows

MOST_ROWS = 1000
_AROUND = 240  # characters of the passage on each side of the evidence


def write_answers_report(
    scores: TableLike, path: str | Path, *, columns: Columns | None = None
) -> Path:
    """Write a page of scored rows, the most suspect first, and at most ``MOST_ROWS`` of them.

    Args:
        scores: What ``score_answers`` wrote: its file, or its rows.
        path: The page to write, which is returned.
        columns: The names of the table's columns, as for scoring.
    """
    rows = read_rows(scores, columns, labels=False)
    scored = [row for row in rows if row.cells.get("probability") is not None]
    if not scored or any("flagged" not in row.cells for row in scored):
        raise InputError(
            f'{table_name(scores)} lacks "probability" or "flagged"; run `gsp-cli score` on it'
        )
    worst = heapq.nlargest(MOST_ROWS, scored, key=lambda row: row.cells["probability"])
    page = TEMPLATES.get_template("answers.html").render(
        scored=len(scored),
        flagged=sum(row.cells["flagged"] for row in scored),
        rows=[(row, list(_sentences(row))) for row in worst],
        skipped=[row for row in rows if row.cells.get("probability") is None],
    )
    return write_output(Path(path), page, "answers report")


def _sentences(row: Row) -> Iterator[dict[str, Any]]:
    """Nothing for a detector that judges whole answers only."""
    if not row.cells.keys() >= {"sentences", "unsupported"}:
        return
    checked, done = Checked.from_dict(row.response, row.cells), 0
    for sentence in checked.sentences:
        yield {
            "space": checked.response[done : sentence.start],
            "pieces": checked.pieces(sentence.start, sentence.end),
            "sentence": sentence,
            "around": _around(row, sentence),
        }
        done = sentence.end


def _around(exchange: Exchange, sentence: Sentence) -> tuple[str, str]:
    evidence = sentence.evidence
    passage = exchange.passages[list(exchange.passage_indices).index(evidence.passage)]
    start, end = max(evidence.start - _AROUND, 0), evidence.end + _AROUND
    before, after = passage[start : evidence.start], passage[evidence.end : end]
    return "…" * (start > 0) + before, after + "…" * (end < len(passage))
