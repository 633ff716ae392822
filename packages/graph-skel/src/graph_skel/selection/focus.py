"""Which paths a selection looks at, and the embeddings and logits at the ends of those it keeps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graph_skel.columns import Floats, Indices, Mask, token_text
from graph_skel.errors import OptionError
from graph_skel.graph import AttributionGraph
from graph_skel.scoring.impact import Scores
from graph_skel.scoring.paths import NEGLIGIBLE, Flow
from graph_skel.scoring.roles import token_origins
from graph_skel.text import shorten

# A long prompt has a link from every token. Show those that start this share of the kept flow.
MIN_EMBEDDING_FLOW = 0.02
MAX_EMBEDDINGS = 12
# A feature is on the route from a token that supplies this share of its excitation.
MIN_FED = 0.15


@dataclass(frozen=True, eq=False)
class Focus:
    """The flow that a selection tries to keep. Masks and arrays are over all nodes."""

    graph: AttributionGraph
    flow: Flow
    included: Mask
    """Kept, whatever their flow."""
    excluded: Mask
    """Never kept."""
    tokens: Mask
    """The nodes that sit on a token given as ``through``."""

    @cached_property
    def node_flows(self) -> Floats:
        """The share of this flow that passes through each node."""
        return self.flow.through(self.graph.is_feature) / (self.flow.total or 1)

    @cached_property
    def on_route(self) -> Mask:
        """The features with flow. If tokens were asked for, those that they excite, if any."""
        has_flow = self.graph.is_feature & (self.node_flows > 0)
        embeddings, shares = self.graph.derived(token_origins)
        is_fed = has_flow & (shares[:, :-1] @ self.tokens[embeddings] >= MIN_FED)
        return np.asarray(is_fed if is_fed.any() else has_flow)

    @property
    def unwanted(self) -> Mask:
        """The excluded nodes, and the features on no path from the tokens that were asked for."""
        is_off_route = self.graph.is_feature & (self.node_flows == 0) & self.tokens.any()
        return np.asarray(self.excluded | (is_off_route & ~self.included))


def focus_on(
    graph: AttributionGraph,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    through: str | Sequence[str] = (),
) -> Focus:
    """Look the user's wishes up in ``graph``.

    Args:
        graph: The whole graph.
        include: Nodes to keep, each given by its id or by words of its label.
        exclude: Nodes to leave out, with the paths through them, given in the same way.
        through: Tokens or words of the prompt. Only the paths that start at them count.
    """
    whole, nothing = graph.derived(Flow), np.zeros(len(graph), bool)
    include, exclude, through = map(_texts, (include, exclude, through))
    if not (include or exclude or through):
        return Focus(graph, whole, nothing, nothing, nothing)
    included, excluded = _nodes(graph, "include", include), _nodes(graph, "exclude", exclude)
    if (both := included & excluded).any():
        raise OptionError(f"{graph.ids[both.argmax()]} is both included and excluded")
    if excluded[graph.top_logit]:
        raise OptionError("`exclude` names the top logit, which every skeleton explains")
    tokens = np.isin(graph.positions, [p for text in through for p in _positions(graph, text)])
    flow = whole.narrowed(whole.starts & (tokens | (not through)), excluded)
    if through and not flow.total:
        raise OptionError(f"no path of {graph.name} leads from {', '.join(through)} to a logit")
    return Focus(graph, flow, included, excluded, tokens)


def _texts(given: object) -> list[str]:
    texts = list(given) if isinstance(given, list | tuple | set) else [given]
    if wrong := [type(text).__name__ for text in texts if not isinstance(text, str)]:
        raise OptionError(f"include, exclude and through take text, not {wrong[0]}")
    return [str(text) for text in texts]


def _nodes(graph: AttributionGraph, flag: str, texts: Sequence[str]) -> Mask:
    """The nodes with these ids. A text that is no id is looked for in the features' labels."""
    nodes = np.zeros(len(graph), bool)
    for text in texts:
        found = np.array([text in ids for ids in zip(graph.ids, graph.pin_ids, strict=True)])
        found &= ~graph.is_error
        if not found.any() and text.strip():
            words = re.compile(rf"(?<!\w){re.escape(text.strip())}(?!\w)", re.IGNORECASE)
            found = graph.is_feature & [bool(words.search(label)) for label in graph.labels]
        if not found.any():
            raise OptionError(f'`{flag}` "{text}": no node of {graph.name} has that id or label')
        nodes |= found
    return nodes


def _positions(graph: AttributionGraph, text: str) -> list[int]:
    """Every run of tokens that spells ``text``, apart from case and surrounding spaces."""
    tokens, wanted = [token_text(t).casefold() for t in graph.tokens], token_text(text).casefold()
    wanted = wanted.strip(" ") or wanted
    # The bytes of one character spell it only together.
    shown = enumerate(graph.shown_tokens)
    found = [p for p, token in shown if token != graph.tokens[p] and token.strip() == text.strip()]
    for start in range(len(tokens)):
        spelled = ""
        for stop in range(start, min(start + len(wanted), len(tokens))):
            spelled += tokens[stop]
            if wanted in (spelled, spelled.strip(" ")):
                found += range(start, stop + 1)
                break
    if not found:
        listed = shorten(" | ".join(token.strip() for token in graph.tokens), 200) or "not listed"
        raise OptionError(f'`through` "{text}": not in the prompt, whose tokens are {listed}')
    return found


def with_endpoints(focus: Focus, features: Indices, scores: Scores) -> Mask:
    """A mask of ``features``, their main logits and embeddings, and any others that they need.

    A feature needs an embedding or logit if it is linked to none of the main ones.
    """
    graph, flow = focus.graph, focus.flow
    kept = focus.included.copy()
    kept[features] = True
    paths, passable = flow.paths, (kept | ~graph.is_feature) & ~focus.excluded
    reached = paths.forward(flow.starts, passable) > NEGLIGIBLE
    leads_on = kept & graph.is_feature & (paths.backward(flow.ends, passable) > NEGLIGIBLE)

    kept[scores.sinks.nodes] |= reached[scores.sinks.nodes]
    kept[graph.top_logit] = True
    while (stranded := leads_on & (paths.backward(flow.ends * kept, passable) == 0)).any():
        kept[np.argmax(paths.forward(stranded, passable) * flow.ends)] = True

    started = paths.backward(flow.ends * kept, passable) * (graph.is_embedding & flow.starts)
    main = np.argsort(-started, kind="stable")[:MAX_EMBEDDINGS]
    share = min(MIN_EMBEDDING_FLOW * started.sum(), started.max())
    kept[main[(started[main] >= share) & (started[main] > 0)]] = True
    while (stranded := kept & reached & (paths.forward(flow.starts & kept, passable) == 0)).any():
        kept[np.argmax(paths.backward(stranded.astype(float), passable) * flow.starts)] = True
    return kept
