"""Layer metrics as tables on the terminal, one for each family."""

from collections.abc import Mapping, Sequence

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from spectral_trust.analysis.results import Result, comparison_labels, layer_numbers, trajectories
from spectral_trust.metrics.definitions import METRIC_FAMILIES

_TITLES = {
    "attention": "Layer metrics, attention family (attention weights alone)",
    "hybrid": "Layer metrics, hybrid family (the residual stream on the attention graph)",
}


def print_analysis(result: Result) -> None:
    """Print one result; of several runs, their mean and spread."""
    if len(runs := result.get("runs", ())) > 1:
        typer.echo(f"Mean ± standard deviation of {len(runs)} sampled runs\n")
        columns = {
            name: [f"{_number(m)} ± {s:.2g}" for m, s in zip(x["mean"], x["std"], strict=True)]
            for name, x in result["run_summary"].items()
        }
    else:
        columns = {name: list(map(_number, x)) for name, x in trajectories(result).items()}
        layers = result["layer_diagnostics"]
        columns["connectivity"] = ["yes" if layer.connectivity else "no" for layer in layers]
    _print_families({"layer": list(map(str, layer_numbers(result)))}, columns)
    if velocities := result["velocity_metrics"].get("by_metric"):
        _print_table(
            "Spectral velocity" + " (of one text, not of the mean)" * (len(runs) > 1),
            {
                "metric": list(velocities),
                "family": [x["family"] for x in velocities.values()],
                "largest change": [_number(x["max_value"]) for x in velocities.values()],
                "into layer": [str(x["max_layer"]) for x in velocities.values()],
            },
        )


def print_comparison(first: Result, second: Result) -> None:
    """Print two results, with B under A in each layer."""
    typer.echo("\n".join(comparison_labels(first, second)) + "\n")
    tables = {"A": trajectories(first), "B": trajectories(second)}
    rows = sorted(
        (layer, key, position)
        for key, result in zip(tables, (first, second), strict=True)
        for position, layer in enumerate(layer_numbers(result))
    )
    _print_families(
        {"layer": [f"{layer} {key}" for layer, key, _ in rows]},
        {name: [_number(tables[key][name][at]) for _, key, at in rows] for name in tables["A"]},
    )


def _number(value: float) -> str:
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e3 else f"{value:.3e}"


def _print_families(index: dict[str, list[str]], columns: Mapping[str, list[str]]) -> None:
    for family, title in _TITLES.items():
        members = {
            name: cells for name, cells in columns.items() if METRIC_FAMILIES[name] == family
        }
        _print_table(title, index | members)


def _print_table(title: str, columns: Mapping[str, Sequence[str]]) -> None:
    headers = (Column(name, justify="right") for name in columns)
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
    for row in zip(*columns.values(), strict=True):
        table.add_row(*row)
    # Wider than any table, since rich would otherwise cut digits to fit the terminal.
    console = Console(width=400, markup=False, highlight=False)
    console.print(title, style="bold")
    console.print(table, "")
