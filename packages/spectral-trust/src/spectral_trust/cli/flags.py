"""The model, graph and output flags that ``analyze`` and ``compare`` share."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from spectral_trust.cli import lists, options
from spectral_trust.errors import InputError
from spectral_trust.metrics.definitions import choose_layer_metrics
from spectral_trust.published.config import GSPConfig


def _shared_config(
    model: options.ModelName = GSPConfig.model_name,
    device: options.Device = GSPConfig.device,
    dtype: options.Dtype = GSPConfig.torch_dtype,
    device_map: options.DeviceMap = None,
    offline: options.Offline = False,
    trust_remote_code: options.TrustRemoteCode = False,
    head_aggregation: Annotated[
        str, typer.Option(help="How a layer's heads are merged: uniform or attention_weighted.")
    ] = GSPConfig.head_aggregation,
    symmetrization: Annotated[
        str, typer.Option(help="symmetric, row_norm or col_norm.")
    ] = GSPConfig.symmetrization,
    normalization: Annotated[
        str, typer.Option(help="The Laplacian: sym, rw or none.")
    ] = GSPConfig.normalization,
    hfer_cutoff: Annotated[
        float, typer.Option(help="The share of frequencies that counts as high.")
    ] = GSPConfig.hfer_cutoff_ratio,
    remove_self_loops: Annotated[
        bool, typer.Option("--remove-self-loops", help="Drop each token's attention to itself.")
    ] = False,
    directed: Annotated[
        bool, typer.Option("--directed", help="Add the metrics of the directed Laplacian.")
    ] = False,
    per_head: Annotated[
        bool, typer.Option(help="Per-head metrics, which are most of the work on a long text.")
    ] = True,
    output_dir: Annotated[Path, typer.Option(help="Where results go.")] = Path(
        GSPConfig.output_dir
    ),
    no_plots: Annotated[
        bool,
        typer.Option("--no-plots", help="Write no figures or report, and remove earlier ones."),
    ] = False,
    plots: Annotated[bool, typer.Option("--plots", help="Open the report in a browser.")] = False,
    plot: Annotated[
        list[str] | None,
        typer.Option(
            metavar="METRIC...",
            help="all, energy, hfer, entropy, fiedler, smoothness, or full metric names.",
        ),
    ] = None,
    latex: Annotated[
        bool, typer.Option("--latex", help="Also write PGFPlots data and PDF figures.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Show the libraries' warnings.")
    ] = False,
) -> GSPConfig:
    _check_output_dir(output_dir.expanduser())
    return options.model_config(
        *(model, device, dtype, offline, trust_remote_code),
        device_map=device_map,
        head_aggregation=head_aggregation,
        symmetrization=symmetrization,
        normalization=normalization,
        hfer_cutoff_ratio=hfer_cutoff,
        remove_self_loops=remove_self_loops,
        directed=directed,
        per_head=per_head,
        head_graphs=plots or not no_plots,
        output_dir=str(output_dir),
        save_plots=not no_plots,
        display_plots=plots,
        plot_metrics=_plotted_metrics(plot, directed),
        latex_export=latex,
        verbose=verbose,
    )


def with_shared_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's first parameter, a config, into the model, graph and output flags."""
    shared = inspect.signature(_shared_config).parameters
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        config = _shared_config(**{name: values.pop(name) for name in shared})
        command(config, **values)

    merged = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]
    expanded.__signature__ = inspect.Signature(merged)  # type: ignore[attr-defined]
    expanded.__annotations__ = {each.name: each.annotation for each in merged}
    return expanded


def _plotted_metrics(values: list[str] | None, directed: bool) -> list[str] | None:
    names = [name.lower().replace("-", "_") for name in lists.items(values)] or None
    choose_layer_metrics(names)
    if "max_imaginary" in (names or ()) and not directed:
        raise InputError("--plot max_imaginary needs --directed")
    return names


def _check_output_dir(folder: Path) -> None:
    """Refuse a folder that cannot be written, before a model is loaded for nothing."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"--output_dir: {existing} is a file, not a folder")
    if not os.access(existing, os.W_OK):
        raise InputError(f"--output_dir: {existing} is not writable")
