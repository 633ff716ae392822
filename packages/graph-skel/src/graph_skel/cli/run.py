"""``graph-skel run``."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from graph_skel.cli import summary
from graph_skel.cli.console import error_line, say, warn
from graph_skel.cli.flags import flags_for
from graph_skel.cli.methods import Methods
from graph_skel.cli.trace import traced, with_trace_flags
from graph_skel.errors import GraphSkelError, NotAGraphError, OptionError
from graph_skel.tracing import TraceSettings

if TYPE_CHECKING:
    from graph_skel.batch import Written


class _Report(NamedTuple):
    """What is said of one graph. It is only text, so that a worker process can send it back."""

    notes: list[str]
    lines: list[str]

    def show(self) -> None:
        for note in self.notes:
            warn(f"note: {note}")
        for line in self.lines:
            say(line)


@with_trace_flags
@flags_for("methods", Methods)
def run(
    graph: Annotated[Path | None, typer.Option(help="An attribution graph's JSON file.")] = None,
    graph_dir: Annotated[Path | None, typer.Option(help="A folder of such files.")] = None,
    prompt: Annotated[str | None, typer.Option(help="A text to trace first.")] = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Use the graph that comes with the package.")
    ] = False,
    sample_heads: Annotated[
        bool, typer.Option("--sample_heads", help="Use its second graph, of attention heads.")
    ] = False,
    like: Annotated[
        Path | None,
        typer.Option(metavar="SKELETON", help="Carry over this skeleton's supernodes and names."),
    ] = None,
    output_dir: Annotated[Path, typer.Option(help="Where to write the results.")] = Path(),
    html: Annotated[bool, typer.Option(help="Write the page beside the JSON.")] = True,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also print why each node was kept.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one line of JSON for each graph.")
    ] = False,
    workers: Annotated[
        int | None,
        typer.Option(min=1, help="Processes for --graph_dir.  [default: one for each core]"),
    ] = None,
    *,
    methods: Methods,
    tracing: TraceSettings,
) -> None:
    """Prune a graph, group it and name the groups.

    Writes <name>_skeleton.json and <name>_skeleton.html. Flags take - as well as _.
    """
    sources = [graph, graph_dir, prompt, sample or None, sample_heads or None]
    if sum(source is not None for source in sources) != 1:
        raise OptionError(
            "give exactly one of --graph, --graph_dir, --prompt and --sample (or --sample_heads)"
        )
    if graph is not None and graph.is_dir():
        raise OptionError(f"{graph} is a folder; give it as --graph_dir")
    if prompt is None and tracing != TraceSettings():
        warn("note: the tracing flags have no effect without --prompt")
    if explain and as_json:
        warn("note: --explain has no effect with --json")
    if prompt is not None and methods.keep_pins:
        raise OptionError("a graph traced from --prompt has no pins for --keep_pins to keep")

    from graph_skel.batch import skeletonize_file
    from graph_skel.graph import read_graph
    from graph_skel.samples import HEADS_SAMPLE, SAMPLE

    pipeline = methods.pipeline()
    if like and not read_graph(like).pins:
        raise OptionError(f"{like} pins no nodes, so --like has nothing to carry over")
    write = partial(
        skeletonize_file, output_dir=output_dir, pipeline=pipeline, html=html, like=like
    )
    process = partial(_report, write=write, explain=explain, as_json=as_json)
    if graph_dir is not None:
        if workers and not pipeline.is_offline:
            warn("note: --workers has no effect with a model or --features")
        _run_folder(graph_dir, process, workers if pipeline.is_offline else 1)
    elif prompt is not None:
        process(traced(prompt, output_dir, replace(tracing, size=methods.size))).show()
    else:
        process(graph or (HEADS_SAMPLE if sample_heads else SAMPLE)).show()


def _run_folder(folder: Path, process: Callable[[Path], _Report], workers: int | None) -> None:
    """Go on past a bad file, and fail at the end with the list."""
    from graph_skel.folders import each_file, graph_files
    from graph_skel.graph import EXPORT_PT

    paths = graph_files(folder)
    outcomes, failed, done = each_file(process, paths, workers), [], 0
    for number, path in enumerate(paths, 1):
        warn(f"[{number}/{len(paths)}] {path.name}")
        outcome = next(outcomes)
        for note in outcome.notes:
            warn(f"note: {note}")
        if outcome.value:
            outcome.value.show()
            done += 1
        elif isinstance(outcome.error, NotAGraphError):
            warn("skipped: not an attribution graph")
        elif outcome.error:
            warn(f"error: {error_line(outcome.error)}")
            failed.append(path.name)
    next(outcomes, None)  # lets the pool of workers finish
    if failed:
        raise GraphSkelError(f"{len(failed)} of {len(failed) + done} failed: {', '.join(failed)}")
    if not done:
        hint = EXPORT_PT if any(folder.glob("*.pt")) else "*_skeleton.json is skipped"
        raise OptionError(f"{folder} holds no attribution graphs ({hint})")


def _report(
    path: Path, write: Callable[[Path], "Written"], explain: bool, as_json: bool
) -> _Report:
    written = write(path)
    skeleton = written.skeleton
    notes = [*skeleton.graph.notes, *summary.omissions(skeleton)]
    paths = [str(path) for path in (written.json_path, written.page_path) if path]

    def lines() -> Iterator[str]:
        if as_json:
            yield json.dumps({**summary.record(skeleton), "files": paths})
            return
        yield f"{skeleton.graph.name}: {summary.headline(skeleton.figures)}"
        for section in [summary.outline, *([summary.reasons] if explain else [])]:
            yield from ["", *section(skeleton)]
        yield from ["", f"wrote {' and '.join(paths)}"]

    return _Report([f"{skeleton.graph.name}: {note}" for note in notes], list(lines()))
