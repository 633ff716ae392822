"""``graph-skel verify``, and the flags that it shares with ``steer``."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graph_skel.cli.console import say, warn, warn_of_notes
from graph_skel.cli.trace import MODEL_HELP
from graph_skel.cli.view import write_page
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
    file: Annotated[Path, typer.Argument(help="A built-in trace, or its skeleton.")],
    model: Model = None,
    device: Device = None,
    device_map: DeviceMap = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="Of the random neurons.")] = 0,
    output_dir: OutputDir = None,
    as_json: AsJson = False,
) -> None:
    """Test in the real model whether a skeleton explains the prediction."""
    from graph_skel.causal.intervention import trace_of

    skeleton, stem = open_skeleton(file, output_dir)
    trace_of(skeleton.graph)  # refuses another tracer's graph before torch is imported

    from graph_skel.causal import verification

    result = verification.verify(skeleton, model, device=device, device_map=device_map, seed=seed)
    saved = result.save(f"{stem}_verification.json")
    page = write_page(skeleton, file, output=saved.with_suffix(".html"), findings=result.findings())
    for line in [json.dumps(result.to_dict())] if as_json else _report(result):
        say(line)
    warn(f"wrote {saved} and {page}")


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
