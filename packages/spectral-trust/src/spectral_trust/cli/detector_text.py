"""Verdicts, evaluations, thresholds and rankings of heads, as text for the terminal."""

import unicodedata
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from spectral_trust.detectors.outcome import Evaluation
    from spectral_trust.heads.verdict import Verdict
    from spectral_trust.probes.head_ranking import HeadRanking


def verdict_text(verdict: "Verdict", has_passages: bool) -> str:
    """The response with its marks, the verdict, and what the context says where there is a mark."""
    flag = f"{'Flagged' if verdict.flagged else 'Not flagged'}: {verdict.probability:.0%} likely"
    if not verdict.sentences:
        return f"{flag} to be hallucinated."
    marked = "".join(_marked(text) if mark else _plain(text) for text, mark in verdict.pieces())
    lines = [marked, "", f"{flag} to hold something unsupported."]
    for sentence in verdict.sentences:
        marks = [m for m in verdict.unsupported if sentence.start <= m.start < sentence.end]
        if marks:
            lines.append("  " + ", ".join(f"{_marked(m.text)} {m.probability:.0%}" for m in marks))
        if marks and (source := sentence.evidence):
            place = f"passage {source.passage + 1}" if has_passages else "the context"
            lines.append(f"    nearest in {place}: {_plain(' '.join(source.text.split()))}")
    return "\n".join(lines)


def _marked(text: str) -> str:
    return typer.style(f"[[{_plain(text)}]]", fg="red", bold=True)  # echo drops colour in a pipe


def _plain(text: str) -> str:
    """Users' text must not steer the terminal, so its control characters are spelled out."""
    return "".join(
        repr(c)[1:-1] if unicodedata.category(c) == "Cc" and c not in "\n\t" else c
        for c in text.replace("\r\n", "\n")
    )


def threshold_line(threshold: float, caught: float, false_alarms: float, caveat: str | None) -> str:
    """What a threshold flags, and any ``caveat`` on the rows that it was chosen from."""
    line = (
        f"Threshold: {threshold:.3f}, which flags {caught:.0%} of the hallucinated "
        f"rows and {false_alarms:.1%} of the faithful ones"
    )
    return f"{line}\n{caveat}" if caveat else line


def evaluation_table(evaluation: "Evaluation") -> str:
    """The methods from best to worst, the findings and the warnings."""
    control = "Control: the labels are shuffled, so every AUROC should be near 0.5."
    width = 2 + max(len(result.title) + 1 for result in evaluation.results.values())
    marks_words = evaluation.default.span_f1 is not None
    lines = [
        *[control] * evaluation.shuffled,
        f"{evaluation.model.name}: {evaluation.rows} rows, {evaluation.hallucinated} hallucinated, "
        f"in {evaluation.groups} groups",
        evaluation.protocol,
        "",
        f"{'Method':{width}}{'Family':12}AUROC  95% interval    AP     Recall  ECE"
        + "    By task  F1     Span F1" * marks_words,
    ]
    for result in evaluation.ranked:
        low, high = result.auroc_interval
        lines.append(
            f"{result.title + '*' * result.published:{width}}{result.family:12}{result.auroc:.3f}  "
            f"{low:.3f} to {high:.3f}  {result.average_precision:.3f}  "
            f"{result.recall_at_5_percent_fpr:.3f}   {result.calibration_error:.3f}"
        )
        if marks_words:
            lines[-1] += f"  {result.task_auroc:.3f}    {result.f1:.3f}  {result.span_f1:.3f}"
    point = evaluation.chosen_threshold
    lines += [
        "* published. " * any(result.published for result in evaluation.ranked)
        + "AP: average precision. Recall: at 5% false alarms. ECE: calibration error.",
        "",
        *evaluation.findings(),
        threshold_line(point.threshold, point.caught, point.false_alarms, point.caveat),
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
