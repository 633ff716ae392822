"""From graph files to the files that the commands write."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graph_skel.comparing.carrying import carry_over, report_carried
from graph_skel.comparing.comparison import Comparison, compare
from graph_skel.errors import OptionError, check_type
from graph_skel.evidence.records import FeatureStore
from graph_skel.files import as_path, prepare_folder, retire_output, write_output
from graph_skel.formats.params import edited_params
from graph_skel.formats.writer import encode_graph
from graph_skel.graph import GraphLike, as_graph
from graph_skel.pages import render_comparison, render_page
from graph_skel.pipelines import CircuitPipeline, Pipeline, other_sizes
from graph_skel.skeleton import Skeleton
from graph_skel.tracing.task.circuit import TaskCircuit

if TYPE_CHECKING:
    from graph_skel.causal.results import Verification
    from graph_skel.tracing.tracer import Tracer

SUFFIX = "_skeleton"


@dataclass(frozen=True)
class Written:
    """A skeleton, and where it was saved."""

    skeleton: Skeleton
    json_path: Path
    page_path: Path | None
    verification: "Verification | None" = None
    circuit_path: Path | None = None


def skeletonize_file(
    path: GraphLike,
    output_dir: str | Path = ".",
    pipeline: Pipeline | None = None,
    *,
    html: bool = True,
    like: GraphLike | None = None,
    tracer: "Tracer | None" = None,
) -> Written:
    """Write ``<name>_skeleton.json`` and ``<name>_skeleton.html``, as ``graph-skel run`` does.

    Args:
        path: The graph's file, or anything else that `as_graph` takes.
        output_dir: The folder to write into.
        pipeline: How to select, group and name. By default `CircuitPipeline`.
        html: Whether to write the page. If not, an earlier page is cleared away.
        like: A skeleton of another prompt, whose supernodes and names are carried over.
        tracer: The model of a built-in trace, to `verify` the skeleton on. The page shows that.

    Returns:
        The skeleton and the paths of its files.
    """
    graph, pipeline = as_graph(path), pipeline or CircuitPipeline()
    check_type("pipeline", pipeline, Pipeline, "a Pipeline")
    json_path = as_path(output_dir) / f"{graph.name}{SUFFIX}.json"
    page_path = json_path.with_suffix(".html")
    refuse_overwriting([path, like], [json_path, page_path])
    prepare_folder(output_dir)
    skeleton = pipeline.skeletonize(graph)
    sizes = other_sizes(skeleton, pipeline) if html and not pipeline.keep_pins else []
    if like is not None:
        unwanted = set(pipeline.focus(graph).unwanted.nonzero()[0].tolist())
        report_carried(model := as_graph(like), graph, unwanted)
        skeleton, *sizes = (carry_over(model, s, without=unwanted) for s in [skeleton, *sizes])
    verified = None
    if tracer and skeleton.figures.features:
        from graph_skel.causal.verification import verify

        verified = verify(skeleton, tracer)
    if not html:
        as_graph(skeleton).save(json_path)
        retire_output(page_path)
        return Written(skeleton, json_path, None, verified)
    findings = verified.findings() if verified else None
    page = render_page(
        skeleton, sizes=sizes, findings=findings, feature_store=pipeline.feature_store
    )
    return Written(
        skeleton, as_graph(skeleton).save(json_path), write_output(page_path, page), verified
    )


def write_circuit(
    circuit: TaskCircuit,
    output_dir: str | Path = ".",
    pipeline: Pipeline | None = None,
    *,
    html: bool = True,
    like: GraphLike | None = None,
) -> Written:
    """Write ``<name>_circuit.json``, and its skeleton and page, as ``graph-skel run --pairs`` does.

    ``circuit`` is from `Tracer.find_circuit`. The other arguments are those of `skeletonize_file`.
    """
    check_type("circuit", circuit, TaskCircuit, "from Tracer.find_circuit")
    path = circuit.save(as_path(output_dir) / f"{circuit.graph.name}_circuit.json")
    written = skeletonize_file(circuit.graph, output_dir, pipeline, html=html, like=like)
    return replace(written, circuit_path=path)


def compare_files(
    paths: Sequence[GraphLike],
    output_dir: str | Path = ".",
    pipeline: Pipeline | None = None,
    *,
    feature_store: FeatureStore | None = None,
) -> tuple[Comparison, Path, Path]:
    """Write ``comparison.json`` and ``comparison.html``, as ``graph-skel compare`` does.

    Args:
        paths: Two or more graphs or skeletons of one model, in any form that `as_graph` takes.
        output_dir: The folder to write into.
        pipeline: Chooses each graph's features afresh, whatever it pins.
        feature_store: Where to fetch evidence for the page.

    Returns:
        The comparison, and the paths of its JSON and its page.
    """
    json_path, page_path = (as_path(output_dir) / f"comparison.{end}" for end in ("json", "html"))
    comparison = compare(paths, pipeline=pipeline)
    refuse_overwriting(paths, [json_path, page_path])
    prepare_folder(output_dir)
    page = render_comparison(comparison, feature_store=feature_store)
    return comparison, comparison.save(json_path), write_output(page_path, page)


def apply_edits(
    path: GraphLike,
    params: str | Path | Mapping[str, Any],
    output_dir: str | Path | None = None,
) -> Path:
    """Write ``<name>_edited_skeleton.json``: a graph with the ``qParams`` that its page saved.

    Args:
        path: The skeleton's file, or anything else that `as_graph` takes.
        params: The page's download, ``<name>_qParams.json``, or its parsed JSON.
        output_dir: The folder to write into. By default that of ``path``, or the current one.

    Returns:
        The new file's path. An earlier file of that name is kept under a numbered one.
    """
    graph = as_graph(path)
    beside = Path(path).parent if isinstance(path, str | os.PathLike) else "."
    output = (
        as_path(output_dir or beside) / f"{graph.name.removesuffix(SUFFIX)}_edited{SUFFIX}.json"
    )
    refuse_overwriting([path, params], [output])
    content = encode_graph(graph, edited_params(graph, params))
    return write_output(output, content, replaceable=False)


def refuse_overwriting(inputs: Iterable[object], outputs: Iterable[Path]) -> None:
    """Raise an `OptionError` if one of ``inputs`` is a path that leads to one of ``outputs``."""
    taken = set(map(Path.resolve, outputs))
    for path in inputs:
        if isinstance(path, str | os.PathLike) and Path(path).resolve() in taken:
            raise OptionError(f"the output would replace {path}; choose another `output_dir`")
