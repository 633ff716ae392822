"""A linear model of how closely a candidate group matches a step that a researcher would draw."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from itertools import accumulate

import msgspec
import numpy as np

from graph_skel.columns import Floats, Indices
from graph_skel.grouping.pairs import mean_ranks
from graph_skel.labels.meanings import says_nothing
from graph_skel.scoring.paths import NEGLIGIBLE
from graph_skel.scoring.roles import answer_effects, on_start_token, token_origins
from graph_skel.selection.candidates import Candidates
from graph_skel.selection.focus import Focus
from graph_skel.similarity.lexical import is_filler


@dataclass(frozen=True)
class StepRanker:
    """What ``tools/fit_grouping.py`` learns about steps from researchers' skeletons."""

    intercept: float
    weights: dict[str, float]
    """One for each of `candidate_inputs`."""
    typical_steps: float
    """The mean number of steps in those skeletons."""
    typical_size: int
    """The median number of features in a step."""
    largest_size: int
    """The number of features that 19 steps in 20 do not exceed."""

    def worths(self, focus: Focus, candidates: Candidates) -> Floats:
        """Each candidate's expected Dice overlap with a step of which it holds at least half."""
        inputs = candidate_inputs(focus, candidates, self.typical_size)
        terms = [weight * inputs[name] for name, weight in self.weights.items()]
        return np.asarray(self.intercept + np.sum(terms, axis=0))

    def expected_stories(self, worths: Iterable[float]) -> list[float]:
        """The story score to expect of the first 1, 2, ... of disjoint groups with ``worths``."""
        sums = enumerate(accumulate(worths), start=1)
        return [2 * found / (self.typical_steps + count) for count, found in sums]


@functools.cache
def fitted_ranker() -> StepRanker:
    """The ranker that ships with the package."""
    text = files(__package__).joinpath("ranker.json").read_bytes()
    return msgspec.json.decode(text, type=StepRanker)


def candidate_inputs(focus: Focus, candidates: Candidates, typical_size: int) -> dict[str, Floats]:
    """What the ranker knows of each candidate. None depends on the scale of the weights."""
    graph, pool, members = focus.graph, candidates.pool, candidates.members.astype(float)
    sizes = members.sum(axis=1)

    def over_pairs(values: Floats) -> Floats:
        total = ((members @ values) * members).sum(axis=1) - members @ values.diagonal()
        return np.asarray(total / (sizes * (sizes - 1)).clip(min=1))

    per_feature = _feature_inputs(focus, pool)
    # The mean of two features is more often extreme than that of ten, and pairs would take the top
    # places. So each group is averaged with a typical step's number of average features.
    means = {
        name: (members @ values + typical_size * values.mean()) / (sizes + typical_size)
        for name, values in per_feature.items()
    }
    direct, total, _ = graph.derived(answer_effects)
    links = graph.shares[pool][:, pool].toarray() * np.sign(graph.weights[pool][:, pool].toarray())
    flows = focus.node_flows[pool]
    depths = per_feature["depth"]
    depth_variance = members @ depths**2 / sizes - (members @ depths / sizes) ** 2
    return {
        "size": np.log(sizes),
        "inverse_size": 1 / sizes,
        **dict(zip(["inside", "outside", "closed"], candidates.cohesion.T, strict=True)),
        "one_token": over_pairs(1.0 * (graph.positions[pool, None] == graph.positions[pool])),
        "depth_spread": np.sqrt(depth_variance.clip(min=0)),
        "links_inside": over_pairs(2.0 * (links > 0)),
        "input_from_inside": over_pairs(links) * (sizes - 1),
        # The mean share of their input that it gives to the three outsiders that it excites most.
        "drives": np.sort(members @ links.T * (1 - members), axis=1)[:, -3:].mean(axis=1),
        "flow": np.log(members @ flows / flows.sum()),
        "direct_effect": members @ direct[pool],
        "total_effect": members @ total[pool],
        **means,
    }


def _feature_inputs(focus: Focus, pool: Indices) -> dict[str, Floats]:
    """Inputs that a candidate has as the mean over its members, each ``(n,)``."""
    graph = focus.graph
    direct, total, influence = (values[pool] for values in graph.derived(answer_effects))
    to_end = abs(graph.positions[graph.top_logit] - graph.positions)
    on_filler = np.array([is_filler(graph.token(node)) for node in range(len(graph))])
    on_filler |= on_start_token(graph)
    embeddings, origins = graph.derived(token_origins)
    excitation = origins[pool].sum(axis=1).clip(min=NEGLIGIBLE)
    from_content = origins[pool, :-1] @ ~on_filler[embeddings] / excitation
    inputs = graph.magnitudes[pool]
    input_totals = inputs.sum(axis=1).clip(min=NEGLIGIBLE)
    out_degrees = np.bincount(graph.weights.indices, minlength=len(graph))[pool]
    labelled = np.array([not graph.lacks_label(node) for node in pool], float)
    return {
        "flow_rank": np.log(mean_ranks(-focus.node_flows[pool])),
        "content_flow_rank": np.log(mean_ranks(-focus.node_flows[pool] * from_content)),
        "effect_rank": np.log(mean_ranks(-total)),
        "support": total / influence.clip(min=NEGLIGIBLE),
        "directness": abs(direct) / influence.clip(min=NEGLIGIBLE),
        "depth": graph.layers[pool] / max(graph.layers.max(), 1),
        "on_last_token": 1.0 * (to_end[pool] == 0),
        "tokens_to_end": np.log1p(to_end[pool]),
        "on_filler": 1.0 * (on_filler & (to_end > 0) & ~focus.tokens)[pool],
        "from_content": from_content,
        "from_embeddings": inputs @ graph.is_embedding / input_totals,
        "from_errors": inputs @ graph.is_error / input_totals,
        "in_degree": mean_ranks(1.0 * np.diff(inputs.indptr)) / len(pool),
        "out_degree": mean_ranks(out_degrees.astype(float)) / len(pool),
        "labelled": labelled - labelled.mean(),
        "says_nothing": np.array([says_nothing(graph, node) for node in pool], float),
    }
