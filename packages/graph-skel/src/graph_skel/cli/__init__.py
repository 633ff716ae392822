"""The ``graph-skel`` command. Its modules import the library late, so that --help is quick."""

import gc
import io
import logging
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from graph_skel import __version__
from graph_skel.cli import apply, compare, publish, run, score, steer, trace, verify, view
from graph_skel.cli.console import FLAGS, Notes, error_line, say, warn
from graph_skel.errors import EXPECTED_ERRORS


class Command(TyperCommand):
    """Takes ``--graph_dir`` and ``--graph-dir`` alike, and shows expected errors as one line."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.context_settings["token_normalize_func"] = _underscored
        for param in self.params:
            for names in (param.opts, param.secondary_opts):
                names[:] = [name[:2] + _underscored(name[2:]) for name in names]
            FLAGS.update({name[2:]: name for name in param.opts if name.startswith("--")})

    def invoke(self, ctx: Any) -> Any:
        logger = logging.getLogger("graph_skel")
        logger.addHandler(notes := Notes(logging.WARNING))
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except EXPECTED_ERRORS as error:
            warn(f"error: {error_line(error)}")
            raise typer.Exit(1) from None
        finally:
            logger.removeHandler(notes)


def _underscored(name: str) -> str:
    return name.replace("-", "_")


app = typer.Typer(
    help="Prune an attribution graph and group it into labelled supernodes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
COMMANDS = (
    run.run,
    view.view,
    apply.apply,
    compare.compare,
    score.score,
    trace.trace,
    verify.verify,
    steer.steer,
    publish.publish,
)
for _command in COMMANDS:
    app.command(cls=Command)(_command)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        say(__version__)
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels come in any script
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # Full collections walk all that torch and transformers define, again and again as they load.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    app(arguments, prog_name="graph-skel")
