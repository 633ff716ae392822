"""``gsp-cli diagnose`` and ``gsp-cli list-models``."""

import json

import typer

from spectral_trust.cli import options
from spectral_trust.model_names import DEFAULT_MODEL, SHORT_NAMES


def register(app: typer.Typer) -> None:
    """Add both commands."""
    app.command()(diagnose)
    app.command()(list_models)


def diagnose(device: options.Device = "auto", as_json: options.Json = False) -> None:
    """Report versions, the device and the kernels in use, and run a self-test."""
    from spectral_trust import selftest

    found = selftest.diagnose(device)
    rows = {
        **found["versions"],
        "device": f"{found['device']} ({found['hardware']})",
        **{f"kernel, {workload}": name for workload, name in found["kernels"].items()},
        **{f"error, {check}": f"{error:.1e}" for check, error in found["errors"].items()},
        "self-test": "passed" if found["passed"] else "FAILED",
    }
    typer.echo(json.dumps(found) if as_json else _aligned(rows))
    if not found["passed"]:
        raise typer.Exit(1)


def list_models(as_json: options.Json = False) -> None:
    """List the short names that --model takes."""
    typer.echo(json.dumps(SHORT_NAMES) if as_json else _aligned(SHORT_NAMES))
    options.note(
        f"The default is {DEFAULT_MODEL}. Any causal model's full name or folder works too."
    )


def _aligned(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{name:{width}}  {value}" for name, value in rows.items())
