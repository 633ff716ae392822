"""Measure how well the default skeleton holds the steps that researchers found.

    python tools/measure_story.py FOLDER [FOLDER ...] [--tune]

Each FOLDER holds graphs with pins and supernodes, which are hidden from graph-skel. A step is a
supernode with two or more features. Steps are paired one to one with our groups for the largest
sum of Dice overlaps, and the story score is twice that sum over the number of steps plus groups.
Prints a Markdown table.
"""

import argparse
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from compare_skeletons import families, held_out_coefficients, print_table
from fit_grouping import Reference, read_references
from scipy.optimize import linear_sum_assignment

from graph_skel.columns import Floats, Indices
from graph_skel.graph import AttributionGraph
from graph_skel.grouping.pairs import fitted_coefficients, pair_probabilities
from graph_skel.pipelines import CircuitPipeline, MapperPipeline, Pipeline
from graph_skel.selection.focus import focus_on
from graph_skel.selection.steps import RULES, StepRules, choose_steps, find_steps

# What --tune tries. The first grid changes the steps, and the second only which are kept.
FINDING = {
    "candidates": (90, 120),
    "min_last_correlation": (0.2, 0.4),
    "max_members": (7, 8, 9),
    "power": (0.3, 0.4, 0.5),
}
CHOOSING = {"max_steps": (7, 8, 9), "min_worth": (0.3, 0.35, 0.4)}


def story(reference: Reference, groups: Sequence[Sequence[int] | Indices]) -> float:
    """1 for the researchers' steps exactly. A group of features that they pinned alone is free."""
    theirs = [set(reference.features[reference.truth == k].tolist()) for k in set(reference.truth)]
    steps = [step for step in theirs if len(step) > 1]
    alone = set(reference.features.tolist()).difference(*steps)
    ours = [members for group in groups if not (members := set(map(int, group))) <= alone]
    dice = np.array([[2 * len(a & b) / (len(a) + len(b)) for b in ours] for a in steps])
    return float(2 * dice[linear_sum_assignment(dice, maximize=True)].sum() / sum(dice.shape))


def pipeline_story(reference: Reference, pipeline: Pipeline) -> float:
    graph = reference.graph
    groups = pipeline.skeletonize(graph).groups
    return story(reference, [members for _, members in groups if graph.is_feature[members[0]]])


def stories(
    reference: Reference, coefficients: Mapping[str, float], rules: Sequence[StepRules]
) -> list[float]:
    """The story score of one graph under each of ``rules``."""
    known: dict[bytes, Floats] = {}

    def probabilities(graph: AttributionGraph, features: Indices) -> Floats:
        if (key := features.tobytes()) not in known:
            known[key] = pair_probabilities(graph, features, coefficients)
        return known[key].copy()

    scores, graph = [], reference.graph
    for _, alike in itertools.groupby(rules, lambda r: [getattr(r, name) for name in FINDING]):
        variants = list(alike)
        steps = find_steps(graph, focus_on(graph), probabilities, variants[0])
        scores += [story(reference, choose_steps(steps, None, each)) for each in variants]
    return scores


def tuned(references: Sequence[Reference]) -> tuple[list[float], StepRules]:
    """Each graph's score under the rules that suit the other families best, and the best of all."""
    grid = FINDING | CHOOSING
    rules = [
        replace(RULES, **dict(zip(grid, values, strict=True)))
        for values in itertools.product(*grid.values())
    ]
    fitted = zip(references, held_out_coefficients(references), strict=True)
    scores = np.array([stories(reference, weights, rules) for reference, weights in fitted])
    family_of = families([reference.graph.name for reference in references])
    best = [scores[family_of != family].mean(axis=0).argmax() for family in family_of]
    return scores[np.arange(len(best)), best].tolist(), rules[scores.mean(axis=0).argmax()]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--tune", action="store_true", help="also hold out the tuned constants")
    args = parser.parse_args()
    references = read_references(*args.folders)

    fitted = list(zip(references, held_out_coefficients(references), strict=True))
    erased = [
        (replace(r, graph=replace(r.graph, labels=("",) * len(r.graph))), c) for r, c in fitted
    ]
    rows = [
        ("`steps`, as shipped", [stories(r, fitted_coefficients(), [RULES])[0] for r, _ in fitted]),
        ("`steps`, coefficients held out", [stories(r, c, [RULES])[0] for r, c in fitted]),
        ("The same, labels erased", [stories(r, c, [RULES])[0] for r, c in erased]),
    ]
    if args.tune:
        scores, best = tuned(references)
        rows.append(("`steps`, coefficients and six constants held out", scores))
        print(f"Best on all graphs: {best}\n")
    others: dict[str, Pipeline] = {
        "`balanced`": CircuitPipeline(selection="balanced"),
        "`top_impact` with `--grouping embedding`": MapperPipeline(selection="top_impact"),
    }
    rows += [(name, [pipeline_story(r, p) for r in references]) for name, p in others.items()]
    print_table("Selection", "story", rows, None)


if __name__ == "__main__":
    main()
