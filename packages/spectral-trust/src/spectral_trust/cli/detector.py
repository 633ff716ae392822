"""``fit``, ``evaluate`` and ``heads``: the commands that work from stored features."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from spectral_trust.cli.detector_tables import evaluation_table, head_table, threshold_line
from spectral_trust.cli.options import Json, note
from spectral_trust.cli.table_flags import progress_bar
from spectral_trust.errors import InputError

Folders = Annotated[list[Path], typer.Argument(help="One or more folders that features wrote.")]
Seed = Annotated[int, typer.Option(min=0, help="Decides the folds.")]
FalseAlarms = Annotated[
    float, typer.Option(help="The threshold flags at most this share of faithful rows.")
]


def fit(
    features: Folders,
    out: Annotated[Path, typer.Option(help="The detector's file, such as detector.safetensors.")],
    family: Annotated[
        str,
        typer.Option(
            help="attention; hybrid, which adds hidden states and log-probabilities; or the name "
            "of one family of features."
        ),
    ] = "attention",
    max_false_alarms: FalseAlarms = 0.05,
    force: Annotated[
        bool, typer.Option("--force", help="Save it even if it cannot be told from chance.")
    ] = False,
    seed: Seed = 0,
) -> None:
    """Fit a calibrated hallucination detector, and say how it does on held-out rows."""
    from spectral_trust.detector.fitting import fit_detector

    detector = fit_detector(
        features, family=family, max_false_alarms=max_false_alarms, force=force, seed=seed
    )
    detector.save(out)
    found, used = detector.held_out, ", ".join(detector.probes) or "no features"
    assert found is not None
    low, high = found.auroc_interval
    typer.echo(
        f"Wrote {out}: for {detector.model.name}, from {detector.rows} rows, using {used}\n"
        f"Held-out AUROC: {found.auroc:.3f} (95% interval {low:.3f} to {high:.3f})\n"
        + threshold_line(
            detector.calibration, found.caught, found.false_alarms, found.faithful_rows
        )
    )
    if not detector.probes:
        note("warning: no family predicts these labels, so every row gets the same probability")
    elif low <= 0.5:
        note("warning: this detector cannot be told from chance")


def evaluate(
    features: Folders,
    test: Annotated[
        list[Path] | None,
        typer.Option(help="Fit on all of FEATURES, and judge on this folder; may be repeated."),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(help="The HTML report. [default: _evaluation.html in the first folder]"),
    ] = None,
    max_false_alarms: FalseAlarms = 0.05,
    shuffle_labels: Annotated[
        bool, typer.Option("--shuffle-labels", help="A control: every AUROC should be near 0.5.")
    ] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Compare the detector with each family and baseline, on groups that it never saw."""
    if report is not None and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{report} would hold a web page; give it the suffix .html")
    from spectral_trust.detector import evaluation
    from spectral_trust.report.evaluation_page import write_evaluation_report

    with progress_bar("evaluate", "families") as progress:
        result = evaluation.evaluate(
            features,
            test=test or None,
            max_false_alarms=max_false_alarms,
            shuffle_labels=shuffle_labels,
            seed=seed,
            progress=progress,
        )
    typer.echo(json.dumps(result.to_dict()) if as_json else evaluation_table(result))
    for warning in result.warnings if as_json else ():
        note(f"warning: {warning}")
    first, *others = features
    if report is None and not os.access(first, os.W_OK):
        note(f"no report, since {first} is read-only; name a file with --report")
        return
    name = "_evaluation" + "".join(f"-with-{folder.resolve().name}" for folder in others[:1])
    name += "".join(f"-on-{folder.resolve().name}" for folder in (test or [])[:1])
    name = name.replace(".", "_") + ("-shuffled" if shuffle_labels else "")
    note(f"report: {write_evaluation_report(result, report or first / f'{name}.html')}")


def heads(
    features: Folders,
    family: Annotated[
        list[str] | None,
        typer.Option(help="A per-head family to use; may be repeated. [default: all of them]"),
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many heads to list. JSON has all.")] = 20,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Rank attention heads by how well they separate held-out labels, with length controlled."""
    from spectral_trust.detector.head_ranking import rank_heads

    ranking = rank_heads(features, families=family, seed=seed)
    typer.echo(json.dumps(asdict(ranking)) if as_json else head_table(ranking, top))


def register(app: typer.Typer) -> None:
    """Add these commands to ``gsp-cli``."""
    for command in (fit, evaluate, heads):
        app.command()(command)
