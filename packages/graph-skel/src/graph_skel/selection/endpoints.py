"""The embeddings and logits that go with a choice of features."""

import numpy as np

from graph_skel.graph import Indices, Mask
from graph_skel.scoring.impact import Scores
from graph_skel.scoring.paths import NEGLIGIBLE
from graph_skel.selection.focus import Focus

# A long prompt has a link from every token. Show those that start this share of the kept flow.
MIN_EMBEDDING_FLOW = 0.02
MAX_EMBEDDINGS = 12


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
