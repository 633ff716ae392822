"""What a run on a table comes to: the numbers that a gate in CI decides on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spectral_trust.errors import InputError
from spectral_trust.jobs.resuming import Cells, Summary, summarise
from spectral_trust.settings import check_share
from spectral_trust.statistics.measures import auroc
from spectral_trust.tables.columns import Columns, with_flags
from spectral_trust.tables.rows import Row, with_labels


@dataclass(frozen=True, kw_only=True)
class ScoreSummary(Summary):
    """What scoring a table found. ``hallucinated`` and ``faithful`` count the scored rows' labels.

    Attributes:
        threshold: The probability from which a row was flagged.
        flagged: How many rows were.
        auroc: ``None`` unless the scored rows have both labels.
        false_alarms: How many faithful rows were flagged; ``None`` without labels.
        misses: How many hallucinated rows passed; ``None`` without labels.
    """

    threshold: float
    flagged: int
    auroc: float | None = None
    false_alarms: int | None = None
    misses: int | None = None

    @property
    def not_scored(self) -> int:
        """How many rows have an ``error`` in place of a verdict."""
        return len(self.skipped)

    @property
    def passed(self) -> int:
        """How many rows were scored and not flagged."""
        return self.rows - self.flagged - self.not_scored

    def exceeds(self, max_flagged: float) -> bool:
        """Whether more than this share of the rows is flagged or could not be scored."""
        check_share("max_flagged", max_flagged)
        return (self.flagged + self.not_scored) / self.rows > max_flagged


def known_labels(table: str, rows: Sequence[Row], columns: Columns) -> list[int | None]:
    """Each row's label, if any. Labels that cannot be read stop a run only if they were named."""
    try:
        return [None if row.error else row.label for row in with_labels(table, rows, columns)]
    except InputError as error:
        if columns.label or columns.hallucinated or columns.spans:
            raise
        logging.getLogger(__name__).warning("the labels are not used: %s", with_flags(str(error)))
        return [None] * len(rows)


def summarise_scores(
    out: Path,
    rows: Sequence[Row],
    added: Sequence[Cells],
    labels: Sequence[int | None],
    threshold: float,
) -> ScoreSummary:
    """The summary of ``rows``, from the cells that they gained and their ``labels``."""
    flagged = sum(bool(cells["flagged"]) for cells in added)
    summary = ScoreSummary(
        **vars(summarise(out, rows, added)), threshold=threshold, flagged=flagged
    )
    judged = [
        (label, cells["flagged"], cells["probability"])
        for label, cells in zip(labels, added, strict=True)
        if label is not None and "error" not in cells
    ]
    if not judged:
        return summary
    truth, flags, probabilities = map(np.array, zip(*judged, strict=True))
    return replace(
        summary,
        hallucinated=int(truth.sum()),
        faithful=int((truth == 0).sum()),
        auroc=float(auroc(truth, probabilities)) if truth.any() and not truth.all() else None,
        false_alarms=int((flags & (truth == 0)).sum()),
        misses=int((~flags & (truth == 1)).sum()),
    )
