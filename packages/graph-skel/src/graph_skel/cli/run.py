"""``graph-skel run``."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from graph_skel.cli import summary
from graph_skel.cli.console import error_line, progress_bar, say, warn
from graph_skel.cli.flags import flags_for
from graph_skel.cli.methods import Methods
from graph_skel.cli.trace import MEASURE_HELP, with_trace_flags
from graph_skel.errors import GraphSkelError, NotAGraphError, OptionError
from graph_skel.faithfulness import Measure
from graph_skel.files import prepare_folder
from graph_skel.tracing import TraceSettings, load_tracer, write_trace
from graph_skel.tracing.settings import HELD_OUT, check_task_options, check_text

if TYPE_CHECKING:
    from graph_skel.batch import Written
    from graph_skel.tracing.task.circuit import TaskCircuit
    from graph_skel.tracing.tracer import Tracer

# The tracing flags that apply to a table of pairs.
_WITH_PAIRS = "model", "device", "device_map", "chat"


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
    pairs: Annotated[
        Path | None,
        typer.Option(
            help="A table with prompt, baseline, target and against in each row (JSONL, JSON or "
            "CSV). Find the circuit of that task, and test it on held-out rows."
        ),
    ] = None,
    held_out: Annotated[
        float, typer.Option(help="The share of --pairs that is held out from every choice.")
    ] = HELD_OUT,
    seed: Annotated[int, typer.Option(help="Of the held-out pairs and the random circuits.")] = 0,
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
    measure: Annotated[Measure, typer.Option(help=MEASURE_HELP)] = "logit",
) -> None:
    """Prune a graph, group it and name the groups.

    Writes <name>_skeleton.json and <name>_skeleton.html, and with --pairs
    <name>_circuit.json. Flags take - as well as _.
    """
    sources = [graph, graph_dir, prompt, pairs, sample or None, sample_heads or None]
    if sum(source is not None for source in sources) != 1:
        raise OptionError(
            "give exactly one of --graph, --graph_dir, --prompt, --pairs and --sample (or "
            "--sample_heads)"
        )
    if graph is not None and graph.is_dir():
        raise OptionError(f"{graph} is a folder; give it as --graph_dir")
    if prompt is None and pairs is None and (tracing, measure) != (TraceSettings(), "logit"):
        warn("note: the tracing flags have no effect without --prompt")
    if pairs is None and (held_out, seed) != (HELD_OUT, 0):
        warn("note: --held_out and --seed have no effect without --pairs")
    if explain and as_json:
        warn("note: --explain has no effect with --json")
    if (prompt is not None or pairs) and methods.keep_pins:
        raise OptionError("a graph that is traced now has no pins for --keep_pins to keep")

    from graph_skel.batch import skeletonize_file, write_circuit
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
        settings = replace(tracing, size=methods.size, measure=measure)
        path, tracer = _traced(prompt, output_dir, settings)
        _said(write(path, tracer=tracer), explain, as_json).show()
    elif pairs is not None:
        circuit = _found(pairs, output_dir, tracing, measure, methods.size, held_out, seed)
        written = write_circuit(circuit, output_dir, pipeline, html=html, like=like)
        _said(written, explain, as_json).show()
    else:
        process(graph or (HEADS_SAMPLE if sample_heads else SAMPLE)).show()


def _traced(prompt: str, folder: Path, settings: TraceSettings) -> tuple[Path, "Tracer | None"]:
    """The trace's file, and the model if the trace has not tested its own choice on that."""
    check_text(prompt)
    prepare_folder(folder)
    is_untested = settings.tracer == "neurons" and settings.baseline is None
    tracer = load_tracer(settings) if is_untested else None
    with progress_bar("Tracing") as progress:
        return write_trace(prompt, folder, settings, progress=progress, tracer=tracer), tracer


def _found(
    pairs: Path,
    folder: Path,
    tracing: TraceSettings,
    measure: Measure,
    size: int | None,
    held_out: float,
    seed: int,
) -> "TaskCircuit":
    """The circuit of a task. What can be refused without the model is refused before it loads."""
    from graph_skel.tracing.task.table import read_table

    for name, value in vars(tracing).items():
        if name not in _WITH_PAIRS and value != getattr(TraceSettings, name):
            raise OptionError(f"--{name} is for --prompt, and has no meaning with --pairs")
    check_task_options(size, held_out, seed)
    table = read_table(pairs, measure)
    prepare_folder(folder)
    tracer = load_tracer(tracing)
    with progress_bar("Finding the circuit", is_long=True) as progress:
        return tracer.find_circuit(
            table, size=size, held_out=held_out, chat=tracing.chat, seed=seed, progress=progress
        )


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
    return _said(write(path), explain, as_json)


def _said(written: "Written", explain: bool, as_json: bool) -> _Report:
    skeleton, verified = written.skeleton, written.verification
    notes = [*skeleton.graph.notes, *summary.omissions(skeleton)]
    files = written.circuit_path, written.json_path, written.page_path
    paths = [str(path) for path in files if path]

    def lines() -> Iterator[str]:
        if as_json:
            tested = (
                {"verdict": verified.verdict, "explains": verified.explains} if verified else {}
            )
            yield json.dumps({**tested, **summary.record(skeleton), "files": paths})
            return
        yield from [verified.verdict, ""] if verified else summary.tested(skeleton)
        yield f"{skeleton.graph.name}: {summary.headline(skeleton.figures)}"
        for section in [summary.outline, *([summary.reasons] if explain else [])]:
            yield from ["", *section(skeleton)]
        yield from ["", f"wrote {' and '.join(paths)}"]

    return _Report([f"{skeleton.graph.name}: {note}" for note in notes], list(lines()))
