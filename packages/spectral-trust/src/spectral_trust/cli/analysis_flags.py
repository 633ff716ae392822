"""The graph and output flags that ``analyze`` and ``compare`` share."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from spectral_trust.cli import lists
from spectral_trust.cli.flags import Flags, LoadingFlags, ModelName
from spectral_trust.errors import InputError
from spectral_trust.metrics.definitions import choose_layer_metrics
from spectral_trust.published.config import GSPConfig


@dataclass(frozen=True)
class AnalysisFlags(Flags):
    """The model, how its attention becomes a graph, and what is written."""

    model: ModelName = GSPConfig.model_name
    head_aggregation: Annotated[
        str, typer.Option(help="How a layer's heads are merged: uniform or attention_weighted.")
    ] = GSPConfig.head_aggregation
    symmetrization: Annotated[str, typer.Option(help="symmetric, row_norm or col_norm.")] = (
        GSPConfig.symmetrization
    )
    normalization: Annotated[str, typer.Option(help="The Laplacian: sym, rw or none.")] = (
        GSPConfig.normalization
    )
    hfer_cutoff: Annotated[
        float, typer.Option(help="The share of frequencies that counts as high.")
    ] = GSPConfig.hfer_cutoff_ratio
    remove_self_loops: Annotated[
        bool, typer.Option("--remove-self-loops", help="Drop each token's attention to itself.")
    ] = False
    directed: Annotated[
        bool, typer.Option("--directed", help="Add the metrics of the directed Laplacian.")
    ] = False
    per_head: Annotated[
        bool, typer.Option(help="Per-head metrics, which are most of the work on a long text.")
    ] = True
    output_dir: Annotated[Path, typer.Option(help="Where results go.")] = Path(GSPConfig.output_dir)
    no_plots: Annotated[
        bool,
        typer.Option("--no-plots", help="Write no figures or report, and remove earlier ones."),
    ] = False
    plots: Annotated[bool, typer.Option("--plots", help="Open the report in a browser.")] = False
    plot: Annotated[
        list[str] | None,
        typer.Option(
            metavar="METRIC...",
            help="all, energy, hfer, entropy, fiedler, smoothness, or full metric names.",
        ),
    ] = None
    latex: Annotated[
        bool, typer.Option("--latex", help="Also write PGFPlots data and PDF figures.")
    ] = False
    verbose: Annotated[bool, typer.Option("--verbose", help="Show the libraries' warnings.")] = (
        False
    )

    def config(self, loading: LoadingFlags) -> GSPConfig:
        """These flags and those for ``loading``, as the framework takes them."""
        _check_output_dir(self.output_dir.expanduser())
        model = loading.settings(self.model, verbose=self.verbose)
        return GSPConfig(
            model_name=model.name,
            device=model.device,
            torch_dtype=model.dtype,
            device_map=model.device_map,
            local_files_only=model.offline,
            trust_remote_code=model.trust_remote_code,
            head_aggregation=self.head_aggregation,  # type: ignore[arg-type]
            symmetrization=self.symmetrization,  # type: ignore[arg-type]
            normalization=self.normalization,  # type: ignore[arg-type]
            hfer_cutoff_ratio=self.hfer_cutoff,
            remove_self_loops=self.remove_self_loops,
            directed=self.directed,
            per_head=self.per_head,
            head_graphs=self.plots or not self.no_plots,
            output_dir=str(self.output_dir),
            save_plots=not self.no_plots,
            display_plots=self.plots,
            plot_metrics=_plotted_metrics(self.plot, self.directed),
            latex_export=self.latex,
            verbose=self.verbose,
        )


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
