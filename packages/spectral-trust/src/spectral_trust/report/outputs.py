"""Which files an analysis or a comparison is saved as."""

from collections.abc import Mapping, Sequence

import numpy as np

from spectral_trust.analysis.results import Result, comparison_labels, layer_numbers
from spectral_trust.config import GSPConfig
from spectral_trust.files import Contents
from spectral_trust.report.heatmaps import head_grid, plot_heads
from spectral_trust.report.latex import latex_table
from spectral_trust.report.page import Picture, render_report
from spectral_trust.report.style import image
from spectral_trust.report.trajectories import Series, plot_layers


def analysis_report(result: Result, config: GSPConfig) -> Contents:
    """The figures and ``report.html`` of one result, with bands if it holds runs."""
    runs = result.get("runs", ())
    series = [Series.of(result)]
    if len(runs) > 1:
        series = [Series.of_runs(runs)]
        if result["tokens"] != runs[0]["tokens"]:
            series.insert(0, Series.of(result, "As given"))
    pictures = [Picture("layers", plot_layers(series, config.plot_metrics))]
    if heads := result["head_diagnostics"]:
        subject = ("the first run" if len(series) == 1 else "as given") if len(runs) > 1 else ""
        figure = plot_heads(head_grid(heads), layer_numbers(result), subject)
        pictures.append(Picture("heads", figure, [""]))
    return _drawn({"": result}, pictures, config)


def comparison_report(first: Result, second: Result, config: GSPConfig) -> Contents:
    """The overlays and ``report.html`` of two results, called A and B."""
    results = {"A": first, "B": second}
    series = list(map(Series.of, (first, second), comparison_labels(first, second)))
    pictures = [Picture("comparison_layers", plot_layers(series, config.plot_metrics))]
    if first["head_diagnostics"] and second["head_diagnostics"]:
        grids = {key: head_grid(result["head_diagnostics"]) for key, result in results.items()}
        both = np.concatenate([np.concatenate(grid) for grid in grids.values()])
        alike = grids["A"].shape == grids["B"].shape and series[0].layers == series[1].layers
        if alike:
            change = grids["B"] - grids["A"]
            figure = plot_heads(change, layer_numbers(first), "B \N{MINUS SIGN} A", signed=True)
            pictures.append(Picture("comparison_heads", figure, ["A", "B"]))
        for key, grid in grids.items():
            figure = plot_heads(grid, layer_numbers(results[key]), key, scale_of=both)
            shown = [key, *(other for other in results if alike and other != key)]
            pictures.append(Picture(f"comparison_heads_{key.lower()}", figure, shown))
    return _drawn(results, pictures, config)


def analysis_latex(result: Result) -> Contents:
    """``metrics_latex.dat``; several runs add columns for their mean and spread."""
    series = {"": Series.of(result)}
    if len(result.get("runs", ())) > 1:
        series["Runs"] = Series.of_runs(result["runs"])
    return {"metrics_latex.dat": latex_table(series)}


def comparison_latex(first: Result, second: Result) -> Contents:
    """``comparison_latex.dat``, whose columns end in 1 and 2."""
    return {"comparison_latex.dat": latex_table({"1": Series.of(first), "2": Series.of(second)})}


def _drawn(
    results: Mapping[str, Result], pictures: Sequence[Picture], config: GSPConfig
) -> Contents:
    contents: Contents = {"report.html": render_report(results, pictures)}
    for picture in pictures:
        contents[f"{picture.name}.svg"] = picture.svg
        for kind in ("png", "pdf") if config.latex_export else ("png",):
            contents[f"{picture.name}.{kind}"] = image(picture.figure, kind)
    return contents
