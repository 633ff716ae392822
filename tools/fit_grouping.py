"""Fit the coefficients of the circuit grouping to supernodes that people drew.

    python tools/fit_grouping.py FOLDER...            print them
    python tools/fit_grouping.py FOLDER... --write    and replace the ones that graph-skel ships

Each FOLDER holds graphs with pins and supernodes. compare_skeletons.py measures the result.
"""

import argparse
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.resources import files
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from graph_skel.columns import Floats, Indices
from graph_skel.errors import GraphSkelError
from graph_skel.files import write_atomically
from graph_skel.graph import AttributionGraph, read_graph
from graph_skel.grouping.pairs import pair_evidence
from graph_skel.scoring.impact import LabelSimilarity
from graph_skel.similarity.lexical import label_similarity

# Inverse strength of the ridge, with each graph's pairs weighing 1 in all. It only has to keep
# evidence that is rare and never wrong, such as same_feature, from an infinite coefficient.
RIDGE_C = 1000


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


def fit(references: Sequence[Reference], without: Collection[str] = ()) -> dict[str, float]:
    """Logistic regression of "same supernode" on the pair evidence. Graphs count equally."""
    evidence, together = zip(*(reference.pairs for reference in references), strict=True)
    names = [name for name in evidence[0] if name not in {"intercept", *without}]
    model = LogisticRegression(C=RIDGE_C, solver="newton-cholesky", tol=1e-8).fit(
        np.vstack([np.column_stack([pairs[name] for name in names]) for pairs in evidence]),
        np.concatenate(together),
        sample_weight=np.concatenate([np.full(len(pairs), 1 / len(pairs)) for pairs in together]),
    )
    weights = np.r_[model.intercept_, model.coef_[0]].round(3).tolist()
    return dict(zip(["intercept", *names], weights, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--write", action="store_true")
    args = parser.parse_args()
    text = json.dumps(fit(read_references(*args.folders)), indent=2)
    print(text)
    if args.write:
        write_atomically(str(files("graph_skel.grouping") / "coefficients.json"), text + "\n")


if __name__ == "__main__":
    main()
