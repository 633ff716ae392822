"""Verdicts and figures of a detector of words, as text for the terminal."""

import unicodedata
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from spectral_trust.checking.verdicts import Checked
    from spectral_trust.checking.word_evaluation import WordEvaluation


def verdict_text(response: str, added: dict[str, Any], has_passages: bool) -> str:
    """The response with its marks, the verdict, and what the context says where there is a mark."""
    from spectral_trust.checking.verdicts import Checked

    verdict = "Flagged" if added["flagged"] else "Not flagged"
    if "sentences" not in added:
        return f"{verdict}: {added['probability']:.0%} likely to be hallucinated."
    checked = Checked.from_dict(response, added)
    marked = "".join(_marked(text) if mark else _plain(text) for text, mark in checked.pieces())
    line = f"{verdict}: {checked.probability:.0%} likely to hold something unsupported."
    return "\n".join([marked, "", line, *_reasons(checked, has_passages)])


def _reasons(checked: "Checked", has_passages: bool) -> list[str]:
    lines = []
    for sentence in checked.sentences:
        if marks := [m for m in checked.unsupported if sentence.start <= m.start < sentence.end]:
            source = sentence.evidence
            place = f"passage {source.passage + 1}" if has_passages else "the context"
            quote = " ".join(source.text.split())
            lines.append("  " + ", ".join(f"{_marked(m.text)} {m.probability:.0%}" for m in marks))
            lines.append(f"    nearest in {place}: {_plain(quote)}")
    return lines


def _marked(text: str) -> str:
    return typer.style(f"[[{_plain(text)}]]", fg="red", bold=True)  # echo drops colour in a pipe


def _plain(text: str) -> str:
    """Users' text must not steer the terminal, so its control characters are spelled out."""
    return "".join(
        repr(c)[1:-1] if unicodedata.category(c) == "Cc" and c not in "\n\t" else c
        for c in text.replace("\r\n", "\n")
    )


def word_evaluation_text(evaluation: "WordEvaluation") -> str:
    """What was judged, and a line of figures for each method."""
    table = evaluation.table()
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    about = f"{evaluation.model}: {evaluation.rows} rows, {evaluation.hallucinated} hallucinated"
    return "\n".join([about, evaluation.protocol, "", *lines])
