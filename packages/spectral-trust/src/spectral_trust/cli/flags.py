"""The flags of ``analyze`` and ``compare``, and how their values are read."""

import functools
import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from spectral_trust.cli import options
from spectral_trust.config import GSPConfig
from spectral_trust.errors import InputError
from spectral_trust.metrics.definitions import choose_layer_metrics

_MOST_INDICES = 1_000_000


def _shared_config(
    context: typer.Context,
    model: options.ModelName = GSPConfig.model_name,
    device: options.Device = GSPConfig.device,
    dtype: options.Dtype = GSPConfig.torch_dtype,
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
        bool, typer.Option("--no-plots", help="Write no figures or report.")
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
    _check_output_dir(output_dir)
    return options.model_config(
        *(model, device, dtype, offline, trust_remote_code),
        head_aggregation=head_aggregation,
        symmetrization=symmetrization,
        normalization=normalization,
        hfer_cutoff_ratio=hfer_cutoff,
        remove_self_loops=remove_self_loops,
        directed=directed,
        per_head=per_head,
        output_dir=str(output_dir),
        save_plots=not no_plots,
        display_plots=plots,
        plot_metrics=_plotted_metrics(plot, context.args, directed),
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


def _plotted_metrics(named: list[str] | None, loose: list[str], directed: bool) -> list[str] | None:
    """The metrics after ``--plot``: the parser takes the first, and leaves the others loose."""
    if loose and not named:
        raise InputError(f"unexpected argument {loose[0]!r}; put a text in quotes after its flag")
    names = [name for item in [*(named or []), *loose] for name in item.split(",")] or None
    choose_layer_metrics(names)
    if "max_imaginary" in (names or ()) and not directed:
        raise InputError("--plot max_imaginary needs --directed")
    return names


def parse_indices(text: str | None) -> list[int] | None:
    """Token positions and inclusive ranges.

    >>> parse_indices("0, 3-5")
    [0, 3, 4, 5]
    """
    if text is None:
        return None
    indices: list[int] = []
    for part in text.strip("[]").split(","):
        match = re.fullmatch(r"\s*(\d{1,9})(?:\s*-\s*(\d{1,9}))?\s*", part)
        if match is None:
            raise InputError(f'--subgraph_indices has {part!r}; expected a form like "0,2,5-9"')
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first or len(indices) + last - first > _MOST_INDICES:
            raise InputError(f"--subgraph_indices has the reversed or oversized range {part!r}")
        indices += range(first, last + 1)
    return indices


def parse_heads(text: str | None) -> list[tuple[int, int]]:
    """Pairs of layer and head.

    >>> parse_heads("0:3, 11:2")
    [(0, 3), (11, 2)]
    """
    heads = []
    for part in text.replace(",", " ").split() if text else ():
        match = re.fullmatch(r"L?(\d{1,9})[:.H](\d{1,9})", part, re.IGNORECASE)
        if match is None:
            raise InputError(f'--ablate_heads has {part!r}; expected layer:head, as in "0:3,11:2"')
        heads.append((int(match[1]), int(match[2])))
    return heads


def _check_output_dir(folder: Path) -> None:
    """Refuse a folder that cannot be written, before a model is loaded for nothing."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"--output_dir: {existing} is a file, not a folder")
    if not os.access(existing, os.W_OK):
        raise InputError(f"--output_dir: {existing} is not writable")
