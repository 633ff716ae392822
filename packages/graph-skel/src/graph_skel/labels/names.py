"""Short, distinct names for groups, from their members' labels or else their wiring."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from graph_skel.graph import AttributionGraph, Floats, Indices, Mask
from graph_skel.labels.phrases import common_phrase
from graph_skel.labels.traced_names import neuron_name
from graph_skel.scoring.paths import Flow
from graph_skel.scoring.roles import Wiring, main_logit, main_origins, token_name, trace_wiring
from graph_skel.text import plain_text


def name_groups(
    graph: AttributionGraph,
    groups: Sequence[Sequence[int]],
    given: Sequence[str | None] | None = None,
) -> list[str]:
    """A name for each group of a skeleton: all distinct, none with markup. No model is used.

    A name in ``given`` is kept. Failing that, a group is named by the phrase that its members'
    labels share; failing that, by its token and role: ``read “Dallas”``, ``say “Austin”``.
    """
    members = [np.asarray(group, dtype=np.intp) for group in groups]
    chosen = [plain_text(name or "") for name in given or [None] * len(groups)]
    names = _filled_in(graph, members, chosen)
    return _made_distinct(graph, members, names, [bool(name) for name in chosen])


def join_namesakes(graph: AttributionGraph, groups: list[Indices]) -> list[Indices]:
    """``groups`` of features, with those joined that only their layers would tell apart."""
    alike = defaultdict(list)
    for group, name in zip(groups, _filled_in(graph, groups, [""] * len(groups)), strict=True):
        token, source, *_ = _qualifiers(graph, group, name)
        alike[name, token, source].append(group)
    return [np.concatenate(parts) for parts in alike.values()]


def _filled_in(graph: AttributionGraph, members: list[Indices], chosen: list[str]) -> list[str]:
    names = [name or _from_labels(graph, m) for name, m in zip(chosen, members, strict=True)]
    if not all(names):
        kept = np.concatenate(members)
        features = kept[graph.is_feature[kept]]
        wiring = trace_wiring(graph, features)
        names = [
            name or _from_role(graph, group, wiring, np.isin(features, group))
            for name, group in zip(names, members, strict=True)
        ]
    return names


def _influence(graph: AttributionGraph) -> Floats:
    return graph.derived(Flow).paths.backward(graph.probabilities)


def _from_labels(graph: AttributionGraph, group: Indices) -> str:
    if len(features := group[graph.is_feature[group]]):
        # Of labels that fit equally well, the first wins.
        ranked = features[np.argsort(-graph.derived(_influence)[features], kind="stable")]
        phrase = common_phrase(["" if graph.lacks_label(n) else graph.labels[n] for n in ranked])
        return phrase or neuron_name(graph, features) or ""
    first = group[np.argmax(graph.probabilities[group])]
    tokens = token_name(graph, first) + (f" and {len(group) - 1} more" if len(group) > 1 else "")
    if graph.is_logit[first]:
        return f"Output {tokens} (p={graph.probabilities[group].sum():.3f})"
    return f"{'Emb' if graph.is_embedding[first] else 'Error'}: {tokens}"


def _from_role(graph: AttributionGraph, group: Indices, wiring: Wiring, rows: Mask) -> str:
    direct = wiring.direct[rows]
    influence = graph.derived(_influence)[group[graph.is_feature[group]]]
    # What members pass to each other would count twice in their influence.
    outgoing = influence @ (1 - abs(wiring.inner[rows][:, rows]).sum(axis=1))
    # The tracer saw the links before they were pruned, and found these neurons to act indirectly.
    indirect = graph.stand_ins.issuperset(group.tolist())
    # Members that pull a logit both ways neither say nor suppress it.
    net = direct.sum(axis=0)
    agreed = np.where(abs(net) >= abs(direct).sum(axis=0) / 2, net, 0)
    if not indirect and agreed.any() and abs(direct).sum() >= outgoing / 2:
        logit, effect = main_logit(graph, agreed)
        if effect < 0:
            return f"suppress {token_name(graph, logit)}"
        # Pruning leaves early features with little but their link to a logit, which is not why
        # they fire.
        if graph.layers[group].mean() >= graph.layers[graph.is_feature].max() / 2:
            return f"say {token_name(graph, logit)}"
    home = _home_token(graph, group)
    origins = main_origins(graph, wiring.origins[rows].sum(axis=0))
    sources = [token_name(graph, s) for s in sorted(origins, key=graph.positions.__getitem__)]
    if len(set(sources)) > 1:
        # Members that each read the token under them combine nothing.
        apart = {token_name(graph, node) for node in group}.issuperset(sources)
        return f"read {', '.join(sources)}" if apart else f"combine {' + '.join(sources)}"
    if not sources:
        return f"at {home}"
    return f"read {home}" if sources[0] == home else f"carry {sources[0]} to {home}"


def _home_token(graph: AttributionGraph, group: Indices) -> str:
    return Counter(token_name(graph, node) for node in group).most_common(1)[0][0]


def _qualifiers(graph: AttributionGraph, group: Indices, name: str) -> tuple[str, ...]:
    """Suffixes that can tell namesakes apart, best first."""
    if not graph.is_feature[group].any():
        return ("" if graph.is_logit[group[0]] else f" (position {graph.positions[group[0]]})",) * 4
    home = _home_token(graph, group)
    is_placed = name.endswith(home) or (name.startswith(("on ", "read ")) and home in name)
    token = "" if is_placed else f" at {home}"
    low, high = graph.layers[group].min(), graph.layers[group].max()
    layers = f" (L{low})" if low == high else f" (L{low}\N{EN DASH}{high})"
    source = _feeding_token(graph, group) if name.startswith(("say ", "suppress ")) else ""
    return token, source and f" from {source}", layers, token + layers


def _feeding_token(graph: AttributionGraph, group: Indices) -> str:
    """The token whose embedding excites the group more than any feature does, if any."""
    inputs = graph.weights[group].sum(axis=0).clip(min=0)
    inputs[group] = 0
    tokens = main_origins(graph, inputs[graph.is_embedding])
    outweighs = tokens and inputs[tokens[0]] > inputs[graph.is_feature].max()
    return token_name(graph, tokens[0]) if outweighs else ""


def _made_distinct(
    graph: AttributionGraph, groups: list[Indices], names: list[str], is_given: list[bool]
) -> list[str]:
    names = list(names)
    for namesakes in _namesakes(names):
        given = [k for k in namesakes if is_given[k]]
        options = zip(*(_qualifiers(graph, groups[k], names[k]) for k in namesakes), strict=True)
        suffixes = max(options, key=lambda option: len(set(option)))
        if len(set(suffixes)) > 1:
            for k, suffix in zip(namesakes, suffixes, strict=True):
                names[k] += "" if given == [k] else suffix
    taken = {_bare(name) for name in names}
    for namesakes in _namesakes(names):
        for k in sorted(namesakes, key=lambda k: not is_given[k])[1:]:
            numbered = (f"{names[k]} #{number}" for number in itertools.count(2))
            names[k] = next(name for name in numbered if _bare(name) not in taken)
            taken.add(_bare(names[k]))
    return names


def _namesakes(names: list[str]) -> list[list[int]]:
    holders = defaultdict(list)
    for index, name in enumerate(names):
        holders[_bare(name)].append(index)
    return [indices for indices in holders.values() if len(indices) > 1]


def _bare(name: str) -> str:
    """To a reader, case and quotation marks do not make a name another."""
    return name.casefold().replace("“", "").replace("”", "")
