"""``fit`` and ``evaluate``: the commands that work from stored features."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spectral_trust.cli.options import Json, note
from spectral_trust.cli.table_flags import progress_bar
from spectral_trust.errors import InputError

if TYPE_CHECKING:
    from spectral_trust.detector.evaluation import Evaluation

Folder = Annotated[Path, typer.Argument(help="A folder that features wrote.")]
Seed = Annotated[int, typer.Option(min=0, help="Decides the folds.")]


def fit(
    features: Folder,
    out: Annotated[Path, typer.Option(help="The detector's file, such as detector.safetensors.")],
    family: Annotated[
        str,
        typer.Option(
            help="attention; hybrid, which adds hidden states and log-probabilities; or the name "
            "of one family of features."
        ),
    ] = "attention",
    seed: Seed = 0,
) -> None:
    """Fit a calibrated hallucination detector."""
    from spectral_trust.detector.fitting import fit_detector

    detector = fit_detector(features, family=family, seed=seed)
    detector.save(out)
    if not detector.probes:
        note("warning: no family predicts these labels, so every row gets the same probability")
    used = ", ".join(detector.probes) or "no features"
    typer.echo(f"Wrote {out}: for {detector.model.name}, from {detector.rows} rows, using {used}")


def evaluate(
    features: Folder,
    test: Annotated[
        Path | None, typer.Option(help="Fit on all of FEATURES, and judge on this folder.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="The HTML report. [default: FEATURES/_evaluation.html]")
    ] = None,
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

    with progress_bar("evaluate", "folds") as progress:
        result = evaluation.evaluate(
            features, test=test, shuffle_labels=shuffle_labels, seed=seed, progress=progress
        )
    typer.echo(json.dumps(result.to_dict()) if as_json else _table(result))
    for warning in result.warnings if as_json else ():
        note(f"warning: {warning}")
    if report is None and not os.access(features, os.W_OK):
        note(f"no report, since {features} is read-only; name a file with --report")
        return
    name = "_evaluation" + (f"-on-{test.resolve().name}" if test else "")
    name += "-shuffled" if shuffle_labels else ""
    note(f"report: {write_evaluation_report(result, report or features / f'{name}.html')}")


def _table(evaluation: "Evaluation") -> str:
    lines = [
        f"{evaluation.model.name}: {evaluation.rows} rows, {evaluation.hallucinated} hallucinated, "
        f"in {evaluation.groups} groups",
        evaluation.protocol,
        "",
        f"{'Method':26}{'Family':11}AUROC  95% interval    AP     Recall  ECE",
    ]
    for result in evaluation.results.values():
        low, high = result.auroc_interval
        lines.append(
            f"{result.title + '*' * result.published:26}{result.family:11}{result.auroc:.3f}  "
            f"{low:.3f} to {high:.3f}  {result.average_precision:.3f}  "
            f"{result.recall_at_5_percent_fpr:.3f}   {result.calibration_error:.3f}"
        )
    low, high = evaluation.lead_interval
    best = evaluation.results[evaluation.best_published].title
    lines += [
        "* published. AP: average precision. Recall: at 5% false alarms. ECE: calibration error.",
        "",
        f"Default less the best published attention family ({best}): "
        f"{evaluation.lead:+.3f} AUROC ({low:+.3f} to {high:+.3f})",
    ]
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in evaluation.warnings)])


def register(app: typer.Typer) -> None:
    """Add these commands to ``gsp-cli``."""
    for command in (fit, evaluate):
        app.command()(command)
