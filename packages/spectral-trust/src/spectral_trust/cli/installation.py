"""``gsp-cli diagnose`` and ``gsp-cli list-models``."""

import json
from typing import Annotated

import typer

from spectral_trust.cli.flags import Json, LoadingFlags, with_flags
from spectral_trust.cli.progress import note
from spectral_trust.models.names import DEFAULT_MODEL, SHORT_NAMES


def register(app: typer.Typer) -> None:
    """Add both commands."""
    app.command()(diagnose)
    app.command()(list_models)


@with_flags
def diagnose(
    loading: LoadingFlags,
    model: Annotated[str | None, typer.Option(help="Also load this model and try it.")] = None,
    as_json: Json = False,
) -> None:
    """Report versions, the device and the kernels in use, and run a self-test."""
    config = loading.settings(model)
    from spectral_trust import selftest

    found = selftest.diagnose(loading.device, config if model else None)
    rows = {
        **found["versions"],
        "device": f"{found['device']} ({found['hardware']})",
        **{f"kernel, {workload}": name for workload, name in found["kernels"].items()},
        **{f"error, {check}": f"{error:.1e}" for check, error in found["errors"].items()},
        **{f"model, {fact}": str(value) for fact, value in found.get("model", {}).items()},
        "self-test": "passed" if found["passed"] else "FAILED",
    }
    typer.echo(json.dumps(found) if as_json else _aligned(rows))
    if not found["passed"]:
        raise typer.Exit(1)


def list_models(as_json: Json = False) -> None:
    """List the short names that --model takes."""
    typer.echo(json.dumps(SHORT_NAMES) if as_json else _aligned(SHORT_NAMES))
    note(f"The default is {DEFAULT_MODEL}. Any causal model's full name or folder works too.")


def _aligned(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{name:{width}}  {value}" for name, value in rows.items())
