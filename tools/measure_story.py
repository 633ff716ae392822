"""Measure how well the default skeleton holds the steps that researchers found.

    python tools/measure_story.py FOLDER [FOLDER ...]

Each FOLDER holds graphs with pins and supernodes, which are hidden from graph-skel. A step is a
supernode with two or more features. Steps are paired one to one with our groups for the largest
sum of Dice overlaps, and the story score is twice that sum over the number of steps plus groups.
Prints a Markdown table.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from compare_skeletons import print_table
from fit_grouping import Reference, families, fit_steps, read_references, without_each_family
from scipy.optimize import linear_sum_assignment

from graph_skel.columns import Floats, Indices
from graph_skel.pipelines import CircuitPipeline, CustomPipeline, MapperPipeline, Pipeline

# A prompt with more tokens is long.
SHORT = 15


def story(reference: Reference, groups: Sequence[Sequence[int] | Indices]) -> float:
    """1 for the researchers' steps exactly. A group of features that they pinned alone is free."""
    alone = set(reference.features.tolist()).difference(*reference.steps)
    dice = reference.overlaps(
        [ours for group in groups if not (ours := {*map(int, group)}) <= alone]
    )
    return float(2 * dice[linear_sum_assignment(dice, maximize=True)].sum() / sum(dice.shape))


def stories(references: Sequence[Reference], pipelines: Sequence[Pipeline]) -> Floats:
    """The story score of each graph under its pipeline."""
    scores = []
    for reference, pipeline in zip(references, pipelines, strict=True):
        graph = reference.graph
        groups = pipeline.skeletonize(graph).groups
        scores.append(
            story(reference, [nodes for _, nodes in groups if graph.is_feature[nodes[0]]])
        )
    return np.array(scores)


def held_out_pipelines(references: Sequence[Reference]) -> list[Pipeline]:
    """For each graph, the default pipeline as it would be had its family never been seen."""
    fitted = [fit_steps(others) for others in without_each_family(references)]
    pipelines = [CustomPipeline(selection=steps, method=steps.circuit) for steps in fitted]
    return [pipelines[family] for family in families([r.graph.name for r in references])]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", type=Path, nargs="+")
    references = read_references(*parser.parse_args().folders)

    pipelines = held_out_pipelines(references)
    held_out = stories(references, pipelines)
    rows = [
        ("`steps`, held out", held_out),
        ("The same, labels erased", stories([r.unlabelled for r in references], pipelines)),
    ]
    is_short = np.array([len(r.graph.tokens) <= SHORT for r in references])
    is_labelled = np.array([all(r.graph.labels[n] for n in r.features) for r in references])
    for name, part in {
        f"prompts of up to {SHORT} tokens": is_short,
        "longer prompts": ~is_short,
        "graphs with every pin labelled": is_labelled,
        "graphs with fewer labels": ~is_labelled,
    }.items():
        if part.sum() > 1:
            rows.append((f"Held out, the {part.sum()} {name}", held_out[part]))
    others: dict[str, Pipeline] = {
        "`steps`, as shipped": CircuitPipeline(),
        "`balanced`": CircuitPipeline(selection="balanced"),
        "`top_impact` with `--grouping embedding`": MapperPipeline(selection="top_impact"),
    }
    rows += [(name, stories(references, [p] * len(references))) for name, p in others.items()]
    print_table("Selection", "story", [(name, list(scores)) for name, scores in rows], None)


if __name__ == "__main__":
    main()
