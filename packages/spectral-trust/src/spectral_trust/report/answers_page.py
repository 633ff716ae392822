"""Checked answers as one HTML page, worst first, with their marks and evidence."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from spectral_trust.errors import InputError
from spectral_trust.exchange import Exchange
from spectral_trust.files import write_output
from spectral_trust.heads.verdict import Evidence, Verdict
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
    scored = [row.cells for row in rows if row.cells.get("probability") is not None]
    if not scored or any("flagged" not in cells for cells in scored):
        raise InputError(
            f'{table_name(scores)} lacks "probability" or "flagged"; run `gsp-cli score` on it'
        )
    return write_scored_rows(rows, [row.cells for row in rows], Path(path))


def write_scored_rows(rows: Sequence[Row], added: Sequence[Mapping[str, Any]], path: Path) -> Path:
    """The same for ``rows`` and the cells that scoring ``added`` to each."""
    pairs = list(zip(rows, added, strict=True))
    scored = [(row, cells) for row, cells in pairs if cells.get("probability") is not None]
    worst = heapq.nlargest(MOST_ROWS, scored, key=lambda pair: pair[1]["probability"])
    verdicts = [(row, Verdict.from_dict(row.response, cells)) for row, cells in worst]
    page = TEMPLATES.get_template("answers.html").render(
        scored=len(scored),
        flagged=sum(cells["flagged"] for _, cells in scored),
        rows=[(row, verdict, list(_sentences(row, verdict))) for row, verdict in verdicts],
        skipped=[(row, cells) for row, cells in pairs if cells.get("probability") is None],
    )
    return write_output(path, page, "answers report")


def _sentences(row: Row, verdict: Verdict) -> Iterator[dict[str, Any]]:
    """Each sentence, with any text before it that was not checked."""
    done = 0
    for sentence in verdict.sentences:
        yield {
            "space": verdict.response[done : sentence.start],
            "pieces": verdict.pieces(sentence.start, sentence.end),
            "sentence": sentence,
            "around": sentence.evidence and _around(row, sentence.evidence),
        }
        done = sentence.end


def _around(exchange: Exchange, evidence: Evidence) -> tuple[str, str]:
    passage = exchange.passage_holding(evidence.passage, evidence.start, evidence.text)
    start, end = max(evidence.start - _AROUND, 0), evidence.end + _AROUND
    before, after = passage[start : evidence.start], passage[evidence.end : end]
    return "…" * (start > 0) + before, after + "…" * (end < len(passage))
