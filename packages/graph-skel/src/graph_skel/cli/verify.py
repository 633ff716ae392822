"""``graph-skel verify``."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graph_skel.cli.console import say, warn, warn_of_notes
from graph_skel.cli.view import write_page
from graph_skel.files import prepare_folder

if TYPE_CHECKING:
    from graph_skel.verification import Verification


def verify(
    file: Annotated[Path, typer.Argument(help="A built-in trace, or its skeleton.")],
    model: Annotated[
        str | None, typer.Option(help="Where the traced model is.  [default: as FILE says]")
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="cpu, cuda, cuda:1.  [default: cuda if there is one]")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="Of the random neurons.")] = 0,
    output_dir: Annotated[
        Path | None, typer.Option(help="Where to write the results.  [default: beside FILE]")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Ablate each supernode in the real model, and compare with the predicted effect."""
    from graph_skel import verification
    from graph_skel.formats.reader import read_graph
    from graph_skel.pipelines import CircuitPipeline, pinned_skeleton

    graph = read_graph(file)
    warn_of_notes(graph)
    skeleton = pinned_skeleton(graph) if graph.pins else CircuitPipeline().skeletonize(graph)
    prepare_folder(folder := output_dir or file.parent)
    result = verification.verify(skeleton, model, device=device, seed=seed)
    name = f"{file.stem.removesuffix('_skeleton')}_verification"
    saved = result.save(folder / f"{name}.json")
    page = write_page(skeleton, file, effects=result.effects, output=folder / f"{name}.html")
    for line in [json.dumps(result.to_dict())] if as_json else _table(result):
        say(line)
    warn(f"wrote {saved} and {page}")


def _table(result: "Verification") -> list[str]:
    def row(predicted: str, measured: float, neurons: int, label: str) -> str:
        return f"{predicted:>9}  {measured:+8.2f}  {neurons:7}  {label}"

    total = sum(result.neurons.values())
    ranked = sorted(result.effects.items(), key=lambda item: item[1].measured)
    lines = [
        f'Change in the logit of "{result.token}" ({result.logit:.2f} above the mean) on ablation',
        "predicted  measured  neurons  supernode",
        *(row(f"{e.predicted:+.2f}", e.measured, result.neurons[name], name) for name, e in ranked),
        row(f"{result.kept.predicted:+.2f}", result.kept.measured, total, "(all kept neurons)"),
        "",
        f"As many random neurons, with {result.random_size:.0%} of the activation, move it by "
        f"{result.random_change:.2f} (mean of {len(result.random)} draws).",
    ]
    if result.ratio is not None:
        lines.append(f"The kept neurons move it {result.ratio:.1f} times as much.")
    if result.correlation is not None:
        lines.append(f"Predicted and measured correlate at {result.correlation:.2f}.")
    return lines
