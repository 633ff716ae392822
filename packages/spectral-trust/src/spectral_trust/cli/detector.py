"""``fit``, ``evaluate`` and ``heads``: the commands that work from stored features."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from spectral_trust.cli.detector_tables import evaluation_table, head_table, threshold_line
from spectral_trust.cli.marks import word_evaluation_text
from spectral_trust.cli.options import Json, note
from spectral_trust.cli.table_flags import check_page, progress_bar
from spectral_trust.errors import InputError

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
_USUAL_FALSE_ALARMS = 0.05
_LIKE_CHANCE = "warning: this detector cannot be told from chance"


def fit(
    features: FolderArguments,
    out: Annotated[Path, typer.Option(help="The detector's file, such as detector.safetensors.")],
    family: Annotated[
        str | None,
        typer.Option(
            help="attention; hybrid, which adds hidden states and log-probabilities; or the name "
            "of one family of features. [default: attention; for features of words, hybrid]"
        ),
    ] = None,
    max_false_alarms: FalseAlarms = None,
    force: Annotated[
        bool, typer.Option("--force", help="Save it even if it cannot be told from chance.")
    ] = False,
    seed: Seed = 0,
) -> None:
    """Fit a calibrated hallucination detector, and say how it does on held-out rows."""
    from spectral_trust.checking.word_folder import holds_words
    from spectral_trust.detector_files import check_detector_output

    check_detector_output(out)
    if any(map(holds_words, features)):
        _fit_words(features, out, family or "hybrid", max_false_alarms, force, seed)
        return
    from spectral_trust.detector.fitting import fit_detector
    from spectral_trust.features.manifest import read_manifest

    rate = _USUAL_FALSE_ALARMS if max_false_alarms is None else max_false_alarms
    detector = fit_detector(
        features, family=family or "attention", max_false_alarms=rate, force=force, seed=seed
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
        note(_LIKE_CHANCE)
    if family is None and "argument_probability" in read_manifest(features[0]).families:
        note("for tool calls, try --family hybrid: it also reads each value's probability")


def _fit_words(
    features: list[Path], out: Path, family: str, rate: float | None, force: bool, seed: int
) -> None:
    from spectral_trust.checking.word_fitting import fit_word_detector

    with progress_bar("fit", "networks") as progress:
        detector = fit_word_detector(
            features,
            family=family,
            max_false_alarms=rate,
            force=force,
            seed=seed,
            progress=progress,
        )
    detector.save(out)
    assert detector.held_out_auroc is not None
    typer.echo(
        f"Wrote {out}: a detector of words ({family}), read by {detector.model.name}, from "
        f"{detector.rows} rows\n"
        "Held-out AUROC: {:.3f} (95% interval {:.3f} to {:.3f})\n".format(*detector.held_out_auroc)
        + f"Threshold: {detector.calibration.threshold:.3f}"
    )
    if detector.held_out_auroc[1] <= 0.5:
        note(_LIKE_CHANCE)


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
    from spectral_trust.checking.word_folder import holds_words

    judge = _evaluate_words if any(map(holds_words, features)) else _evaluate_answers
    write_page = judge(features, test or None, max_false_alarms, shuffle_labels, seed, as_json)
    first, *others = features
    if report is None and not os.access(first, os.W_OK):
        note(f"no report, since {first} is read-only; name a file with --report")
        return
    name = "_evaluation" + "".join(f"-with-{folder.resolve().name}" for folder in others[:1])
    name += "".join(f"-on-{folder.resolve().name}" for folder in (test or [])[:1])
    name = name.replace(".", "_") + ("-shuffled" if shuffle_labels else "")
    note(f"report: {write_page(report or first / f'{name}.html')}")


def _evaluate_answers(
    features: list[Path],
    test: list[Path] | None,
    rate: float | None,
    shuffle: bool,
    seed: int,
    as_json: bool,
) -> Callable[[Path], Path]:
    from spectral_trust.detector import evaluation
    from spectral_trust.report.evaluation_page import write_evaluation_report

    with progress_bar("evaluate", "families") as progress:
        result = evaluation.evaluate(
            features,
            test=test,
            max_false_alarms=_USUAL_FALSE_ALARMS if rate is None else rate,
            shuffle_labels=shuffle,
            seed=seed,
            progress=progress,
        )
    typer.echo(json.dumps(result.to_dict()) if as_json else evaluation_table(result))
    for warning in result.warnings if as_json else ():
        note(f"warning: {warning}")
    return partial(write_evaluation_report, result)


def _evaluate_words(
    features: list[Path],
    test: list[Path] | None,
    rate: float | None,
    shuffle: bool,
    seed: int,
    as_json: bool,
) -> Callable[[Path], Path]:
    if shuffle:
        raise InputError("spans cannot be shuffled between responses; drop --shuffle-labels")
    from spectral_trust.checking.word_evaluation import evaluate_words
    from spectral_trust.report.word_evaluation_page import write_word_evaluation

    with progress_bar("evaluate", "detectors") as progress:
        result = evaluate_words(
            features, test=test, max_false_alarms=rate, seed=seed, progress=progress
        )
    typer.echo(json.dumps(result.to_dict()) if as_json else word_evaluation_text(result))
    return partial(write_word_evaluation, result)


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
    from spectral_trust.detector.head_ranking import rank_heads

    ranking = rank_heads(features, families=family, seed=seed)
    typer.echo(json.dumps(asdict(ranking)) if as_json else head_table(ranking, top))


def register(app: typer.Typer) -> None:
    """Add these commands to ``gsp-cli``."""
    for command in (fit, evaluate, heads):
        app.command()(command)
