"""Fit the circuit grouping and the ranker of steps to supernodes that people drew.

    python tools/fit_grouping.py FOLDER...            print both models
    python tools/fit_grouping.py FOLDER... --write    and replace the ones that graph-skel ships

Each FOLDER holds graphs with pins and supernodes. compare_skeletons.py and measure_story.py measure
the result.
"""

import argparse
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.resources import files
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

from graph_skel.columns import Floats, Indices
from graph_skel.errors import GraphSkelError
from graph_skel.files import write_atomically
from graph_skel.graph import AttributionGraph, read_graph
from graph_skel.grouping.methods.circuit import CircuitGrouping
from graph_skel.grouping.pairs import pair_evidence
from graph_skel.scoring.impact import LabelSimilarity
from graph_skel.selection.candidates import find_candidates
from graph_skel.selection.focus import focus_on
from graph_skel.selection.ranker import StepRanker, candidate_inputs
from graph_skel.selection.steps import Steps
from graph_skel.similarity.lexical import label_similarity

# What a graph's pairs weigh in all, against a ridge of 1. The ridge only has to keep
# evidence that is rare and never wrong, such as same_feature, from an infinite coefficient.
GRAPH_WEIGHT = 1000
# The ranker's ridge is the one of these with the least error on families that are left out.
RIDGES = 0.03, 0.1, 0.3, 1, 3
# Reference graphs whose file names do not show their family.
KIN = {"dollar": "euro", "addition": "calc"}


@dataclass(frozen=True)
class Reference:
    """A graph with its answer taken out and set beside it."""

    graph: AttributionGraph
    pins: Indices
    features: Indices
    """The pinned features."""
    truth: Indices
    """The group of each of `features`; one in no supernode is a group of its own."""
    similarity: LabelSimilarity = label_similarity

    @cached_property
    def pairs(self) -> tuple[dict[str, Floats], Floats]:
        """The evidence for each pair of pinned features, and whether they share a supernode."""
        upper = np.triu_indices(len(self.features), 1)
        evidence = pair_evidence(self.graph, self.features, self.similarity)
        together = self.truth[:, None] == self.truth
        return {name: values[upper] for name, values in evidence.items()}, together[upper]

    @cached_property
    def steps(self) -> list[set[int]]:
        """The supernodes with two or more features."""
        groups = (set(self.features[self.truth == k].tolist()) for k in np.unique(self.truth))
        return [group for group in groups if len(group) > 1]

    @cached_property
    def unlabelled(self) -> "Reference":
        """The same with all labels erased, as a graph comes from a tracer."""
        return replace(self, graph=replace(self.graph, labels=("",) * len(self.graph)))

    def overlaps(self, groups: Sequence[set[int]]) -> Floats:
        """The Dice overlap of each of ``groups`` with each step, ``(groups, steps)``."""
        dice = [[2 * len(a & b) / (len(a) + len(b)) for b in self.steps] for a in groups]
        return np.reshape(dice, (len(groups), len(self.steps)))

    def worths(self, groups: Sequence[set[int]]) -> Floats:
        """Each group's best Dice overlap with a step of which it holds at least half.

        The story score pays for a step once, so its smaller pieces must not each count.
        """
        holds = [[2 * len(a & b) >= len(b) for b in self.steps] for a in groups]
        dice = self.overlaps(groups)
        return np.asarray((dice * np.reshape(holds, dice.shape)).max(axis=1, initial=0))


def group_numbers(groups: Sequence[Sequence[int]], nodes: Indices) -> Indices:
    number = {node: k for k, members in enumerate(groups) for node in members}
    return np.array([number.get(node, -1 - node) for node in nodes.tolist()], dtype=np.intp)


def read_references(*folders: Path) -> list[Reference]:
    references = []
    for path in (path for folder in folders for path in sorted(folder.glob("*.json"))):
        try:
            graph = read_graph(path)
        except GraphSkelError as error:
            raise SystemExit(str(error)) from error
        pins = np.array(sorted(graph.pins), dtype=np.intp)
        features = pins[graph.is_feature[pins]]
        if graph.supernodes and len(features) > 1:
            truth = group_numbers([group.members for group in graph.supernodes], features)
            blind = replace(graph, pins=(), supernodes=())
            references.append(Reference(blind, pins, features, truth))
    if not references:
        raise SystemExit(f"{folders[0]}: no graph with pins and supernodes")
    return references


