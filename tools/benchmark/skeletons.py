"""graph-skel on real graphs, and on one of the size of an unpruned trace."""

import statistics
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tools.benchmark.commands import run
from tools.benchmark.measuring import Row, Setup, race
from tools.large_graph import write_large_graph


def skeletons(setup: Setup) -> Iterator[Row]:
    from graph_skel import SAMPLE, CircuitPipeline, MapperPipeline, read_graph

    paths = sorted(setup.graphs.rglob("*.json")) if setup.graphs else [SAMPLE]
    for pipeline, goal in ((CircuitPipeline(), 0.15), (MapperPipeline(), 0.05)):
        times = []
        for graph in map(read_graph, paths):
            # A copy each time, since a graph remembers what was derived from it.
            def call(graph=graph, pipeline=pipeline) -> None:
                pipeline.skeletonize(replace(graph))

            call()
            times += race(call)
        for case, seconds in (("median", statistics.median(times)), ("slowest", max(times))):
            work = f"{type(pipeline).__name__}, {len(paths)} graphs"
            yield Row(work, case, seconds, "the goal", goal, 1)


def large_graph(setup: Setup) -> Iterator[Row]:
    path = setup.scratch / "large.json"
    write_large_graph(path)
    tool = Path(sys.executable).with_name("graph-skel")
    ours, peak = run(tool, "run", "--graph", path, "--output_dir", setup.scratch / "large")
    theirs, _ = run(sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))", path)
    size = path.stat().st_size
    case, note = (
        f"16 million links, {size / 1e9:.1f} GB",
        f"peak memory {peak / size:.2f}x the file",
    )
    yield Row("graph-skel run", case, ours, "json.load", theirs, 1, note)
