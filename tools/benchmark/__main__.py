"""Print the table of docs/performance.md.

python -m tools.benchmark [PART ...] [--device cuda] [--plot FILE]
"""

import argparse
import os
import tempfile
from pathlib import Path

import torch

from tools.benchmark import (
    answering,
    circuits,
    commands,
    diagnostics,
    eigensolvers,
    fiedler,
    large_features,
    long_texts,
    many_graphs,
    report_pages,
    services,
    serving,
    shared_prefixes,
    skeletons,
    word_checks,
)
from tools.benchmark.measuring import Row, Setup, duration
from tools.published_env import published_python

ON_ANY_DEVICE = [
    diagnostics.per_head,
    diagnostics.analyze_text,
    diagnostics.answers,
    shared_prefixes.shared_passages,
    shared_prefixes.shared_articles,
    shared_prefixes.shared_scores,
    shared_prefixes.during_generation,
    answering.answering,
    serving.serving,
    word_checks.word_checks,
    report_pages.reports,
    eigensolvers.eigvalsh,
    eigensolvers.eigh,
    fiedler.fiedler,
]
ON_THE_CPU = [
    eigensolvers.scaling,
    eigensolvers.avx2,
    long_texts.long_texts,
    large_features.large_features,
    large_features.large_evaluation,
    circuits.many_prompts,
    circuits.one_pair,
    circuits.a_task,
    skeletons.skeletons,
    skeletons.large_graph,
    many_graphs.graph_folder,
    many_graphs.compare_graphs,
    services.publishing,
    services.llm_roles,
    commands.start_up,
    commands.one_answer,
]
PARTS = {part.__name__: part for part in ON_ANY_DEVICE + ON_THE_CPU}
NEED_PUBLISHED = {"per_head", "analyze_text", "start_up"}


def line(row: Row) -> str:
    # A difference of two times can drown in their noise.
    ratio = row.theirs / row.ours if row.ours > 0 else float("nan")
    goal = f"{row.goal:.2g}x" + ("" if ratio >= row.goal else ", **missed**")
    cells = [row.work, row.case, duration(row.ours), row.beside, duration(row.theirs)]
    return f"| {' | '.join([*cells, f'{ratio:.2f}x', goal, row.note])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of: {', '.join(PARTS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--graphs", type=Path, help="a folder of attribution graphs")
    parser.add_argument("--published-python", type=Path, help="an interpreter that has 0.3.0")
    parser.add_argument("--offline", action="store_true", help="random weights; install nothing")
    parser.add_argument("--plot", type=Path, help="draw eigvalsh's time and error into this file")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    everything = PARTS if given.device == "cpu" else [part.__name__ for part in ON_ANY_DEVICE]
    names, published = given.parts or everything, given.published_python
    if NEED_PUBLISHED & set(names) and (published or not given.offline):
        published = published_python(published)
    torch.set_num_threads(given.threads)
    os.environ["OMP_NUM_THREADS"] = str(given.threads)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or one tool might have bytecode, and one not

    where = "CPU" if given.device == "cpu" else torch.cuda.get_device_name(given.device)
    print(f"{where}, {given.threads} threads, torch {torch.__version__}\n")
    print("| Work | Case | Ours | Beside | Theirs | Ratio | Goal | Note |\n" + "|---" * 8 + "|")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(
            given.device, given.threads, published, given.offline, Path(scratch), given.graphs
        )
        for name in names:
            for row in PARTS[name](setup):
                rows.append(row)
                print(line(row), flush=True)
    if given.plot:
        from tools.benchmark.plots import plot_eigvalsh

        plot_eigvalsh(rows, given.plot)


if __name__ == "__main__":
    main()
