"""``graph-skel compare``."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graph_skel.cli.console import say, warn_of_notes
from graph_skel.cli.summary import counted
from graph_skel.cli.view import Features
from graph_skel.errors import OptionError

if TYPE_CHECKING:
    from graph_skel.comparing.comparison import Comparison
    from graph_skel.comparing.joint_groups import JointGroup


def compare(
    files: Annotated[
        list[Path], typer.Argument(help="Two or more graphs or skeletons of one model.")
    ],
    output_dir: Annotated[Path, typer.Option(help="Where to write the results.")] = Path(),
    ignore_pins: Annotated[
        bool, typer.Option("--ignore_pins", help="Choose features afresh, whatever a file pins.")
    ] = False,
    size: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Choose at most N from each, afresh.")
    ] = None,
    features: Features = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Show which steps the graphs of several prompts share, and which belong to each.

    Writes comparison.json and comparison.html.
    """
    from graph_skel.batch import compare_files
    from graph_skel.evidence.stores import open_store
    from graph_skel.pipelines import CircuitPipeline

    if folder := next((file for file in files if file.is_dir()), None):
        raise OptionError(f"{folder} is a folder; give its files, as {folder / '*.json'}")
    store = open_store(features) if features else None
    pipeline = CircuitPipeline(size=size, feature_store=store) if ignore_pins or size else None
    result, *paths = compare_files(files, output_dir, pipeline, feature_store=store)
    for skeleton in result.skeletons:
        warn_of_notes(skeleton.graph)
    if as_json:
        say(json.dumps({**result.to_dict(), "files": list(map(str, paths))}))
        return
    for line in [*_outline(result), "", f"wrote {' and '.join(map(str, paths))}"]:
        say(line)


def _outline(result: "Comparison") -> Iterator[str]:
    from graph_skel.comparing.joint_groups import graph_letter
    from graph_skel.text import quoted, shorten

    def section(title: str, groups: Sequence["JointGroup"]) -> Iterator[str]:
        count = sum(len(group.features) for group in groups)
        yield from ["", f"{title}: {counted(count, 'feature')}"]
        for group in groups:
            line = f"  {len(group.features):3}  {group.label}"
            if result.scope(group) == "some":
                line += f"  [{' '.join(map(graph_letter, group.graphs))}]"
            yield line + (f"  [and {len(group.extras)} not in all]" if group.extras else "")

    for number, skeleton in enumerate(result.skeletons):
        graph = skeleton.graph
        prompt, output = shorten("".join(graph.tokens), 70), quoted(graph.outputs[graph.top_logit])
        yield f"{graph_letter(number)}  {result.names[number]}: {prompt} → {output}"
    yield from section("In all", result.shared)
    if some := [group for group in result.groups if result.scope(group) == "some"]:
        yield from section("In some", some)
    for number, name in enumerate(result.names):
        yield from section(f"Only in {graph_letter(number)}, {name}", result.only(number))
