"""``gsp-cli features``."""

from pathlib import Path
from typing import Annotated

import typer

from spectral_trust.cli.flags import (
    BatchSize,
    EngineFlags,
    GroupFlags,
    LabelFlags,
    LoadingFlags,
    MaxLength,
    ResponseFlags,
    Table,
    with_flags,
)
from spectral_trust.cli.progress import note, progress_bar, report_summary
from spectral_trust.errors import InputError
from spectral_trust.tables.columns import Columns


@with_flags
def features(
    answers: Table,
    out: Annotated[
        Path, typer.Option(help="The folder to write. Rows that it holds are not computed again.")
    ],
    exchanges: ResponseFlags,
    labels: LabelFlags,
    groups: GroupFlags,
    loading: LoadingFlags,
    engine: EngineFlags,
    model: Annotated[
        str | None,
        typer.Option(
            help="A Hugging Face name, a folder, or a name from list-models. "
            "[default: the detector's]"
        ),
    ] = None,
    detector: Annotated[
        Path | None,
        typer.Option(
            help="Store what this detector of words reads. "
            "[default: without --model, the shipped one]"
        ),
    ] = None,
    words: Annotated[
        bool | None,
        typer.Option(
            "--words/--no-words",
            help="Features of each token, for a detector that marks words. "
            "[default: if the table has context and spans, and no prompt or family is named]",
        ),
    ] = None,
    family: Annotated[
        list[str] | None,
        typer.Option(help="A family to compute; may be repeated. [default: the usual ones]"),
    ] = None,
    batch_size: BatchSize = 8,
    max_length: MaxLength = None,
) -> None:
    """Compute the features of a table of prompts, responses and labels, for fit and evaluate."""
    columns, fitted = exchanges.columns(labels, groups), None
    if detector or not model:
        if family or words is False:
            raise InputError("features of whole answers need --model, and take no --detector")
        from spectral_trust.detectors.detector import open_detector

        fitted = open_detector(detector)
    settings = loading.settings(model, fitted)
    if words is None:
        words = bool(fitted) or (not family and _has_marked_contexts(answers, columns))
    from spectral_trust.detectors.extraction import extract_features

    with progress_bar("features of words" if words else "features") as progress:
        summary = extract_features(
            answers,
            settings,
            out,
            families=family or None,
            words=words,
            detector=fitted,
            columns=columns,
            batch_size=batch_size,
            max_length=max_length,
            **vars(engine),
            progress=progress,
        )
    report_summary(summary)
    if not summary.hallucinated + summary.faithful:
        flag = "--spans-column" if words else "--label-column"
        note(f"no row has a label, which fit and evaluate need; see {flag}")


def _has_marked_contexts(answers: Path, columns: Columns) -> bool:
    """Whether the table leaves the layout to us, and says which words lack support."""
    from spectral_trust.tables.rows import read_rows

    if columns.prompt_columns:
        return False
    marked = (row for row in read_rows(answers, columns) if row.spans)
    return any(row.cell("prompt") is None for row in marked)


def register(app: typer.Typer) -> None:
    """Add this command to ``gsp-cli``."""
    app.command()(features)
