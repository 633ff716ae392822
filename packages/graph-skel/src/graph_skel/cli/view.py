"""``graph-skel view``."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graph_skel.cli.console import say, warn_of_notes
from graph_skel.errors import OptionError

if TYPE_CHECKING:
    from graph_skel.skeleton import Skeleton


def view(
    file: Annotated[Path, typer.Argument(help="A skeleton, or any graph with pins.")],
    output: Annotated[
        Path | None,
        typer.Option(help="Where to write the page.  [default: <name>_skeleton.html beside FILE]"),
    ] = None,
) -> None:
    """Draw a graph's pins and supernodes as a page in which they can be edited."""
    from graph_skel.formats.reader import read_graph
    from graph_skel.pipelines import other_sizes, pinned_skeleton

    graph = read_graph(file)
    warn_of_notes(graph)
    skeleton = pinned_skeleton(graph)
    say(str(write_page(skeleton, file, sizes=other_sizes(skeleton), output=output)))


def write_page(
    skeleton: "Skeleton",
    source: Path,
    *,
    sizes: Sequence["Skeleton"] = (),
    effects: Mapping[str, tuple[float, float]] | None = None,
    output: Path | None = None,
) -> Path:
    """Write the page to ``output``, or beside ``source``, the graph's or the skeleton's JSON."""
    from graph_skel.batch import SUFFIX
    from graph_skel.files import write_atomically
    from graph_skel.viewer import render_page

    path = output or source.with_name(f"{source.stem.removesuffix(SUFFIX)}{SUFFIX}.html")
    if path.suffix.lower() not in {".html", ".htm"} or path.resolve() == source.resolve():
        raise OptionError(f"{path}: the page needs a name of its own that ends in .html")
    return write_atomically(path, render_page(skeleton, sizes=sizes, effects=effects))
