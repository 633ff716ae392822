"""Candidates for a skeleton's steps: many overlapping groups of features, for a ranker to judge."""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import linkage

from graph_skel.columns import Floats, Indices, Mask
from graph_skel.graph import AttributionGraph
from graph_skel.grouping.methods.circuit import MIN_CONTEXT, CircuitGrouping
from graph_skel.grouping.pairs import feature_identities, opposed
from graph_skel.grouping.partition import FAR, row_correlation
from graph_skel.scoring.roles import answer_effects, token_origins, top_logit_links
from graph_skel.selection.focus import Focus
from graph_skel.similarity.lexical import FUNCTION_WORDS

# How many of the features with most flow are clustered. Each number gives another grain.
POOL_SIZES = 60, 120, 260
# A feature takes a side if it moves the top logit by this share of its input, or links to it with
# this weight. No step holds both sides. Set on the reference graphs.
MIN_SIDE_SHARE, MIN_SIDE_WEIGHT = 0.003, 0.01


class Candidates(NamedTuple):
    """Groups that may be steps."""

    pool: Indices
    """The features that they are drawn from, most flow first, ``(n,)``."""
    members: Mask
    """``(candidates, n)``."""
    together: Floats
    """The probability that two features share a supernode, ``(n, n)``, with 0 on the diagonal."""
    cohesion: Floats
    """`_cohesion` in the smallest pool that gave each candidate, ``(candidates, 3)``."""

    @property
    def is_whole(self) -> bool:
        """Whether the pool is so small that it needs no pruning. The groups are then disjoint."""
        return len(self.pool) <= MIN_CONTEXT


def find_candidates(focus: Focus, circuit: CircuitGrouping, largest: int) -> Candidates:
    """Every subtree of 2 to ``largest`` features, in two clusterings of each pool."""
    graph = focus.graph
    ranked = np.argsort(-focus.node_flows, kind="stable")
    pool = ranked[focus.on_route[ranked]][: POOL_SIZES[-1]]
    if not len(pool):
        return Candidates(pool, np.zeros((0, 0), bool), np.zeros((0, 0)), np.zeros((0, 3)))
    found, cohesions = [], []
    for size in sorted({min(size, len(pool)) for size in POOL_SIZES}):
        features = pool[:size]
        together = circuit.probabilities(graph, features) * (1 - np.eye(size))
        if size <= MIN_CONTEXT:
            members = _without_dissenters(graph, features, _partition(focus, circuit, features))
        else:
            apart = opposed(graph, features)
            distances = 1 - row_correlation(together), -np.log(together.clip(min=1e-9))
            trees = [_subtrees(np.where(apart, FAR, each), largest) for each in distances]
            members = _without_dissenters(graph, features, np.vstack(trees))
            # One feature that fires on several tokens is not yet a step.
            identities = graph.derived(feature_identities)[features]
            first = identities[members.argmax(axis=1), None]
            is_several = (members & (identities != first)).any(axis=1)
            members = members[is_several & ~_is_grammar(focus, features, members)]
        found.append(np.pad(members, [(0, 0), (0, len(pool) - size)]))
        cohesions.append(_cohesion(members, together))
    members = np.vstack(found)
    _, first = np.unique(np.packbits(members, axis=1), axis=0, return_index=True)
    return Candidates(pool, members[first], together, np.vstack(cohesions)[first])


def pulling_apart(graph: AttributionGraph, features: Indices) -> Mask:
    """The pairs of ``features`` that take opposite sides, ``(n, n)``."""
    pairs = opposed(graph, features)
    for effects, least in _effects(graph, features):
        pairs |= np.outer(effects > least, effects < -least)
    return pairs | pairs.T


def _partition(focus: Focus, circuit: CircuitGrouping, features: Indices) -> Mask:
    """The circuit grouping of a few features. Each is near every other, so tokens divide it too."""
    groups = circuit(focus.graph, features, focus.node_flows)
    positions = focus.graph.positions[features] * (circuit.n_groups_hint is None)
    whole = (np.isin(features, group.members) for group in groups)
    return np.array([each & (positions == at) for each in whole for at in set(positions[each])])


def _subtrees(distances: Floats, largest: int) -> Mask:
    count = len(distances)
    tree = linkage(distances[np.triu_indices(count, 1)].clip(min=0), method="average")
    members = np.eye(2 * count - 1, count, dtype=bool)
    for merge, (left, right) in enumerate(tree[:, :2].astype(int), start=count):
        members[merge] = members[left] | members[right]
    is_allowed = (tree[:, 3] <= largest) & (tree[:, 2] < FAR / largest**2)
    return np.asarray(members[count:][is_allowed])


def _is_grammar(focus: Focus, features: Indices, members: Mask) -> Mask:
    """The groups that get most of their excitation from function words, such as "is" and "of".

    Cross-layer transcoders route much flow through such features, whatever the prompt is about.
    """
    graph = focus.graph
    embeddings, origins = graph.derived(token_origins)
    is_minor = [graph.token(node).strip().casefold() in FUNCTION_WORDS for node in embeddings]
    excitation = members @ origins[features]
    from_minor = excitation[:, :-1] @ (np.array(is_minor, bool) & ~focus.tokens[embeddings])
    is_grammar = from_minor > excitation.sum(axis=1) / 2
    # A prompt may have no other words.
    return np.asarray(is_grammar & ~is_grammar.all())


def _without_dissenters(graph: AttributionGraph, features: Indices, members: Mask) -> Mask:
    """Each group without the members that move the top logit the other way than their sum does."""
    for effects, least in _effects(graph, features):
        sides = np.where(members @ effects < 0, -1, 1)
        members = members & (np.outer(sides, effects) >= -least)
    return members


def _effects(graph: AttributionGraph, features: Indices) -> list[tuple[Floats, float]]:
    direct, total, _ = graph.derived(answer_effects)
    return [
        (total[features], MIN_SIDE_SHARE),
        (direct[features], MIN_SIDE_SHARE),
        (graph.derived(top_logit_links)[features], MIN_SIDE_WEIGHT),
    ]


def _cohesion(members: Mask, together: Floats) -> Floats:
    """Mean probability inside each group, and with its 3 nearest outsiders; the share inside."""
    sizes, affinities = members.sum(axis=1), members @ together
    inside = (affinities * members).sum(axis=1)
    outside = np.sort(affinities * ~members, axis=1)[:, -3:].mean(axis=1)
    return np.column_stack(
        [
            inside / (sizes * (sizes - 1)).clip(min=1),
            outside / sizes,
            inside / affinities.sum(axis=1).clip(min=1e-12),
        ]
    )
