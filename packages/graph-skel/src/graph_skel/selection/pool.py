"""The features that carry most flow, as a dense matrix that selections can search quickly."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graph_skel.graph import MAX_PINS, AttributionGraph, Floats, Indices, Mask
from graph_skel.scoring.paths import Flow

# The share of features that survives each round of thinning.
THINNING = 0.75
# The tokens that start most flow are followed one by one, and the others as one.
MAX_FOLLOWED = 12


class Removals(NamedTuple):
    """The pool's rows, last dropped first, and the flow kept by the first 0, 1, ... of them."""

    rows: Indices
    flows: Floats


@dataclass(frozen=True, eq=False)
class Pool:
    """Rows are `features` in topological order, then one row for all logits."""

    features: Indices
    shares: Floats
    """Strictly lower triangular."""
    starts: Floats
    """The mass that each row gets straight from the embeddings, a column for each token."""
    totals: Floats
    """The flow that each of those tokens starts in the whole graph."""
    removals: dict[str, Removals] = field(default_factory=dict)
    """The order in which each selection drops the rows, once it has been worked out."""

    def path_mass(self, rows: Mask | slice = slice(None)) -> Floats:
        """``(I - shares)^-1`` among ``rows``: the mass of all paths from column to row."""
        inner = self.shares[rows][:, rows]
        # Not SciPy's triangular inverse: its own pool of BLAS threads would fight NumPy's.
        return np.asarray(np.linalg.inv(np.eye(len(inner)) - inner), np.float64)


def pool_features(graph: AttributionGraph, flow: Flow) -> Pool:
    """Drop the features with least ``flow`` through them, in rounds, until `MAX_PINS` are left."""
    through = whole = flow.through(graph.is_feature)
    while (count := int((kept := graph.is_feature & (through > 0)).sum())) > MAX_PINS:
        ranked = np.argsort(-through * kept, kind="stable")
        kept[ranked[max(int(count * THINNING), MAX_PINS) :]] = False
        through = flow.through(kept)
    order = np.concatenate(graph.waves)
    features = order[kept[order]]

    starts = np.flatnonzero(flow.starts & (whole > 0))
    starts = starts[np.argsort(-whole[starts], kind="stable")]
    tokens = np.zeros((len(graph), min(len(starts), MAX_FOLLOWED + 1)))
    tokens[starts, np.minimum(np.arange(len(starts)), MAX_FOLLOWED)] = 1
    direct = tokens * ~graph.is_feature[:, None]

    inputs, into_logits = graph.shares[features], flow.ends @ graph.shares
    shares = np.zeros((len(features) + 1,) * 2)
    shares[:, :-1] = np.vstack([inputs[:, features].toarray(), into_logits[features]])
    started = np.vstack([inputs @ direct + tokens[features], into_logits @ direct])
    return Pool(features, shares, started, whole @ tokens)
