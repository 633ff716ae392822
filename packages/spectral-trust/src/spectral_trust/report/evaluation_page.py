"""An evaluation as one HTML page that needs nothing else."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.stats import binomtest

from spectral_trust.detectors.outcome import Evaluation
from spectral_trust.errors import InputError
from spectral_trust.files import write_output
from spectral_trust.report.page import TEMPLATES
from spectral_trust.report.style import COLOURS, INK, MUTED, PAGE_WIDTH, data_url, paper, svg
from spectral_trust.statistics.measures import reliability, roc

_HEADS_LISTED, _BEST_DRAWN = 8, 3
_SQUARE = PAGE_WIDTH / 2, 3.3


def write_evaluation_report(evaluation: Evaluation, path: str | Path) -> Path:
    """Write the findings, the methods from best to worst, thresholds, curves and a map of heads.

    Args:
        evaluation: What ``evaluate`` returned.
        path: The HTML file. One that is not an earlier report, unchanged, is kept beside it.

    Returns:
        ``path``.
    """
    if not isinstance(evaluation, Evaluation):
        raise InputError(f"expected what evaluate returns, not {type(evaluation).__name__}")
    strongest = _strongest_heads(evaluation)
    with paper():
        drawn = {"ranking": _roc_curves, "reliability": _reliability_curve}
        drawn |= {"heads": _head_map} if strongest else {}
        figures = {name: data_url(svg(draw(evaluation))) for name, draw in drawn.items()}
    page = TEMPLATES.get_template("evaluation.html").render(
        evaluation=evaluation, strongest=strongest, **figures
    )
    # The file's name is its kind, as it is when `features` clears the pages of an updated folder.
    return write_output(Path(path), page, Path(path).name)


def _strongest_heads(evaluation: Evaluation) -> list[tuple[int, int, float]]:
    """The layer, number and AUROC of the best heads, if the score has a part for each."""
    if (by_head := evaluation.head_auroc) is None:
        return []
    order = np.argsort(-by_head, axis=None, kind="stable")[:_HEADS_LISTED]
    return [
        (evaluation.layers[row], head, by_head[row, head])
        for row, head in zip(*np.unravel_index(order, by_head.shape), strict=True)
        if by_head[row, head] > 0.5
    ]


def _roc_curves(evaluation: Evaluation) -> Figure:
    """The best methods, and those that the default detector has to be compared with."""
    figure, axes = _unit_square()
    ranked = evaluation.ranked
    baselines = [result.name for result in ranked if result.family == "baseline"]
    best = [result.name for result in ranked[:_BEST_DRAWN]]
    shown = {evaluation.default.name, evaluation.best_published, *best, *baselines[:1]}
    others = iter(COLOURS[1:])
    for result in (result for result in ranked if result.name in shown):
        leading = result.name == evaluation.default.name
        axes.plot(
            *roc(evaluation.labels, evaluation.probabilities[result.name]),
            label=f"{result.title}  {result.auroc:.3f}",
            color=COLOURS[0] if leading else next(others),
            linewidth=1.6 if leading else 0.9,
            zorder=3 if leading else 2,
        )
    point = evaluation.chosen_threshold
    label = "Threshold of the default detector"
    axes.plot(
        point.false_alarms, point.caught, "o", color=INK, ms=4, zorder=4, clip_on=False, label=label
    )
    axes.set(
        xlabel="False alarms: share of faithful rows flagged",
        ylabel="Share of hallucinations caught",
    )
    axes.legend(loc="lower right")
    return figure


def _reliability_curve(evaluation: Evaluation) -> Figure:
    figure, axes = _unit_square()
    said, seen, rows = reliability(
        evaluation.labels, evaluation.probabilities[evaluation.default.name]
    )
    axes.plot(said, seen, color=COLOURS[0], marker="o", markersize=3.5, clip_on=False)
    for x, share, count in zip(said, seen, rows, strict=True):
        low, high = binomtest(round(share * count), count).proportion_ci(method="wilson")
        axes.vlines(x, low, high, COLOURS[0], linewidth=2, alpha=0.25)
        middle = (min(int(10 * x), 9) + 0.5) / 10
        axes.text(middle, 0.015, f"n={count}", color=MUTED, ha="center", size=5)
    axes.set(xlabel="Probability that the default detector gave", ylabel="Share hallucinated")
    return figure


def _unit_square() -> tuple[Figure, Axes]:
    figure = Figure(_SQUARE, layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.5, linestyle="--", zorder=1)
    axes.set(xlim=(0, 1), ylim=(0, 1.005))
    return figure, axes


def _head_map(evaluation: Evaluation) -> Figure:
    assert evaluation.head_auroc is not None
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
