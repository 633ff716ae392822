"""``gsp-cli answer``."""

from pathlib import Path
from typing import Annotated

import typer

from spectral_trust.cli.flags import (
    BatchSize,
    GroupFlags,
    LoadingFlags,
    ModelName,
    PromptFlags,
    Table,
    with_flags,
)
from spectral_trust.cli.progress import note, progress_bar, report_summary


@with_flags
def answer(
    questions: Table,
    model: ModelName,
    out: Annotated[Path, typer.Option(help="The JSONL file to write.")],
    asked: PromptFlags,
    groups: GroupFlags,
    loading: LoadingFlags,
    gold: Annotated[
        Path | None, typer.Option(help="A table of gold answers or accepted calls by id.")
    ] = None,
    max_new_tokens: Annotated[int, typer.Option(min=1, help="The longest answer.")] = 128,
    prefill: Annotated[str, typer.Option(help="How answers begin; {tool} is the row's tool.")] = "",
    answers_column: Annotated[str | None, typer.Option(help="[default: answers]")] = None,
    batch_size: BatchSize = 32,
) -> None:
    """Answer questions with a model, and label the answers that have gold ones."""
    config, columns = loading.settings(model), asked.columns(groups, answers=answers_column)
    from spectral_trust.answering.generation import generate_answers

    with progress_bar("answer") as progress:
        summary = generate_answers(
            questions,
            config,
            out,
            columns=columns,
            gold=gold,
            max_new_tokens=max_new_tokens,
            prefill=prefill,
            batch_size=batch_size,
            progress=progress,
        )
    report_summary(summary)
    if not summary.hallucinated + summary.faithful + summary.unjudged:
        note("no row has gold answers, so none is labelled; see --answers-column and --gold")


def register(app: typer.Typer) -> None:
    """Add this command to ``gsp-cli``."""
    app.command()(answer)
