"""The ``graph-skel`` command. Its modules import the library late, so that --help is quick."""

from typing import Any

import typer
from typer.core import TyperCommand

from graph_skel.cli.console import describe, warn
from graph_skel.errors import GraphSkelError


class Command(TyperCommand):
    """Takes ``--graph_dir`` and ``--graph-dir`` alike, and shows expected errors as one line."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.context_settings["token_normalize_func"] = _underscored
        for param in self.params:
            for names in (param.opts, param.secondary_opts):
                names[:] = [name[:2] + _underscored(name[2:]) for name in names]

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (GraphSkelError, OSError, MemoryError) as error:
            warn(f"error: {describe(error)}")
            raise typer.Exit(1) from None


def _underscored(name: str) -> str:
    return name.replace("-", "_")


app = typer.Typer(
    help="Prune an attribution graph and group it into labelled supernodes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def main() -> None:
    app(prog_name="graph-skel")
