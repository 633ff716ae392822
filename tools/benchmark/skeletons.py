"""graph-skel on real graphs, and on one of the size of an unpruned trace."""

import statistics
import sys
from collections.abc import Iterator
from dataclasses import replace

from tools.benchmark.commands import BIN, run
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
    ours = run(BIN / "graph-skel", "run", "--graph", path, "--output_dir", setup.scratch / "large")
    theirs = run(sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))", path)
    size = path.stat().st_size
    case = f"16 million links, {size / 1e9:.1f} GB"
    note = f"peak memory {ours.peak / size:.2f}x the file"
    yield Row("graph-skel run", case, ours.seconds, "json.load", theirs.seconds, 1, note)
