"""``fit``, ``evaluate`` and ``heads``: the commands that work from stored features."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from spectral_trust.cli.detector_text import evaluation_table, head_table, threshold_line
from spectral_trust.cli.flags import Json, check_page
from spectral_trust.cli.progress import note, progress_bar

FolderArguments = Annotated[
    list[Path], typer.Argument(help="One or more folders that features wrote.")
]
Seed = Annotated[int, typer.Option(min=0, help="Decides the folds.")]
FalseAlarms = Annotated[
    float | None,
    typer.Option(
        help="The threshold flags at most this share of faithful rows. "
        "[default: 0.05; for features of words, the threshold with the best F1]"
    ),
]


def fit(
    features: FolderArguments,
    out: Annotated[Path, typer.Option(help="The detector's file, such as detector.safetensors.")],
    family: Annotated[
        list[str] | None,
        typer.Option(
            help="attention; hybrid, which adds hidden states and log-probabilities; or a family's "
            "name. May be repeated. [default: attention; for features of words, hybrid]"
        ),
    ] = None,
    max_false_alarms: FalseAlarms = None,
    force: Annotated[
        bool, typer.Option("--force", help="Save it even if it cannot be told from chance.")
    ] = False,
    seed: Seed = 0,
) -> None:
    """Fit a calibrated hallucination detector, and say how it does on held-out rows."""
    from spectral_trust.detectors.detector import check_detector_output
    from spectral_trust.detectors.fitting import fit_detector
    from spectral_trust.features.manifest import read_manifest
    from spectral_trust.probes.head import ProbeHead
    from spectral_trust.statistics.thresholds import broken_promise

    check_detector_output(out)
    with progress_bar("fit", "folds") as progress:
        detector = fit_detector(
            features,
            family=family[0] if family else None,
            families=family[1:] if family else (),
            max_false_alarms=max_false_alarms,
            force=force,
            seed=seed,
            progress=progress,
        )
    detector.save(out)
    found, head, calibration = detector.held_out, detector.head, detector.calibration
    assert found is not None
    used = (
        list(head.probes) if isinstance(head, ProbeHead) else [f"{head.kind} ({detector.family})"]
    )
    low, high = found.auroc_interval
    caveat = broken_promise(calibration.max_false_alarms, found.faithful_rows)
    typer.echo(
        f"Wrote {out}: for {detector.model.name}, from {detector.rows} rows, "
        f"using {', '.join(used) or 'no features'}\n"
        f"Held-out AUROC: {found.auroc:.3f} (95% interval {low:.3f} to {high:.3f})\n"
        + threshold_line(calibration.threshold, found.caught, found.false_alarms, caveat)
    )
    if not used:
        note("warning: no family predicts these labels, so every row gets the same probability")
    elif low <= 0.5:
        note("warning: this detector cannot be told from chance")
    if not family and "argument_probability" in read_manifest(features[0]).families:
        note("for tool calls, try --family hybrid: it also reads each value's probability")


def evaluate(
    features: FolderArguments,
    test: Annotated[
        list[Path] | None,
        typer.Option(help="Fit on all of FEATURES, and judge on this folder; may be repeated."),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(help="The HTML report. [default: _evaluation.html in the first folder]"),
    ] = None,
    max_false_alarms: FalseAlarms = None,
    shuffle_labels: Annotated[
        bool, typer.Option("--shuffle-labels", help="A control: every AUROC should be near 0.5.")
    ] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Compare the detector with each family and baseline, on groups that it never saw."""
    if report is not None:
        check_page(report)
    from spectral_trust.detectors import evaluation
    from spectral_trust.report.evaluation_page import write_evaluation_report

    with progress_bar("evaluate", "steps") as progress:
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
    features: FolderArguments,
    family: Annotated[
        list[str] | None,
        typer.Option(help="A per-head family to use; may be repeated. [default: all of them]"),
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many heads to list. JSON has all.")] = 20,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Rank attention heads by how well they separate held-out labels, with length controlled."""
    from spectral_trust.probes.head_ranking import rank_heads

    ranking = rank_heads(features, families=family, seed=seed)
    typer.echo(json.dumps(asdict(ranking)) if as_json else head_table(ranking, top))


def register(app: typer.Typer) -> None:
    """Add these commands to ``gsp-cli``."""
    for command in (fit, evaluate, heads):
        app.command()(command)
