"""``gsp-cli diagnose`` and ``gsp-cli list-models``."""

import json
from typing import Annotated

import typer

from spectral_trust.cli import options
from spectral_trust.models.names import DEFAULT_MODEL, SHORT_NAMES


def register(app: typer.Typer) -> None:
    """Add both commands."""
    app.command()(diagnose)
    app.command()(list_models)


def diagnose(
    model: Annotated[str | None, typer.Option(help="Also load this model and try it.")] = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "float32",
    offline: options.Offline = False,
    trust_remote_code: options.TrustRemoteCode = False,
    as_json: options.Json = False,
) -> None:
    """Report versions, the device and the kernels in use, and run a self-test."""
    config = options.model_config(model or "", device, dtype, offline, trust_remote_code)
    from spectral_trust import selftest

    found = selftest.diagnose(device, config if model else None)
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


def list_models(as_json: options.Json = False) -> None:
    """List the short names that --model takes."""
    typer.echo(json.dumps(SHORT_NAMES) if as_json else _aligned(SHORT_NAMES))
    options.note(
        f"The default is {DEFAULT_MODEL}. Any causal model's full name or folder works too."
    )


def _aligned(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{name:{width}}  {value}" for name, value in rows.items())
