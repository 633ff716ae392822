"""Verdicts, evaluations, thresholds and rankings of heads, as text for the terminal."""

import math
import unicodedata
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from spectral_trust.detectors.gate import ScoreSummary
    from spectral_trust.detectors.outcome import Evaluation
    from spectral_trust.heads.verdict import Pieces, Sentence, Verdict
    from spectral_trust.probes.head_ranking import HeadRanking

_QUOTED = 70  # characters of a part that was not checked


def verdict_text(verdict: "Verdict", has_passages: bool) -> str:
    """The response with its marks, the verdict, and then each sentence with its evidence."""
    if not verdict.sentences:
        return closing_text(verdict)
    lines = [_with_marks(verdict.pieces()), "", _flag_line(verdict)]
    for sentence in verdict.sentences:
        pieces = verdict.pieces(sentence.start, sentence.end)
        lines.append(sentence_text(sentence, pieces, has_passages))
    return "\n".join([*lines, *_notes(verdict)])


def closing_text(verdict: "Verdict") -> str:
    """The verdict without its sentences."""
    return "\n".join([_flag_line(verdict), *_notes(verdict)])


def sentence_text(sentence: "Sentence", pieces: "Pieces", has_passages: bool) -> str:
    """A sentence's status and probability; if it has marks, also what the context says."""
    is_marked = any(mark for _, mark in pieces)
    status = (sentence.status or ("marked" if is_marked else "unmarked")).replace("_", " ")
    line = f"  {status:12} {sentence.probability:4.0%}  {' '.join(_with_marks(pieces).split())}"
    if not is_marked:
        return line
    if not (source := sentence.evidence):
        return f"{line}\n{'':21}nothing in the context bears on it"
    relation = "contradicted by" if sentence.status == "contradicted" else "nearest in"
    place = f"passage {source.passage + 1}" if has_passages else "the context"
    return f"{line}\n{'':21}{relation} {place}: {_one_line(source.text)}"


def _flag_line(verdict: "Verdict") -> str:
    what = "hold something unsupported" if verdict.sentences else "be hallucinated"
    threshold = "" if verdict.threshold is None else f" (threshold {100 * verdict.threshold:.4g}%)"
    flag = "Flagged" if verdict.flagged else "Not flagged"
    # Rounded away from the threshold, so that the two numbers never seem to disagree with the flag.
    shown = (math.ceil if verdict.flagged else math.floor)(1000 * verdict.probability) / 1000
    return f"{flag}: {shown:.1%} likely to {what}{threshold}."


def _notes(verdict: "Verdict") -> list[str]:
    """Its citations, and what was not checked."""
    findings = {True: "supports it", False: "does not support it", None: "was not read"}
    lines = [
        f"Citation {_one_line(citation.text)}: "
        + (
            "there is no such passage"
            if citation.passage is None
            else f"passage {citation.passage + 1} {findings[citation.supports]}"
        )
        for citation in verdict.citations or ()
    ]
    left_out = [p for p in verdict.unchecked if not (p.why == "citation" and verdict.citations)]
    for part in left_out:
        text = _one_line(part.text)
        lines.append(f"Not checked ({part.why}): {text[:_QUOTED]}{'...' * (len(text) > _QUOTED)}")
    return lines


def summary_text(summary: "ScoreSummary") -> str:
    """The numbers of rows flagged, passed and not scored, and how they agree with any labels."""
    line = (
        f"{summary.flagged} flagged, {summary.passed} passed, {summary.not_scored} not scored "
        f"(threshold {summary.threshold:.4g})"
    )
    if summary.false_alarms is None:
        return line
    auroc = (
        "no AUROC, since all are alike" if summary.auroc is None else f"AUROC {summary.auroc:.3f}"
    )
    return (
        f"{line}\nAgainst the labels: {auroc}; false alarms: {summary.false_alarms} of "
        f"{summary.faithful} faithful rows; misses: {summary.misses} of {summary.hallucinated} "
        "hallucinated rows"
    )


def _with_marks(pieces: "Pieces") -> str:
    return "".join(_marked(text) if mark else _plain(text) for text, mark in pieces)


def _one_line(text: str) -> str:
    return _plain(" ".join(text.split()))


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
