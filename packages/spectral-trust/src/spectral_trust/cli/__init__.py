"""``gsp-cli``. Commands import the library only when they run, so ``--help`` is instant."""

import gc
import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from spectral_trust import __version__
from spectral_trust.cli import analyze, answer, detector, features, installation, score, serve
from spectral_trust.cli.progress import note
from spectral_trust.errors import SpectralTrustError, first_line, is_out_of_memory
from spectral_trust.tables.columns import with_flags


class _OneLineErrors(TyperGroup):
    """Ends a command that fails for a reason the user can fix with one line and status 1."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (SpectralTrustError, OSError, MemoryError, RuntimeError) as error:
            if (message := _explain(error)) is None:
                raise
            note(f"error: {' '.join(message.splitlines())}")
            sys.exit(1)


def _explain(error: Exception) -> str | None:
    if isinstance(error, SpectralTrustError):
        return with_flags(str(error))
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else first_line(error)
    if is_out_of_memory(error):
        return "out of memory; try a shorter text or span, a smaller batch, or --dtype bfloat16"
    return None


app = typer.Typer(
    cls=_OneLineErrors,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={
        "token_normalize_func": lambda flag: flag.replace("_", "-"),
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
    },
)


@app.callback(invoke_without_command=True)
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Check answers against their documents, and study attention heads as graphs.

    Every flag has two spellings: --output-dir and --output_dir.
    """
    if version:
        typer.echo(__version__)
        raise typer.Exit


for commands in (score, serve, features, detector, answer, analyze, installation):
    commands.register(app)


def main() -> None:
    """Run ``gsp-cli``."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it is not UTF-8
        sys.stdout.reconfigure(errors="backslashreplace")
    # Full collections walk all that torch and transformers define, again and again as they load.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    app(prog_name="gsp-cli")
