"""What is known of a feature apart from its label: where it fires and what it promotes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from graph_skel.columns import Evidence, Example, token_text
from graph_skel.formats.numbering import Feature, feature_of
from graph_skel.graph import AttributionGraph

MAX_EXAMPLES = 8
MAX_PROMOTED = 8


@runtime_checkable
class FeatureStore(Protocol):
    """A source of evidence."""

    def __call__(
        self, graph: AttributionGraph, features: Collection[Feature], /
    ) -> Mapping[Feature, Evidence]:
        """Evidence for those of the graph's ``features`` that the store has."""


def gather_evidence(
    graph: AttributionGraph, nodes: Iterable[int], store: FeatureStore | None = None
) -> dict[int, Evidence]:
    """Evidence for those of ``nodes`` that have any: in the graph itself, or else in ``store``."""
    nodes = list(nodes)
    found = {node: graph.evidence[node] for node in nodes if graph.evidence[node]}
    for node in graph.placeholders.intersection(found):
        found[node] = replace(found[node], explanation=graph.labels[node])
    wanted = {n: feature for n in nodes if n not in found and (feature := feature_of(graph, n))}
    if store and wanted:
        # Labelling and the page ask for the same features, which are fetched once.
        _, stored = graph.derived(_fetched).setdefault(id(store), (store, {}))
        if missing := sorted(set(wanted.values()) - stored.keys()):
            stored |= {**dict.fromkeys(missing, Evidence()), **store(graph, missing)}
        found |= {node: stored[feature] for node, feature in wanted.items() if stored[feature]}
    return found


def _fetched(_: AttributionGraph) -> dict[int, tuple[FeatureStore, dict[Feature, Evidence]]]:
    """By the ``id`` of each store that was asked: that store, and what it gave."""
    return {}


def summarise(
    texts: Iterable[tuple[Sequence[str], Sequence[float]]],
    promotes: Sequence[str],
    explanation: str = "",
    suppresses: Sequence[str] = (),
) -> Evidence:
    """Evidence from whole texts, each given as its tokens and the activation on each.

    >>> summarise([(["▁in", "▁Dallas", ","], [0, 7.5, 1])], ["▁Texas"]).examples
    (Example(before=' in', token=' Dallas', after=','),)
    """
    firing = [
        text for text in texts if len(text[0]) == len(text[1]) and max(text[1], default=0) > 0
    ]
    firing.sort(key=lambda text: -max(text[1]))
    examples = dict.fromkeys(
        Example.at(tokens, values.index(max(values))) for tokens, values in firing
    )
    return Evidence(
        tuple(examples)[:MAX_EXAMPLES],
        tuple(map(token_text, promotes[:MAX_PROMOTED])),
        explanation.strip(),
        tuple(map(token_text, suppresses[:MAX_PROMOTED])),
    )


def describe(evidence: Evidence) -> dict[str, Any]:
    """``evidence`` as a language model is shown it."""
    parts = {
        "fires_on": [
            f"{before}[[{token}]]{after}"
            for before, token, after in evidence.examples[:MAX_EXAMPLES]
        ],
        "promotes": list(evidence.promotes[:MAX_PROMOTED]),
        "earlier_explanation": evidence.explanation,
    }
    return {key: part for key, part in parts.items() if part}
