"""Time and error of `eigvalsh` against size and dtype."""

from pathlib import Path

from matplotlib.figure import Figure

from tools.benchmark.measuring import Row


def plot_eigvalsh(rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    time, error = figure.subplots(1, 2)
    for dtype, colour in (("float32", "#0072B2"), ("float64", "#D55E00")):
        batches = [r for r in rows if r.work == f"eigvalsh, {dtype}" and r.facts["count"] >= 64]
        batches.sort(key=lambda row: row.facts["rows"])
        sizes, counts = ([row.facts[key] for row in batches] for key in ("rows", "count"))
        for name, line, seconds, errors in (
            ("spectral-core", "o-", [r.ours for r in batches], "error"),
            ("fastest rival", "x--", [r.theirs for r in batches], "torch_error"),
        ):
            each = [1e6 * total / count for total, count in zip(seconds, counts, strict=True)]
            time.loglog(sizes, each, line, color=colour, label=f"{name}, {dtype}")
            if (worst := [row.facts[errors] for row in batches]) and min(worst) > 0:
                who = name.replace("fastest rival", "torch")
                error.loglog(sizes, worst, line, color=colour, label=f"{who}, {dtype}")
    error.axhline(1e-5, color="grey", linewidth=0.8)
    time.set(xlabel="rows", ylabel="microseconds a matrix")
    error.set(xlabel="rows", ylabel="worst error / largest eigenvalue")
    for axes in (time, error):
        axes.legend(frameon=False, fontsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
