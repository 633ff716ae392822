"""graph-skel on many graphs at once, from the command line: a folder, and a comparison."""

import hashlib
import json
import shutil
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from tools.benchmark.commands import BIN, run
from tools.benchmark.measuring import Row, Setup

FOLDER_GRAPHS, COMPARED_GRAPHS = 1000, 20


def graph_folder(setup: Setup) -> Iterator[Row]:
    folder = setup.scratch / "folder"
    _copies(_graphs(setup), FOLDER_GRAPHS, folder)
    seconds, digests = {}, {}
    for name, flags in [("all", []), ("one", ["--workers", 1])]:
        out = setup.scratch / f"folder-{name}"
        seconds[name] = _seconds(setup, "run", "--graph_dir", folder, "--output_dir", out, *flags)
        digests[name] = {f.name: hashlib.sha256(f.read_bytes()).digest() for f in out.iterdir()}
        shutil.rmtree(out)
    if digests["all"] != digests["one"]:
        raise SystemExit("graph_folder: workers write other files than one process; not timed")
    work, case = "graph-skel run --graph_dir", f"{FOLDER_GRAPHS:,} graphs, with pages"
    yield Row(work, case, seconds["all"], "--workers 1", seconds["one"], 1.7, "the same bytes")


def compare_graphs(setup: Setup) -> Iterator[Row]:
    by_model = defaultdict(list)
    for path in _graphs(setup):
        metadata = json.loads(path.read_bytes())["metadata"]
        features = (metadata.get("info") or {}).get("neuronpedia_source_set")
        by_model[features or metadata["scan"]].append(path)
    for number, (model, paths) in enumerate(by_model.items()):
        folder = setup.scratch / f"compare-{number}"
        files = _copies(paths, COMPARED_GRAPHS, folder)
        seconds = _seconds(setup, "compare", *files, "--ignore_pins", "--output_dir", folder)
        case = f"{COMPARED_GRAPHS} graphs of {model}, {min(len(paths), COMPARED_GRAPHS)} distinct"
        yield Row("graph-skel compare", case, seconds, "the goal", 5, 1)


def _graphs(setup: Setup) -> list[Path]:
    from graph_skel import SAMPLE

    return sorted(setup.graphs.rglob("*.json")) if setup.graphs else [SAMPLE]


def _copies(paths: list[Path], count: int, folder: Path) -> list[Path]:
    folder.mkdir()
    sources = enumerate(islice(cycle(paths), count))
    return [shutil.copyfile(path, folder / f"{number}-{path.name}") for number, path in sources]


def _seconds(setup: Setup, *arguments: object) -> float:
    """The time that the command takes, start-up included."""
    return run(
        BIN / "graph-skel", *arguments, GRAPH_SKEL_CACHE=str(setup.scratch / "cache")
    ).seconds
