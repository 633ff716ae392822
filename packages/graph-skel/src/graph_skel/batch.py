"""From graph files to skeleton files, each with its page."""

from dataclasses import dataclass
from pathlib import Path

from graph_skel.errors import OptionError
from graph_skel.files import prepare_folder, write_atomically
from graph_skel.formats.pins import query_params
from graph_skel.formats.reader import read_graph, read_pins
from graph_skel.formats.writer import encode_graph
from graph_skel.pipelines import CircuitPipeline, Pipeline, other_sizes
from graph_skel.skeleton import Skeleton
from graph_skel.viewer import render_page

SUFFIX = "_skeleton"


@dataclass(frozen=True)
class Written:
    """A skeleton, and where it was saved."""

    skeleton: Skeleton
    json_path: Path
    page_path: Path | None


def skeletonize_file(
    path: str | Path,
    output_dir: str | Path = ".",
    pipeline: Pipeline | None = None,
    *,
    html: bool = True,
) -> Written:
    """Write ``<name>_skeleton.json`` and ``<name>_skeleton.html`` for the graph at ``path``."""
    path, pipeline = Path(path), pipeline or CircuitPipeline()
    json_path = Path(output_dir, f"{path.stem}{SUFFIX}.json")
    page_path = json_path.with_suffix(".html")
    _refuse_overwriting([path], [json_path, page_path])
    graph = read_graph(path)
    prepare_folder(output_dir)
    skeleton = pipeline.skeletonize(graph)
    if not html:
        return Written(skeleton, skeleton.save(json_path), None)
    sizes = [] if pipeline.keep_pins else other_sizes(skeleton, pipeline)
    page = render_page(skeleton, sizes=sizes)
    return Written(skeleton, skeleton.save(json_path), write_atomically(page_path, page))


def apply_edits(path: str | Path, params: str | Path, output_dir: str | Path | None = None) -> Path:
    """Write ``<name>_edited_skeleton.json``: the graph with the ``qParams`` that its page saved."""
    path = Path(path)
    output = Path(
        output_dir or path.parent, f"{path.stem.removesuffix(SUFFIX)}_edited{SUFFIX}.json"
    )
    _refuse_overwriting([path, Path(params)], [output])
    graph = read_graph(path)
    pins, supernodes = read_pins(params, graph)
    return write_atomically(output, encode_graph(graph, query_params(graph, pins, supernodes)))


def graph_files(folder: str | Path) -> list[Path]:
    """The JSON files in ``folder``, by name, but for hidden ones and ``*_skeleton.json``."""
    return sorted(
        path
        for path in Path(folder).iterdir()
        if path.suffix.lower() == ".json"
        and not (path.name.startswith(".") or path.stem.endswith(SUFFIX) or path.is_dir())
    )


def _refuse_overwriting(inputs: list[Path], outputs: list[Path]) -> None:
    for path in inputs:
        if path.resolve() in map(Path.resolve, outputs):
            raise OptionError(f"the output would replace {path}; choose another --output_dir")
