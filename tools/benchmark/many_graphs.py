"""graph-skel on many graphs at once, from the command line: a folder, and a comparison."""

import hashlib
import json
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from tools.benchmark.commands import run
from tools.benchmark.measuring import Row, Setup
from tools.benchmark.released import RELEASE, ROOT, released_root

FOLDER_GRAPHS, COMPARED_GRAPHS = 1000, 20


def graph_folder(setup: Setup) -> Iterator[Row]:
    folder = setup.scratch / "folder"
    _copies(_graphs(setup), FOLDER_GRAPHS, folder)
    seconds, digests = {}, {}
    for name, root, flags in [
        ("all", ROOT, []),
        ("one", ROOT, ["--workers", 1]),
        ("released", released_root(), []),
    ]:
        out = setup.scratch / f"folder-{name}"
        seconds[name] = _seconds(
            setup, root, "run", "--graph_dir", folder, "--output_dir", out, *flags
        )
        digests[name] = {f.name: hashlib.sha256(f.read_bytes()).digest() for f in out.iterdir()}
        shutil.rmtree(out)
    if digests["all"] != digests["one"]:
        raise SystemExit("graph_folder: workers write other files than one process; not timed")
    work, case = "graph-skel run --graph_dir", f"{FOLDER_GRAPHS:,} graphs, with pages"
    yield Row(work, case, seconds["all"], "--workers 1", seconds["one"], 1.7, "the same bytes")
    note = "whose default skeletons and pages hold less"
    yield Row(work, case, seconds["all"], RELEASE, seconds["released"], 1, note)


def compare_graphs(setup: Setup) -> Iterator[Row]:
    by_model = defaultdict(list)
    for path in _graphs(setup):
        metadata = json.loads(path.read_bytes())["metadata"]
        features = (metadata.get("info") or {}).get("neuronpedia_source_set")
        by_model[features or metadata["scan"]].append(path)
    for number, (model, paths) in enumerate(by_model.items()):
        folder = setup.scratch / f"compare-{number}"
        files = _copies(paths, COMPARED_GRAPHS, folder)
        seconds = _seconds(setup, ROOT, "compare", *files, "--ignore_pins", "--output_dir", folder)
        case = f"{COMPARED_GRAPHS} graphs of {model}, {min(len(paths), COMPARED_GRAPHS)} distinct"
        yield Row("graph-skel compare", case, seconds, "the goal", 5, 1)


def _graphs(setup: Setup) -> list[Path]:
    from graph_skel import SAMPLE

    return sorted(setup.graphs.rglob("*.json")) if setup.graphs else [SAMPLE]


def _copies(paths: list[Path], count: int, folder: Path) -> list[Path]:
    folder.mkdir()
    sources = enumerate(islice(cycle(paths), count))
    return [shutil.copyfile(path, folder / f"{number}-{path.name}") for number, path in sources]


def _seconds(setup: Setup, root: Path, *arguments: object) -> float:
    """The time that the command of the packages under ``root`` takes, start-up included."""
    command = sys.executable, "-c", "from graph_skel.cli import main; main()"
    sources = os.pathsep.join(map(str, root.glob("packages/*/src")))
    variables = {"PYTHONPATH": sources, "GRAPH_SKEL_CACHE": str(setup.scratch / "cache")}
    return run(*command, *arguments, **variables)[0]
