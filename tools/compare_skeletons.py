"""Compare graph-skel's groupings and selections on graphs whose supernodes people drew.

    python tools/compare_skeletons.py FOLDER [--published TSV] [--ablate] [--local_model NAME]

Groupings get each graph's pins, without its supernodes, and are scored by the adjusted Rand index
(ARI) over the pinned features. Selections start from the whole graph and are scored by flow kept.
Prints Markdown tables.
"""

import argparse
import csv
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from fit_grouping import (
    Reference,
    families,
    fit,
    group_numbers,
    read_references,
    without_each_family,
)
from sklearn.metrics import adjusted_rand_score

from graph_skel.grouping.methods.circuit import CircuitGrouping
from graph_skel.grouping.methods.embedding import FiedlerLens
from graph_skel.llm import LocalModel, OpenAIModel
from graph_skel.pipelines import (
    SELECTIONS,
    CircuitPipeline,
    LLMGroupingPipeline,
    MapperPipeline,
    Pipeline,
)
from graph_skel.similarity.embeddings import embedding_similarity

Row = tuple[str, list[float]]


def agreement(reference: Reference, groups: Sequence[Sequence[int]]) -> float:
    return float(adjusted_rand_score(reference.truth, group_numbers(groups, reference.features)))


def pipeline_agreement(references: Sequence[Reference], pipeline: Pipeline) -> list[float]:
    pinned = (replace(r.graph, pins=tuple(r.pins.tolist())) for r in references)
    skeletons = map(replace(pipeline, keep_pins=True).skeletonize, pinned)
    return [
        agreement(reference, [group.members for group in skeleton.groups])
        for reference, skeleton in zip(references, skeletons, strict=True)
    ]


def held_out_coefficients(
    references: Sequence[Reference], without: Collection[str] = ()
) -> list[dict[str, float]]:
    """For each graph, the coefficients fitted to the other families."""
    family_of = families([reference.graph.name for reference in references])
    fitted = [fit(others, without) for others in without_each_family(references)]
    return [fitted[family] for family in family_of]


def held_out_agreement(
    references: Sequence[Reference], *, without: Collection[str] = (), labelled: bool = True
) -> list[float]:
    """The circuit grouping on each graph, with coefficients fitted to the other families."""
    results = []
    for reference, fitted in zip(
        references, held_out_coefficients(references, without), strict=True
    ):
        graph = reference.graph
        if not labelled:
            graph = replace(graph, labels=("",) * len(graph))
        method = CircuitGrouping(coefficients=fitted, label_similarity=reference.similarity)
        groups = method(graph, reference.pins, np.zeros(len(graph)))
        results.append(agreement(reference, [group.members for group in groups]))
    return results


def grouping_rows(references: Sequence[Reference], args: argparse.Namespace) -> Iterator[Row]:
    yield "`circuit`, held out", held_out_agreement(references)
    yield "`circuit`, held out, labels erased", held_out_agreement(references, labelled=False)
    embedded = [replace(reference, similarity=embedding_similarity) for reference in references]
    yield "`circuit`, held out, labels compared by embedding", held_out_agreement(embedded)
    pipelines: dict[str, Pipeline] = {
        "`circuit`, shipped coefficients": CircuitPipeline(),
        "`embedding`": MapperPipeline(),
        "`embedding`, Fiedler lens": MapperPipeline(lens=FiedlerLens()),
    }
    for name, back_end in (args.local_model, LocalModel), (args.openai_model, OpenAIModel):
        if name:
            pipelines[f"`llm`, {name}"] = LLMGroupingPipeline(model=back_end(name))
    for name, pipeline in pipelines.items():
        yield name, pipeline_agreement(references, pipeline)
    by_position = [adjusted_rand_score(r.truth, r.graph.positions[r.features]) for r in references]
    yield "One group for each token position", by_position
    if args.ablate:
        for name in list(fit(references))[1:]:
            yield (
                f"`circuit`, held out, no `{name}`",
                held_out_agreement(references, without=[name]),
            )


def selection_rows(references: Sequence[Reference], sizes: Sequence[int]) -> Iterator[Row]:
    for selection in SELECTIONS:
        skeletons = (
            CircuitPipeline(selection=selection, size=size).skeletonize(reference.graph)
            for reference, size in zip(references, sizes, strict=True)
        )
        yield f"`{selection}`", [skeleton.figures.flow for skeleton in skeletons]


def read_published(path: Path, names: Sequence[str]) -> dict[str, list[float]]:
    """The columns ari, size and flow, in the order of ``names``."""
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    try:
        rows = {row["graph"]: row for row in csv.DictReader(lines, delimiter="\t")}
        return {key: [float(rows[name][key]) for name in names] for key in ("ari", "size", "flow")}
    except KeyError as error:
        raise SystemExit(f"{path}: no row or column {error}") from error


def print_table(title: str, measure: str, rows: list[Row], published: list[float] | None) -> None:
    """Means with their standard errors over graphs."""
    print(f"| {title} | Mean {measure} | Lowest |" + " Graphs below published |" * bool(published))
    print("|---" * (3 + bool(published)) + "|")
    for name, values in rows + ([("Published pipeline", published)] if published else []):
        error = np.std(values, ddof=1) / np.sqrt(len(values))
        cells = [name, f"{np.mean(values):.3f} ± {error:.3f}", f"{min(values):.3f}"]
        if published:
            # The published figures have three decimals.
            cells.append(str(np.sum(np.round(values, 3) < published)))
        print("|", " | ".join(cells), "|")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--published",
        type=Path,
        help="another tool's results, with columns graph, ari, size and flow; selections then "
        "keep that many features, and otherwise as many as the file pins",
    )
    parser.add_argument("--ablate", action="store_true", help="leave out each kind of evidence")
    parser.add_argument("--local_model", help="also group with this Hugging Face model")
    parser.add_argument("--openai_model", help="also send the labels to this model to group")
    args = parser.parse_args()

    references = read_references(args.folder)
    names = [reference.graph.name for reference in references]
    published = read_published(args.published, names) if args.published else {}
    sizes = [int(size) for size in published.get("size") or [len(r.features) for r in references]]
    print(f"{len(names)} graphs in {families(names).max() + 1} families\n")
    print_table("Grouping", "ARI", list(grouping_rows(references, args)), published.get("ari"))
    print_table("Selection", "flow", list(selection_rows(references, sizes)), published.get("flow"))


if __name__ == "__main__":
    main()
