"""``report.html``: what stands out, the tokens, the figures and each head's graph, in one file."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import jinja2

from spectral_trust.analysis.caveats import caveats
from spectral_trust.analysis.comparing import Comparison
from spectral_trust.analysis.results import Analysis, versions
from spectral_trust.analysis.standouts import standouts
from spectral_trust.metrics.definitions import HEAD_METRICS
from spectral_trust.report.curves import FAMILY_MEANINGS
from spectral_trust.report.head_data import head_data
from spectral_trust.report.lettering import Piece, whole_pieces
from spectral_trust.report.sections import Section
from spectral_trust.report.style import data_url

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("spectral_trust.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_SHOWN_SETTINGS = ("normalization", "symmetrization", "head_aggregation", "torch_dtype")
# A long stretch of tokens outside the graph is folded away, but for this many at each end.
_CONTEXT = 10


def render_report(shown: Analysis | Comparison, sections: Sequence[Section]) -> str:
    """The page of an analysis or a comparison, with its figures."""
    sides = {"": shown} if isinstance(shown, Analysis) else shown.sides
    found = standouts(shown)
    return TEMPLATES.get_template("report.html").render(
        standouts=found,
        caveats=caveats(shown),
        sides=[_described(letter, analysis) for letter, analysis in sides.items()],
        sections=sections,
        family_meanings=FAMILY_MEANINGS,
        data_url=data_url,
        data={
            "metrics": [metric.title for metric in HEAD_METRICS],
            "sides": {letter: head_data(analysis) for letter, analysis in sides.items()},
        },
        versions=next(iter(sides.values())).versions or versions(),
    )


def _described(letter: str, analysis: Analysis) -> dict[str, Any]:
    config = analysis.config
    settings = [f"{name} {config[name]}" for name in _SHOWN_SETTINGS]
    settings += [name for name in ("remove_self_loops", "directed") if config[name]]
    if analysis.ablated_heads:
        settings.append("ablated " + ", ".join(f"{a}:{b}" for a, b in analysis.ablated_heads))
    return {
        "letter": letter,
        "analysis": analysis,
        "settings": settings,
        "stretches": list(_stretches(analysis)),
        "responses": [run.response for run in analysis.runs if run.response is not None],
    }


def _stretches(analysis: Analysis) -> Iterator[tuple[str, list[Piece]]]:
    """The text in stretches of one kind: in the graph ("node"), "outside" it, or "folded" away."""
    nodes = set(analysis.nodes)

    def in_graph(piece: Piece) -> bool:
        return not nodes.isdisjoint(range(piece.start, piece.stop))

    for is_node, group in groupby(whole_pieces(analysis.token_texts), in_graph):
        pieces = list(group)
        if is_node or len(pieces) <= 3 * _CONTEXT:
            yield "node" if is_node else "outside", pieces
        else:
            yield "outside", pieces[:_CONTEXT]
            yield "folded", pieces[_CONTEXT:-_CONTEXT]
            yield "outside", pieces[-_CONTEXT:]