def families(names: Sequence[str]) -> Indices:
    """Graphs are of one family if their file names share a word of four letters or more."""
    names = [f"{name} {KIN.get(name, '')}" for name in names]
    words = [set(re.findall(r"[^\W\d_]{4,}", name.casefold())) for name in names]
    related = np.array([[bool(a & b) for a in words] for b in words])
    return np.asarray(connected_components(related)[1], dtype=np.intp)


def without_each_family(references: Sequence[Reference]) -> list[list[Reference]]:
    """For each of the `families`, the graphs of all the others."""
    family_of = families([reference.graph.name for reference in references])
    if family_of.max() == 0:
        raise SystemExit("all file names share a word, so no family of graphs can be left out")
    return [
        [r for r, f in zip(references, family_of, strict=True) if f != family]
        for family in range(family_of.max() + 1)
    ]


def fit(references: Sequence[Reference], without: Collection[str] = ()) -> dict[str, float]:
    """Logistic regression of "same supernode" on the pair evidence. Graphs count equally."""
    evidence, together = zip(*(reference.pairs for reference in references), strict=True)
    names = [name for name in evidence[0] if name not in {"intercept", *without}]
    model = LogisticRegression(solver="newton-cholesky", tol=1e-8).fit(
        np.vstack([np.column_stack([pairs[name] for name in names]) for pairs in evidence]),
        np.concatenate(together),
        np.concatenate([np.full(len(pairs), GRAPH_WEIGHT / len(pairs)) for pairs in together]),
    )
    weights = np.r_[model.intercept_, model.coef_[0]].round(3).tolist()
    return dict(zip(["intercept", *names], weights, strict=True))


def fit_steps(references: Sequence[Reference]) -> Steps:
    """The default selection, with all that it learns taken from ``references`` alone.

    The ranker is a ridge regression of the candidates' `Reference.worths`. Every graph counts
    equally, half with its labels and half without.
    """
    circuit = CircuitGrouping(coefficients=fit(references))
    graphs = [each for reference in references for each in (reference, reference.unlabelled)]
    sizes = [len(step) for reference in references for step in reference.steps]
    typical, largest = np.quantile(sizes, [0.5, 0.95], method="higher").tolist()
    examples = [_examples(each, circuit, typical, largest) for each in graphs]
    inputs, targets = zip(*examples, strict=True)
    counts = np.array([len(target) for target in targets])
    weights = np.repeat(1 / counts.clip(min=1), counts) / len(graphs)
    family_of = np.repeat(families([each.graph.name for each in graphs]), counts)
    table = np.vstack([np.column_stack(list(each.values())) for each in inputs])
    scaler = StandardScaler().fit(table, sample_weight=weights)
    x, y = scaler.transform(table), np.concatenate(targets)

    def held_out_error(ridge: float) -> float:
        error = 0.0
        for left_out in (family_of == family for family in np.unique(family_of)):
            model = Ridge(ridge).fit(x[~left_out], y[~left_out], weights[~left_out])
            error += weights[left_out] @ (model.predict(x[left_out]) - y[left_out]) ** 2
        return error

    ridge = min(RIDGES, key=held_out_error) if family_of.any() else RIDGES[len(RIDGES) // 2]
    model = Ridge(ridge).fit(x, y, weights)
    slopes = model.coef_ / scaler.scale_
    ranker = StepRanker(
        round(float(model.intercept_ - slopes @ scaler.mean_), 4),
        dict(zip(inputs[0], slopes.round(4).tolist(), strict=True)),
        round(float(np.mean([len(reference.steps) for reference in references])), 4),
        typical,
        largest,
    )
    return Steps(circuit, ranker)


def _examples(
    reference: Reference, circuit: CircuitGrouping, typical: int, largest: int
) -> tuple[dict[str, Floats], Floats]:
    """The inputs and the worth of each of a graph's candidates."""
    focus = focus_on(reference.graph)
    candidates = find_candidates(focus, circuit, largest)
    groups = [set(candidates.pool[row].tolist()) for row in candidates.members]
    inputs = candidate_inputs(focus, candidates, typical)
    return inputs, reference.worths(groups)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--write", action="store_true")
    args = parser.parse_args()
    steps = fit_steps(read_references(*args.folders))
    for path, model in (
        ("grouping/coefficients.json", steps.circuit.coefficients),
        ("selection/ranker.json", asdict(steps.ranker)),
    ):
        print(text := json.dumps(model, indent=2))
        if args.write:
            write_atomically(str(files("graph_skel") / path), text + "\n")


if __name__ == "__main__":
    main()
