"""Short, distinct names for groups, from their members' labels or else their wiring."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from graph_skel.graph import AttributionGraph, Indices
from graph_skel.labels.claims import (
    directness,
    home_word,
    input_claim,
    main_sources,
    output_claim,
)
from graph_skel.labels.meanings import fitting_phrase, own_name
from graph_skel.labels.traced_names import neuron_name
from graph_skel.scoring.roles import answer_effects, token_name
from graph_skel.similarity.lexical import content_words, shares_word
from graph_skel.text import plain_text

# A labelled group is also named by its output if this share of its influence goes straight there.
OUTPUT_STEP = 0.75
# The label is left out if the two together are longer than this.
MAX_COMBINED = 44

_ABOUT_OUTPUT = re.compile(r"(?i)\(?(?:say|predict|promot|suppress)")
_TOKEN = re.compile("(“[^”]+”|quote mark)")


def name_groups(
    graph: AttributionGraph,
    groups: Sequence[Sequence[int]],
    given: Sequence[str | None] | None = None,
) -> list[str]:
    """A name for each group of a skeleton. No model is used.

    Args:
        graph: The whole graph.
        groups: The node indices of each group.
        given: For each group a name to keep, or None for its `offline_name`.

    Returns:
        Names that are all distinct and hold no markup.
    """
    members = [np.asarray(group, dtype=np.intp) for group in groups]
    chosen = [plain_text(name or "") for name in given or [None] * len(groups)]
    names = [name or offline_name(graph, m) for name, m in zip(chosen, members, strict=True)]
    return _made_distinct(graph, members, names, [bool(name) for name in chosen])


def offline_name(graph: AttributionGraph, group: Indices) -> str:
    """A person's own label; else the members' common label and their output; else their input."""
    if not len(features := group[graph.is_feature[group]]):
        return _endpoint_name(graph, group)
    if own := own_name([(graph, features)]):
        return own
    if phrase := fitting_phrase([(graph, features)]):
        return with_output(graph, features, phrase)
    claim = output_claim(graph, features)
    if claim and claim.tokens:
        return str(claim)
    if traced := neuron_name(graph, features):
        return traced
    if not claim:
        return input_claim(graph, features)
    sources = main_sources(graph, features)
    return f"{claim} from {sources[0]}" if len(sources) == 1 and not claim.among else str(claim)


def is_made_name(graph: AttributionGraph, group: Sequence[int], name: str) -> bool:
    """Whether ``name`` is the `offline_name` of ``group``, with or without a suffix."""
    return f"{name} ".startswith(f"{offline_name(graph, np.array(group, np.intp))} ")


def with_output(graph: AttributionGraph, features: Indices, meaning: str) -> str:
    """``meaning``, and what ``features`` do to the logits if that is nearly all that they do.

    For example ``Texas → say “Austin”``. A group that lowers the logits always says so.
    """
    claim = output_claim(graph, features)
    if not claim:
        return meaning
    if claim.raises and (not claim.tokens or directness(graph, features) < OUTPUT_STEP):
        return meaning
    if shares_word(meaning, content_words(" ".join(claim.tokens))):
        return str(claim)
    if claim.raises and _ABOUT_OUTPUT.match(meaning):
        return meaning
    both = f"{meaning} → {claim}"
    return both if len(both) <= MAX_COMBINED and "→" not in meaning else str(claim)


def joint_name(groups: Sequence[tuple[AttributionGraph, Sequence[int] | Indices]]) -> str:
    """One name for a step that several graphs share, given each graph and its members there."""
    members = [(graph, np.asarray(nodes, np.intp)) for graph, nodes in groups if len(nodes)]
    names = list(dict.fromkeys(offline_name(graph, nodes) for graph, nodes in members))
    if len(names) == 1:
        return names[0]
    if phrase := own_name(members) or fitting_phrase(members):
        return phrase
    verbs = {name.partition(" ")[0] for name in names}
    if len(verbs) == 1 and verbs <= {"say", "suppress"} and len(names) > 3:
        return f"{verbs.pop()} each prompt's output"
    if len(names) > 3 or len(verbs) > 1:
        names = list(dict.fromkeys(f"at {home_word(graph, nodes)}" for graph, nodes in members))
    return _alternatives(names[:3]) + (" / …" if names[3:] else "")


def _alternatives(names: list[str]) -> str:
    """All of ``names`` in one. What they have in common is said once.

    >>> _alternatives(["carry “big” to “is”", "carry “tall” to “is”"])
    'carry “big” / “tall” to “is”'
    """
    parts = [_TOKEN.split(name) for name in names]
    if len({tuple(each[::2]) for each in parts}) > 1:
        return " / ".join(names)
    return "".join(" / ".join(dict.fromkeys(column)) for column in zip(*parts, strict=True))


def namesakes_but_for_layers(graph: AttributionGraph, groups: list[Indices]) -> list[list[Indices]]:
    """``groups`` of features, collected by all that their names could say except their layers."""
    alike = defaultdict(list)
    for group in groups:
        name = offline_name(graph, group)
        alike[name, *_qualifiers(graph, group, name)[:3]].append(group)
    return list(alike.values())


def _endpoint_name(graph: AttributionGraph, group: Indices) -> str:
    first = int(group[np.argmax(graph.probabilities[group])])
    tokens = token_name(graph, first) + (f" and {len(group) - 1} more" if len(group) > 1 else "")
    if not graph.is_logit[first]:
        return f"{'Emb' if graph.is_embedding[first] else 'Error'}: {tokens}"
    probability = graph.stated_probabilities[group].sum()
    return f"Output {tokens}" + ("" if np.isnan(probability) else f" (p={probability:.3f})")


def _qualifiers(graph: AttributionGraph, group: Indices, name: str) -> tuple[str, ...]:
    """Suffixes that can tell namesakes apart, best first."""
    if not graph.is_feature[group].any():
        return ("" if graph.is_logit[group[0]] else f" (position {graph.positions[group[0]]})",) * 6
    home = home_word(graph, group)
    is_placed = name.endswith(home) or (name.startswith(("on ", "read ")) and home in name)
    token = "" if is_placed else f" at {home}"
    sources = main_sources(graph, group)
    source = f" from {sources[0]}" if len(sources) == 1 and sources[0] not in name + home else ""
    says_so = "suppress " in name or "lower " in name
    is_against = graph.derived(answer_effects).total[group].sum() < 0 and not says_so
    stance = ", against the answer" if is_against else ""
    low, high = graph.layers[group].min(), graph.layers[group].max()
    layers = f" (L{low})" if low == high else f" (L{low}\N{EN DASH}{high})"
    position = f" (position {np.median(graph.positions[group]):.0f})"
    return token, stance, source, layers, token + layers, position + layers + stance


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
    taken = {bare_name(name) for name in names}
    for namesakes in _namesakes(names):
        for k in sorted(namesakes, key=lambda k: not is_given[k])[1:]:
            numbered = (f"{names[k]} #{number}" for number in itertools.count(2))
            names[k] = next(name for name in numbered if bare_name(name) not in taken)
            taken.add(bare_name(names[k]))
    return names


def _namesakes(names: list[str]) -> list[list[int]]:
    holders = defaultdict(list)
    for index, name in enumerate(names):
        holders[bare_name(name)].append(index)
    return [indices for indices in holders.values() if len(indices) > 1]


def bare_name(name: str) -> str:
    """``name`` without case and quotation marks, which a reader overlooks."""
    return name.casefold().replace("“", "").replace("”", "")
