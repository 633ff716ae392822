"""``graph-skel run``."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graph_skel.cli import summary
from graph_skel.cli.console import EXPECTED_ERRORS, describe, say, warn, warn_of_notes
from graph_skel.cli.flags import flags_for
from graph_skel.cli.methods import Methods
from graph_skel.cli.trace import traced, with_trace_flags
from graph_skel.errors import GraphSkelError, NotAGraphError, OptionError, SetupError
from graph_skel.tracing import TraceSettings

if TYPE_CHECKING:
    from graph_skel.batch import Written


@with_trace_flags
@flags_for("methods", Methods)
def run(
    graph: Annotated[Path | None, typer.Option(help="An attribution graph's JSON file.")] = None,
    graph_dir: Annotated[Path | None, typer.Option(help="A folder of such files.")] = None,
    prompt: Annotated[str | None, typer.Option(help="A text to trace first.")] = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Use the graph that comes with the package.")
    ] = False,
    output_dir: Annotated[Path, typer.Option(help="Where to write the results.")] = Path(),
    html: Annotated[bool, typer.Option(help="Write the page beside the JSON.")] = True,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also print why each node was kept.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one line of JSON for each graph.")
    ] = False,
    *,
    methods: Methods,
    tracing: TraceSettings,
) -> None:
    """Prune a graph, group it and name the groups.

    Writes <name>_skeleton.json and <name>_skeleton.html. Flags take - as well as _.
    """
    sources = [
        source for source in (graph, graph_dir, prompt, sample or None) if source is not None
    ]
    if len(sources) != 1:
        raise OptionError("give exactly one of --graph, --graph_dir, --prompt and --sample")
    if graph is not None and graph.is_dir():
        raise OptionError(f"{graph} is a folder; give it as --graph_dir")
    if prompt is None and tracing != TraceSettings():
        warn("note: the tracing flags have no effect without --prompt")
    if explain and as_json:
        warn("note: --explain has no effect with --json")
    if prompt is not None and methods.keep_pins:
        raise OptionError("a graph traced from --prompt has no pins for --keep_pins to keep")

    from graph_skel.batch import graph_files, skeletonize_file

    pipeline = methods.pipeline()

    def process(path: Path) -> None:
        _report(skeletonize_file(path, output_dir, pipeline, html=html), explain, as_json)

    if graph_dir is not None:
        _each(graph_files(graph_dir), graph_dir, process)
    elif graph is not None:
        process(graph)
    elif prompt is not None:
        process(traced(prompt, output_dir, tracing))
    else:
        from graph_skel.samples import SAMPLE

        process(SAMPLE)


def _each(paths: list[Path], folder: Path, process: Callable[[Path], None]) -> None:
    """Go on past a bad file, and fail at the end with the list."""
    failed, done = [], 0
    for number, path in enumerate(paths, 1):
        warn(f"[{number}/{len(paths)}] {path.name}")
        try:
            process(path)
            done += 1
        except NotAGraphError:
            warn("skipped: not an attribution graph")
        except (BrokenPipeError, SetupError):
            raise
        except EXPECTED_ERRORS as error:
            warn(f"error: {describe(error)}")
            failed.append(path.name)
    if failed:
        raise GraphSkelError(f"{len(failed)} of {len(failed) + done} failed: {', '.join(failed)}")
    if not done:
        raise OptionError(f"{folder} holds no attribution graphs (*_skeleton.json is skipped)")


def _report(written: "Written", explain: bool, as_json: bool) -> None:
    skeleton = written.skeleton
    warn_of_notes(skeleton.graph)
    for omission in summary.omissions(skeleton):
        warn(f"note: {skeleton.graph.name}: {omission}")
    paths = [str(path) for path in (written.json_path, written.page_path) if path]
    if as_json:
        say(json.dumps({**summary.record(skeleton), "files": paths}))
        return
    say(f"{skeleton.graph.name}: {summary.headline(skeleton.figures)}")
    for section in [summary.outline, *([summary.reasons] if explain else [])]:
        say()
        for line in section(skeleton):
            say(line)
    say()
    say(f"wrote {' and '.join(paths)}")
