"""``graph-skel apply``."""

from pathlib import Path
from typing import Annotated

import typer

from graph_skel.cli.console import say


def apply(
    file: Annotated[Path, typer.Argument(help="The skeleton whose page was edited.")],
    params: Annotated[Path, typer.Argument(help="The page's download, <name>_qParams.json.")],
    output_dir: Annotated[
        Path | None, typer.Option(help="Where to write the result.  [default: beside FILE]")
    ] = None,
) -> None:
    """Put edits from the page of a large graph into its file, as <name>_edited_skeleton.json."""
    from graph_skel.batch import apply_edits

    say(str(apply_edits(file, params, output_dir)))
