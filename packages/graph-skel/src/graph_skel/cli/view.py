"""``graph-skel view``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from graph_skel.cli.console import say, warn_of_notes
from graph_skel.errors import OptionError

if TYPE_CHECKING:
    from graph_skel.skeleton import Skeleton

Features = Annotated[
    str | None,
    typer.Option(metavar="SOURCE", help="Evidence to show for the features, as for `run`."),
]


def view(
    file: Annotated[Path, typer.Argument(help="A skeleton, or any graph with pins.")],
    output: Annotated[
        Path | None,
        typer.Option(
            help="Where to write the page, or with .svg its figure.  "
            "[default: <name>_skeleton.html beside FILE]"
        ),
    ] = None,
    features: Features = None,
) -> None:
    """Draw a graph's pins and supernodes as a page in which they can be checked and edited."""
    from graph_skel.evidence.stores import open_store
    from graph_skel.files import write_output
    from graph_skel.graph import read_graph
    from graph_skel.pipelines import other_sizes
    from graph_skel.skeleton import pinned_skeleton

    store = open_store(features) if features else None
    graph = read_graph(file)
    warn_of_notes(graph)
    skeleton = pinned_skeleton(graph)
    if output and output.suffix.lower() == ".svg" and output.resolve() != file.resolve():
        say(str(write_output(output, skeleton.to_svg())))
        return
    sizes = other_sizes(skeleton)
    say(str(write_page(skeleton, file, output=output, sizes=sizes, feature_store=store)))


def write_page(
    skeleton: "Skeleton", source: Path, *, output: Path | None = None, **content: Any
) -> Path:
    """Write the page to ``output``, or beside ``source``, the graph's or the skeleton's JSON.

    ``content`` goes to `render_page`.
    """
    from graph_skel.batch import SUFFIX
    from graph_skel.files import write_output
    from graph_skel.pages import render_page

    path = output or source.with_name(f"{source.stem.removesuffix(SUFFIX)}{SUFFIX}.html")
    if path.suffix.lower() not in {".html", ".htm"} or path.resolve() == source.resolve():
        raise OptionError(f"{path}: the page needs a name of its own that ends in .html")
    return write_output(path, render_page(skeleton, **content))
