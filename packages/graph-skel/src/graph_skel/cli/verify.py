"""``graph-skel verify``, and the flags that it shares with ``steer``."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from graph_skel.cli.console import progress_bar, say, warn, warn_of_notes
from graph_skel.cli.trace import MEASURE_HELP, MODEL_HELP
from graph_skel.cli.view import write_page
from graph_skel.errors import OptionError
from graph_skel.faithfulness import Measure
from graph_skel.files import prepare_folder

if TYPE_CHECKING:
    from graph_skel.causal.results import Verification
    from graph_skel.skeleton import Skeleton

Model = Annotated[
    str | None, typer.Option(help="Where the traced model is.  [default: as FILE says]")
]
Device = Annotated[str | None, typer.Option(help=MODEL_HELP["device"])]
DeviceMap = Annotated[str | None, typer.Option(help=MODEL_HELP["device_map"])]
OutputDir = Annotated[
    Path | None, typer.Option(help="Where to write the results.  [default: beside FILE]")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]


def verify(
    file: Annotated[
        Path, typer.Argument(help="A built-in trace or its skeleton; with --pairs, also a circuit.")
    ],
    pairs: Annotated[
        Path | None,
        typer.Option(help="Test the nodes, at every position, on all rows of this table of pairs."),
    ] = None,
    paraphrase: Annotated[
        list[str] | None,
        typer.Option(help="Without a baseline, also zero the neurons on this wording. May repeat."),
    ] = None,
    measure: Annotated[
        Measure | None, typer.Option(help=f"With --pairs. {MEASURE_HELP}  [default: as FILE says]")
    ] = None,
    chat: Annotated[
        bool | None,
        typer.Option(help="With --pairs, take the prompts as messages.  [default: as FILE says]"),
    ] = None,
    model: Model = None,
    device: Device = None,
    device_map: DeviceMap = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="Of the random nodes.")] = 0,
    output_dir: OutputDir = None,
    as_json: AsJson = False,
) -> None:
    """Test in the real model whether a skeleton explains the prediction, or a circuit a task."""
    from graph_skel.causal.intervention import trace_of
    from graph_skel.tracing.task.circuit import NEEDS_PAIRS, read_circuit

    options: dict[str, Any] = {"device": device, "device_map": device_map, "seed": seed}
    options |= {"paraphrases": paraphrase or (), "measure": measure, "chat": chat}
    if pairs is not None:
        _on_pairs(file, pairs, model, output_dir or file.parent, as_json, options)
        return
    if read_circuit(file):
        raise OptionError(NEEDS_PAIRS)
    skeleton, stem = open_skeleton(file, output_dir)
    trace_of(skeleton.graph)  # refuses another tracer's graph before torch is imported

    from graph_skel.causal import verification

    result = verification.verify(skeleton, model, **options)
    saved = result.save(f"{stem}_verification.json")
    page = write_page(skeleton, file, output=saved.with_suffix(".html"), findings=result.findings())
    for line in [json.dumps(result.to_dict())] if as_json else _report(result):
        say(line)
    warn(f"wrote {saved} and {page}")


def _on_pairs(
    file: Path, pairs: Path, model: str | None, folder: Path, as_json: bool, options: dict[str, Any]
) -> None:
    from graph_skel.causal import verification

    file.stat()  # a mistyped path must not get its folder made
    prepare_folder(folder)
    with progress_bar("Testing", is_long=True) as progress:
        result = verification.verify(file, model, pairs=pairs, progress=progress, **options)
    saved = result.save(folder / f"{file.stem}_on_{pairs.stem}_verification.json")
    for line in (
        [json.dumps(result.to_dict())] if as_json else [result.verdict, "", *result.table()]
    ):
        say(line)
    warn(f"wrote {saved}")


def open_skeleton(file: Path, output_dir: Path | None) -> tuple["Skeleton", Path]:
    """The skeleton in ``file``, and the path that the names of its results start with."""
    from graph_skel.pipelines import as_skeleton

    skeleton = as_skeleton(file)
    warn_of_notes(skeleton.graph)
    prepare_folder(folder := output_dir or file.parent)
    return skeleton, folder / file.stem.removesuffix("_skeleton")


def _report(result: "Verification") -> Iterator[str]:
    from graph_skel.causal.results import listed_tokens, percent

    findings = result.findings()
    yield from (findings.verdict, "", *findings.lines, "", findings.scale, "")
    ranked = sorted(result.groups.items(), key=lambda item: item[1].measured)
    width = max(len(label) for label, _ in ranked)
    yield f"{'group':{width}}  nodes  predicted  measured  {'probability':>15}  top tokens"
    for label, group in [*ranked, ("(all)", result.skeleton)]:
        change = f"{percent(result.probability)} → {percent(group.probability)}"
        yield (
            f"{label:{width}}  {group.nodes:5}  {group.predicted:+9.2f}  {group.measured:+8.2f}  "
            f"{change:>15}  {listed_tokens(group.top_tokens[:2])}{'  FAILED' * group.failed}"
        )
