"""An analysis or a comparison on the terminal: a table for each family, and what stands out."""

from collections.abc import Mapping, Sequence

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from spectral_trust.analysis.caveats import caveats
from spectral_trust.analysis.comparing import DIFFERENCE, Comparison
from spectral_trust.analysis.results import Analysis, Curve, shown_curves
from spectral_trust.analysis.standouts import standouts
from spectral_trust.metrics.definitions import Metric

_TITLES = {
    "attention": "Layer metrics, attention family (attention weights alone)",
    "hybrid": "Layer metrics, hybrid family (the hidden states on the attention graph)",
}


def print_analysis(analysis: Analysis) -> None:
    """Print the layer metrics; of several runs, their mean and standard deviation."""
    curve = shown_curves(analysis)[-1]
    columns = {metric: _cells(curve, metric) for metric in analysis.metrics}
    connected = {}
    if curve.spread:
        typer.echo(f"{curve.label}\n")
    else:
        layers = analysis.layer_diagnostics
        connected["connectivity"] = ["yes" if layer.connectivity else "no" for layer in layers]
    _print_families(list(map(str, curve.layers)), columns, connected)
    if analysis.velocity_metrics:
        _print_velocity(curve.velocity(), analysis.metrics)
    _print_standouts(analysis)


def print_comparison(comparison: Comparison) -> None:
    """Print A, B and their difference, in order of relative depth."""
    typer.echo("\n".join(comparison.labels) + "\n")
    rows = [
        (side.depths[position], f"{layer} {letter}", Curve.of(side), position)
        for letter, side in comparison.sides.items()
        for position, layer in enumerate(side.layers)
    ]
    for position, (in_a, in_b) in enumerate(comparison.pairs):
        depth = max(comparison.a.depths[in_a], comparison.b.depths[in_b])
        name = f"{comparison.pair_names[position]}: {DIFFERENCE}"
        rows.append((depth, name, comparison.difference, position))
    rows.sort(key=lambda row: row[0])
    columns = {
        metric: [_number(curve.values[metric.name][position]) for *_, curve, position in rows]
        for metric in comparison.metrics
    }
    _print_families([name for _, name, *_ in rows], columns, {})
    _print_standouts(comparison)


def _cells(curve: Curve, metric: Metric) -> list[str]:
    numbers = list(map(_number, curve.values[metric.name]))
    if curve.spread is None:
        return numbers
    return [f"{x} ± {s:.2g}" for x, s in zip(numbers, curve.spread[metric.name], strict=True)]


def _number(value: float) -> str:
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e3 else f"{value:.3e}"


def _print_velocity(steps: Curve, metrics: Sequence[Metric]) -> None:
    largest = {metric: abs(steps.values[metric.name]).argmax() for metric in metrics}
    _print_table(
        "Spectral velocity" + (f": {steps.label.lower()}" if steps.label else ""),
        {
            "metric": [metric.title for metric in metrics],
            "family": [metric.family for metric in metrics],
            "largest change": [_number(steps.values[m.name][at]) for m, at in largest.items()],
            "into layer": [str(steps.layers[at]) for at in largest.values()],
        },
    )


def _print_standouts(shown: Analysis | Comparison) -> None:
    typer.secho("What stands out", bold=True)
    for sentence in (*standouts(shown), *caveats(shown)):
        typer.echo(f"- {sentence}")


def _print_families(
    layers: list[str], columns: Mapping[Metric, list[str]], connected: dict[str, list[str]]
) -> None:
    for family, title in _TITLES.items():
        members = {m.title: cells for m, cells in columns.items() if m.family == family}
        extra = connected if family == "attention" else {}
        _print_table(title, {"layer": layers} | members | extra)


def _print_table(title: str, columns: Mapping[str, Sequence[str]]) -> None:
    headers = (Column(name, justify="right") for name in columns)
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
    for row in zip(*columns.values(), strict=True):
        table.add_row(*row)
    # Wider than any table, since rich would otherwise cut digits to fit the terminal.
    console = Console(width=400, markup=False, highlight=False)
    console.print(title, style="bold")
    console.print(table, "")
