"""Which files an analysis or a comparison is saved as."""

from pathlib import Path
from typing import Any

from spectral_trust.analysis.comparing import Comparison
from spectral_trust.analysis.results import Analysis, Curve
from spectral_trust.files import Contents, json_text, write_together
from spectral_trust.report.file_names import ANALYSIS_FILES, COMPARISON_FILES, PAGE
from spectral_trust.report.latex import latex_table
from spectral_trust.settings import OutputSettings


def save(
    shown: Analysis | Comparison, settings: OutputSettings, document: dict[str, Any] | None = None
) -> list[Path]:
    """Write the JSON ``document``, if given, and what ``settings`` ask for; return the paths.

    New JSON outdates every earlier file of its kind, and a new page every earlier figure. Those
    that are not written again are removed.
    """
    names = ANALYSIS_FILES if isinstance(shown, Analysis) else COMPARISON_FILES
    files: Contents = {} if document is None else {names.data: json_text(document)}
    if settings.page:
        files |= _page_and_figures(shown, settings)
    if settings.table:
        files[names.table] = latex_table(_table_curves(shown))
    outdated = names.all if document is not None else names.images if settings.page else []
    return write_together(settings.folder, files, stale=outdated)


def _page_and_figures(shown: Analysis | Comparison, settings: OutputSettings) -> Contents:
    # These bring matplotlib, which a run without figures should not wait for.
    from spectral_trust.report.page import render_report
    from spectral_trust.report.sections import analysis_sections, comparison_sections
    from spectral_trust.report.style import image

    if isinstance(shown, Analysis):
        sections = list(analysis_sections(shown, settings.metrics))
    else:
        sections = list(comparison_sections(shown, settings.metrics))
    files: Contents = {PAGE: render_report(shown, sections)}
    for section in sections:
        files[f"{section.name}.svg"] = section.drawing.svg
        for kind in ("png", "pdf") if settings.pdf else ("png",):
            files[f"{section.name}.{kind}"] = image(section.drawing.figure, kind)
    return files


def _table_curves(shown: Analysis | Comparison) -> dict[str, Curve]:
    """The curves of the LaTeX table, by the suffix of their columns."""
    if isinstance(shown, Comparison):
        return {"1": Curve.of(shown.a), "2": Curve.of(shown.b)}
    runs = {"Runs": Curve.of_runs(shown.runs)} if len(shown.runs) > 1 else {}
    return {"": Curve.of(shown), **runs}
