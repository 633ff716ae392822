"""What is known of a feature apart from its label: where it fires and what it promotes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from graph_skel.formats.numbering import Feature, feature_of
from graph_skel.formats.traced import read_measured
from graph_skel.graph import AttributionGraph

MAX_EXAMPLES = 8
MAX_LOGITS = 8
TOKENS_BEFORE, TOKENS_AFTER = 12, 4

# How SentencePiece and byte-level tokenizers, and circuit-tracer, spell white space.
_WHITE_SPACE = str.maketrans("▁ĠĊ⏎", "  \n\n")


class Example(NamedTuple):
    """The token on which a feature peaks, and the text around it."""

    before: str
    token: str
    after: str


@dataclass(frozen=True)
class Evidence:
    """Strongest first throughout. False if there is nothing in it."""

    examples: tuple[Example, ...] = ()
    promotes: tuple[str, ...] = ()
    explanation: str = ""

    def __bool__(self) -> bool:
        return bool(self.examples or self.promotes or self.explanation)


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
    found = _traced_evidence(graph, nodes)
    wanted = {n: feature for n in nodes if n not in found and (feature := feature_of(graph, n))}
    if store and wanted:
        stored = store(graph, sorted(set(wanted.values())))
        found |= {node: stored[feature] for node, feature in wanted.items() if stored.get(feature)}
    return found


def summarise(
    texts: Iterable[tuple[Sequence[str], Sequence[float]]],
    promotes: Sequence[str],
    explanation: str = "",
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
        _around(tokens, values.index(max(values))) for tokens, values in firing
    )
    return Evidence(
        tuple(examples)[:MAX_EXAMPLES],
        tuple(token.translate(_WHITE_SPACE) for token in promotes[:MAX_LOGITS]),
        explanation.strip(),
    )


def _traced_evidence(graph: AttributionGraph, nodes: Sequence[int]) -> dict[int, Evidence]:
    """What the built-in tracer wrote into its nodes. It has seen only this prompt."""
    measured, found = graph.derived(read_measured), {}
    for node in nodes if measured else ():
        promotes, fires_on = measured[node].promotes, measured[node].fires_on
        examples = [
            _around(graph.tokens, int(graph.positions[node]))
            if token and token == graph.token(node)
            else Example("", token, "")
            for token, _ in fires_on[:MAX_EXAMPLES]
        ]
        role = graph.labels[node] if node in graph.stand_ins else ""
        if examples or promotes:
            found[node] = Evidence(
                tuple(dict.fromkeys(examples)), tuple(promotes[:MAX_LOGITS]), role
            )
    return found


def describe(evidence: Evidence) -> dict[str, Any]:
    """``evidence`` as a language model is shown it."""
    parts = {
        "fires_on": [f"{before}[[{token}]]{after}" for before, token, after in evidence.examples],
        "promotes": list(evidence.promotes),
        "earlier_explanation": evidence.explanation,
    }
    return {key: part for key, part in parts.items() if part}


def _around(tokens: Sequence[str], peak: int) -> Example:
    before = tokens[max(peak - TOKENS_BEFORE, 0) : peak]
    after = tokens[peak + 1 : peak + 1 + TOKENS_AFTER]
    return Example(
        *("".join(part).translate(_WHITE_SPACE) for part in (before, tokens[peak], after))
    )
