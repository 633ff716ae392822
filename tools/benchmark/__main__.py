"""Time both tools and the core beside their rivals, and print a table.

python -m tools.benchmark [PART ...] [--page] [--device cuda] [--plot FILE]
"""

import argparse
import os
import tempfile
from pathlib import Path

import torch

from tools.benchmark import (
    circuits,
    commands,
    diagnostics,
    eigensolvers,
    fiedler,
    generation,
    long_texts,
    many_graphs,
    serving,
    skeletons,
    word_checks,
)
from tools.benchmark.measuring import Row, Setup, duration
from tools.published_env import published_python

ON_ANY_DEVICE = [
    word_checks.word_checks,
    serving.serving,
    generation.during_generation,
    diagnostics.answers,
    diagnostics.per_head,
    diagnostics.analyze_text,
    eigensolvers.eigvalsh,
    eigensolvers.eigh,
    fiedler.fiedler,
]
ON_THE_CPU = [long_texts.long_texts, circuits.one_pair, skeletons.large_graph, commands.one_answer]
OFF_THE_PAGE = [
    eigensolvers.scaling,
    eigensolvers.avx2,
    circuits.a_task,
    skeletons.skeletons,
    many_graphs.graph_folder,
    many_graphs.compare_graphs,
    commands.start_up,
]
PARTS = {part.__name__: part for part in ON_ANY_DEVICE + ON_THE_CPU + OFF_THE_PAGE}
NEED_PUBLISHED = {"per_head", "analyze_text", "start_up"}
COLUMNS = ["Work", "Case", "Ours", "Beside", "Theirs", "Ratio", "Goal", "Note"]
PAGE_COLUMNS = 6


def cells(row: Row) -> list[str]:
    # A difference of two times can drown in their noise.
    ratio = row.theirs / row.ours if row.ours > 0 else float("nan")
    goal = f"{row.goal:.2g}x" + ("" if ratio >= row.goal else ", **missed**")
    times = [duration(row.ours), row.beside, duration(row.theirs), f"{ratio:.2f}x"]
    return [row.work, row.case, *times, goal, row.note]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of: {', '.join(PARTS)}")
    parser.add_argument("--page", action="store_true", help="only the rows of docs/performance.md")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--graphs", type=Path, help="a folder of attribution graphs")
    parser.add_argument("--published-python", type=Path, help="an interpreter that has 0.3.0")
    parser.add_argument("--offline", action="store_true", help="random weights; install nothing")
    parser.add_argument("--plot", type=Path, help="draw eigvalsh's time and error into this file")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    on_the_cpu = ON_THE_CPU if given.page else ON_THE_CPU + OFF_THE_PAGE
    usual = ON_ANY_DEVICE + (on_the_cpu if given.device == "cpu" else [])
    names, published = given.parts or [part.__name__ for part in usual], given.published_python
    if NEED_PUBLISHED & set(names) and (published or not given.offline):
        published = published_python(published)
    torch.set_num_threads(given.threads)
    os.environ["OMP_NUM_THREADS"] = str(given.threads)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or one tool might have bytecode, and one not

    where = "CPU" if given.device == "cpu" else torch.cuda.get_device_name(given.device)
    print(f"{where}, {given.threads} threads, torch {torch.__version__}\n")

    def show(values: list[str]) -> None:
        print(f"| {' | '.join(values[: PAGE_COLUMNS if given.page else None])} |", flush=True)

    show(COLUMNS)
    show(["---"] * len(COLUMNS))
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        options = published, given.offline, Path(scratch), given.graphs, given.page
        setup = Setup(given.device, given.threads, *options)
        for row in (row for name in names for row in PARTS[name](setup)):
            rows.append(row)
            if not (given.page and row.beside == "the goal"):
                show(cells(row))
    if given.plot:
        from tools.benchmark.plots import plot_eigvalsh

        plot_eigvalsh(rows, given.plot)


if __name__ == "__main__":
    main()
