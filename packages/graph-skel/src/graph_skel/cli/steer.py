"""``graph-skel steer``."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graph_skel.cli.console import say, warn
from graph_skel.cli.verify import AsJson, Device, DeviceMap, Model, OutputDir, open_skeleton
from graph_skel.cli.view import write_page
from graph_skel.errors import OptionError
from graph_skel.files import write_output

if TYPE_CHECKING:
    from graph_skel.causal.intervention import Intervention
    from graph_skel.causal.steering import Steering


def steer(
    file: Annotated[Path, typer.Argument(help="A skeleton.")],
    scale: Annotated[
        list[str] | None,
        typer.Option(metavar="GROUP=FACTOR", help="Multiply a group's values. May repeat."),
    ] = None,
    ablate: Annotated[
        list[str] | None, typer.Option(metavar="GROUP", help="Set a group to zero. May repeat.")
    ] = None,
    swap: Annotated[
        list[str] | None,
        typer.Option(metavar="GROUP", help="Give a group its values on OTHER. May repeat."),
    ] = None,
    other: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="OTHER", help="A prompt, or its skeleton.  [default: the baseline]"
        ),
    ] = None,
    new_tokens: Annotated[int, typer.Option(help="The length of the continuations.")] = 8,
    model: Model = None,
    device: Device = None,
    device_map: DeviceMap = None,
    output_dir: OutputDir = None,
    as_json: AsJson = False,
) -> None:
    """Change groups in the real model, and show what it says before and after.

    GROUP is a label, a part that only one label has, or a node's id. For a graph of transcoder
    features, this writes the list of interventions that circuit-tracer runs.
    """
    from graph_skel.causal.intervention import export_interventions

    interventions = _interventions(scale or [], ablate or [], swap or [], other)
    skeleton, stem = open_skeleton(file, output_dir)
    if skeleton.graph.trace is None:
        say(listed := json.dumps(export_interventions(skeleton, interventions)))
        path = write_output(f"{stem}_interventions.json", listed)
        warn(
            f"wrote {path}, for circuit-tracer's "
            "model.feature_intervention(model.ensure_tokenized(prompt), interventions)"
        )
        return

    from graph_skel.causal import steering

    result = steering.steer(
        skeleton, interventions, model, new_tokens=new_tokens, device=device, device_map=device_map
    )
    output = Path(f"{stem}_steering.html")
    page = write_page(skeleton, file, output=output, findings=result.findings())
    for line in [json.dumps(result.to_dict())] if as_json else _report(result):
        say(line)
    warn(f"wrote {page}")


def _interventions(
    scale: list[str], ablate: list[str], swap: list[str], other: str | None
) -> list["Intervention"]:
    from graph_skel.causal.intervention import Intervention

    if not (scale or ablate or swap):
        raise OptionError("give at least one of --scale, --ablate and --swap")
    if other is not None and not swap:
        raise OptionError("--from goes with --swap")
    is_file = other is not None and (other.lower().endswith(".json") or os.path.isfile(other))  # noqa: PTH113
    source = Path(other) if other and is_file else other
    found = [Intervention(group, source=source, from_baseline=other is None) for group in swap]
    for text in scale:
        group, _, factor = text.rpartition("=")
        try:
            number = float(factor if group else "")
        except ValueError:
            raise OptionError(f'--scale is "{text}"; expected GROUP=FACTOR') from None
        found.append(Intervention(group, number))
    return found + [Intervention(group, 0) for group in ablate]


def _report(result: "Steering") -> Iterator[str]:
    from graph_skel.causal.results import listed_tokens

    findings = result.findings()
    yield from (findings.verdict, "")
    for name, outcome in (("before", result.before), ("after", result.after)):
        yield f"{name:6}  {listed_tokens(outcome.top_tokens)}"
        yield f"        …{outcome.continuation}"
    yield from ("", findings.scale)
    for label, mark in findings.marks.items():
        if mark.flagged and label not in result.steered:
            yield f"  {mark.text:>12}  {label}"
