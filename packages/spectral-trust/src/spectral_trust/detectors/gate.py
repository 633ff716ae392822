"""What a run on a table comes to: the numbers that a gate in CI decides on."""

import logging
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path

import numpy as np

from spectral_trust.errors import InputError
from spectral_trust.jobs.resuming import Cells, Summary, summarise
from spectral_trust.settings import check_share
from spectral_trust.statistics.measures import auroc
from spectral_trust.tables.columns import with_flags
from spectral_trust.tables.rows import Row, Rows, with_labels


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


def known_labels(rows: Rows) -> Iterable[int]:
    """Each row's label, or -1. Labels that cannot be read stop a run only if they were named."""
    columns, unknown = rows.columns, repeat(-1)
    if rows.present.keys().isdisjoint([*columns.keys("label"), *columns.keys("spans")]):
        return unknown
    try:
        labels = (None if row.error else row.label for row in with_labels(rows))
        return array("b", (-1 if label is None else label for label in labels))
    except InputError as error:
        if columns.label or columns.hallucinated or columns.spans:
            raise
        logging.getLogger(__name__).warning("the labels are not used: %s", with_flags(str(error)))
        return unknown


def summarise_scores(
    out: Path, results: Iterable[tuple[Row, Cells]], labels: Iterable[int], threshold: float
) -> ScoreSummary:
    """The summary of rows and the cells that they gained. ``labels`` are ``known_labels``."""
    counts = Counter[tuple[int, bool]]()  # of the scored rows, by label and flag
    truth, probabilities = array("b"), array("d")

    def counted() -> Iterator[tuple[Row, Cells]]:
        for (row, cells), label in zip(results, labels, strict=False):
            if "error" not in cells:
                counts[label, cells["flagged"]] += 1
                if label >= 0:
                    truth.append(label)
                    probabilities.append(cells["probability"])
            yield row, cells

    written = summarise(out, counted())
    flagged = sum(count for (_, is_flagged), count in counts.items() if is_flagged)
    summary = ScoreSummary(**vars(written), threshold=threshold, flagged=flagged)
    if not truth:
        return summary
    has_both = 0 in truth and 1 in truth
    return replace(
        summary,
        hallucinated=truth.count(1),
        faithful=truth.count(0),
        auroc=float(auroc(np.array(truth, int), np.array(probabilities))) if has_both else None,
        false_alarms=counts[0, True],
        misses=counts[1, False],
    )
