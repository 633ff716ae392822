"""An evaluation as one HTML page that needs nothing else."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.stats import binomtest

from spectral_trust.detector.outcome import DEFAULT, Evaluation
from spectral_trust.files import write_file
from spectral_trust.report.page import TEMPLATES
from spectral_trust.report.style import COLOURS, MUTED, PAGE_WIDTH, data_url, paper, svg
from spectral_trust.statistics.measures import reliability, roc

_HEADS_LISTED = 8


def write_evaluation_report(evaluation: Evaluation, path: str | Path) -> Path:
    """Write the table, the ROC and reliability curves, and the map of heads."""
    with paper():
        curves, heads = _curves(evaluation), _head_map(evaluation)
    by_head = evaluation.head_auroc
    order = np.argsort(-by_head, axis=None, kind="stable")[:_HEADS_LISTED]
    strongest = [
        (evaluation.layers[row], head, by_head[row, head])
        for row, head in zip(*np.unravel_index(order, by_head.shape), strict=True)
        if by_head[row, head] > 0.5
    ]
    page = TEMPLATES.get_template("evaluation.html").render(
        evaluation=evaluation,
        curves=data_url(svg(curves)),
        heads=data_url(svg(heads)),
        strongest=strongest,
    )
    return write_file(Path(path), page)


def _curves(evaluation: Evaluation) -> Figure:
    figure = Figure((PAGE_WIDTH, 3.3), layout="constrained")
    ranking, calibration = figure.subplots(1, 2)
    shown = [DEFAULT, evaluation.best_published, "hidden_probe", "log_probability", "length"]
    for name in shown:
        result, leading = evaluation.results[name], name == DEFAULT
        ranking.plot(
            *roc(evaluation.labels, evaluation.probabilities[name]),
            label=f"{result.title}  {result.auroc:.3f}",
            linewidth=1.6 if leading else 0.9,
            zorder=3 if leading else 2,
        )
    ranking.set(
        title="ROC, with each method's AUROC",
        xlabel="False positive rate: faithful rows flagged",
        ylabel="True positive rate: hallucinations caught",
    )
    ranking.legend(loc="lower right")

    said, seen, rows = reliability(evaluation.labels, evaluation.probabilities[DEFAULT])
    calibration.plot(said, seen, color=COLOURS[0], marker="o", markersize=3.5, clip_on=False)
    for x, share, count in zip(said, seen, rows, strict=True):
        low, high = binomtest(round(share * count), count).proportion_ci(method="wilson")
        calibration.vlines(x, low, high, COLOURS[0], linewidth=2, alpha=0.25)
        middle = (min(int(10 * x), 9) + 0.5) / 10
        calibration.text(middle, 0.015, f"n={count}", color=MUTED, ha="center", size=5)
    calibration.set(
        title="Reliability of the default detector, with 95% Wilson intervals",
        xlabel="Probability given",
        ylabel="Share hallucinated",
    )
    for axes in (ranking, calibration):
        axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.5, linestyle="--", zorder=1)
        axes.set(xlim=(0, 1), ylim=(0, 1.005))
    return figure


def _head_map(evaluation: Evaluation) -> Figure:
    values, layers = evaluation.head_auroc.T, evaluation.layers
    height = np.clip(0.85 * PAGE_WIDTH * values.shape[0] / values.shape[1], 1, 4) + 0.4
    figure = Figure((PAGE_WIDTH, height), layout="constrained")
    axes = figure.subplots()
    top = max(0.6, values.max())
    cells = axes.imshow(values, "Blues", aspect="auto", vmin=0.5, vmax=top, interpolation="none")
    ticks = range(0, len(layers), -(-len(layers) // 32))
    axes.set_xticks(ticks, [str(layers[tick]) for tick in ticks])
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Layer", ylabel="Head")
    figure.colorbar(cells, label="AUROC", pad=0.015, extend="min").outline.set_visible(False)
    return figure
