"""Evaluations, thresholds and rankings of heads, as text for the terminal."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spectral_trust.detector.head_ranking import HeadRanking
    from spectral_trust.detector.outcome import Evaluation
    from spectral_trust.statistics.thresholds import Calibration


def threshold_line(
    calibration: "Calibration", caught: float, false_alarms: float, faithful_rows: int
) -> str:
    """What a threshold flags, and whether ``faithful_rows`` were enough to choose it."""
    from spectral_trust.statistics.thresholds import faithful_rows_needed

    line = (
        f"Threshold: {calibration.threshold:.3f}, which flags {caught:.0%} of the hallucinated "
        f"rows and {false_alarms:.1%} of the faithful ones"
    )
    rate = calibration.max_false_alarms
    if rate is None or faithful_rows >= (needed := faithful_rows_needed(rate)):
        return line
    return (
        f"{line}\nPromising {100 * rate:g}% false alarms takes {needed} faithful rows; with "
        f"{faithful_rows}, expect up to {1 / (faithful_rows + 1):.1%} on new rows."
    )


def evaluation_table(evaluation: "Evaluation") -> str:
    """The methods from best to worst, the findings and the warnings."""
    from spectral_trust.statistics.thresholds import Calibration

    control = "Control: the labels are shuffled, so every AUROC should be near 0.5."
    width = 2 + max(len(result.title) + 1 for result in evaluation.results.values())
    lines = [
        *[control] * evaluation.shuffled,
        f"{evaluation.model.name}: {evaluation.rows} rows, {evaluation.hallucinated} hallucinated, "
        f"in {evaluation.groups} groups",
        evaluation.protocol,
        "",
        f"{'Method':{width}}{'Family':11}AUROC  95% interval    AP     Recall  ECE",
    ]
    for result in evaluation.ranked:
        low, high = result.auroc_interval
        lines.append(
            f"{result.title + '*' * result.published:{width}}{result.family:11}{result.auroc:.3f}  "
            f"{low:.3f} to {high:.3f}  {result.average_precision:.3f}  "
            f"{result.recall_at_5_percent_fpr:.3f}   {result.calibration_error:.3f}"
        )
    point, faithful = evaluation.chosen_threshold, evaluation.rows - evaluation.hallucinated
    chosen = Calibration(threshold=point.threshold, max_false_alarms=point.max_false_alarms)
    lines += [
        "* published. AP: average precision. Recall: at 5% false alarms. ECE: calibration error.",
        "",
        *evaluation.findings(),
        threshold_line(chosen, point.caught, point.false_alarms, faithful),
    ]
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in evaluation.warnings)])


def head_table(ranking: "HeadRanking", top: int) -> str:
    """The best ``top`` heads, and how many of all are beyond chance."""
    lines = ["Layer  Head  AUROC   Uncontrolled  Strongest feature when hallucinated"]
    for head in ranking.heads[:top]:
        direction = "higher" if head.higher_when_hallucinated else "lower"
        lines.append(
            f"{head.layer:5}  {head.head:4}  {head.auroc:.3f}{'*' if head.beyond_chance else ' '}  "
            f"{head.uncontrolled_auroc:<12.3f}  {direction} {head.family}: {head.metric}"
        )
    beyond = sum(head.beyond_chance for head in ranking.heads)
    return "\n".join(
        [
            *lines,
            "",
            f"AUROC is on {ranking.rows} held-out rows, with length controlled.",
            f"* {beyond} of {len(ranking.heads)} heads are beyond chance: with shuffled labels, "
            f"the best head reaches {ranking.chance:.3f}.",
        ]
    )
