"""An evaluation of detectors of words as one HTML page."""

from pathlib import Path

from spectral_trust.checking.word_evaluation import WordEvaluation
from spectral_trust.files import write_output
from spectral_trust.report.page import TEMPLATES


def write_word_evaluation(evaluation: WordEvaluation, path: Path) -> Path:
    """Write ``evaluation`` with a line on what each figure means to ``path``, and return that."""
    page = TEMPLATES.get_template("word_evaluation.html").render(evaluation=evaluation)
    return write_output(path, page, path.name)
