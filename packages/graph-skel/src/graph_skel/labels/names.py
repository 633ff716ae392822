"""Short, distinct names for groups, from their members' labels or else their wiring."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graph_skel.columns import Indices
from graph_skel.graph import AttributionGraph
from graph_skel.labels.claims import (
    SINGLING_OUT,
    directness,
    home_word,
    input_claim,
    main_sources,
    main_word,
    output_claim,
    with_parts_shown,
)
from graph_skel.labels.meanings import fitting_phrase, narrower_phrase, own_name
from graph_skel.labels.traced import contrast_name, neuron_name
from graph_skel.names import Name, is_own_wording
from graph_skel.scoring.roles import answer_effects, is_contradicted, token_name
from graph_skel.similarity.lexical import content_words, is_same_word, shares_word
from graph_skel.text import plain_text

# A labelled group is also named by its output if this share of its influence goes straight there.
OUTPUT_STEP = 0.75
# The label is left out if the two together are longer than this.
MAX_COMBINED = 44

_ABOUT_OUTPUT = re.compile(r"(?i)\(?(?:say|predict|promot|suppress)")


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
    names = [
        Name.read(text) if text else offline_name(graph, group)
        for text, group in zip(chosen, members, strict=True)
    ]
    for k, (name, group) in enumerate(zip(names, members, strict=True)):
        if name.verb == "combine" and not chosen[k]:
            names[k] = with_parts_shown(graph, name, group[graph.is_feature[group]], members)
    return _made_distinct(graph, members, names, [bool(text) for text in chosen])


def offline_name(graph: AttributionGraph, group: Indices) -> Name:
    """A person's own label; else the members' common label and their output; else their input."""
    if not len(features := group[graph.is_feature[group]]):
        return _endpoint_name(graph, group)
    if own := own_name([(graph, features)]):
        return Name(meaning=own)
    if graph.baseline:
        return contrast_name(graph, features.tolist())
    if phrase := fitting_phrase([(graph, features)]):
        return with_output(graph, features, phrase)
    claim = output_claim(graph, features)
    if claim and claim.verb in SINGLING_OUT:
        return claim
    if traced := neuron_name(graph, features):
        return traced
    if not claim:
        return input_claim(graph, features)
    # Many groups raise the same outputs alike. What drives each says more than how many they are.
    if word := main_word(graph, features):
        outputs = "{}, {}, …" if claim.tokens else claim.pattern
        return replace(claim, pattern=f"{outputs} from {{}}", tokens=(*claim.tokens, word))
    return claim


def made_name(graph: AttributionGraph, group: Sequence[int], label: str) -> Name | None:
    """The name behind a file's ``label`` if graph-skel made it, and None if a person did.

    It is ours if it is the group's `offline_name`, with or without a suffix. So is a claim in our
    words, which may have been made by another release or before the members were edited.
    """
    members = np.array(group, np.intp)
    for name in (usual := offline_name(graph, members), _narrowed(graph, members, usual)):
        if label.startswith(text := str(name)) and is_own_wording(label.removeprefix(text)):
            return name
    return claim if (claim := Name.read(label)).verb else None


def with_output(graph: AttributionGraph, features: Indices, meaning: str) -> Name:
    """``meaning``, and what ``features`` do to the logits if that is nearly all that they do.

    For example ``Texas → say “Austin”``. A group that lowers the logits always says so.
    """
    claim, plain = output_claim(graph, features), Name(meaning=meaning)
    if not claim:
        return plain
    if claim.sign > 0 and (claim.verb != "say" or directness(graph, features) < OUTPUT_STEP):
        return plain
    if claim.verb in SINGLING_OUT and shares_word(meaning, content_words(" ".join(claim.tokens))):
        return claim
    if claim.sign > 0 and _ABOUT_OUTPUT.match(meaning):
        return plain
    both = replace(claim, meaning=meaning)
    return both if len(str(both)) <= MAX_COMBINED and "→" not in meaning else claim


def namesakes_but_for_layers(graph: AttributionGraph, groups: list[Indices]) -> list[list[Indices]]:
    """``groups`` of features, collected by all that their names could say except their layers."""
    alike = defaultdict(list)
    for group in groups:
        name = offline_name(graph, group)
        alike[str(name), *_qualifiers(graph, group, name)[:3]].append(group)
    return list(alike.values())


def _endpoint_name(graph: AttributionGraph, group: Indices) -> Name:
    first = int(group[np.argmax(graph.probabilities[group])])
    pattern = "{}" + (f" and {len(group) - 1} more" if len(group) > 1 else "")
    kind = "Output" if graph.is_logit[first] else "Emb:" if graph.is_embedding[first] else "Error:"
    probability = graph.stated_probabilities[group].sum()
    remark = "" if np.isnan(probability) else f" (p={probability:.3f})"
    return Name(kind, pattern, (token_name(graph, first),), remark=remark)


def _qualifiers(graph: AttributionGraph, group: Indices, name: Name) -> tuple[str, ...]:
    """Suffixes that can tell namesakes apart, best first."""
    if not graph.is_feature[group].any():
        return ("" if graph.is_logit[group[0]] else f" (position {graph.positions[group[0]]})",) * 6
    home = home_word(graph, group)
    is_placed = str(name).endswith(home) or (name.verb in ("on", "read") and home in name.tokens)
    token = "" if is_placed else f" at {home}"
    sources = main_sources(graph, group)
    word = sources[0] if len(sources) == 1 else main_word(graph, group)
    source = "" if word in (None, home, *name.tokens) else f" from {word}"
    is_against = graph.derived(answer_effects).total[group].sum() < 0 and name.sign >= 0
    is_against = is_against and not is_contradicted(graph, group, [graph.top_logit], -1)
    direction = ", against the answer" if is_against else ""
    low, high = graph.layers[group].min(), graph.layers[group].max()
    layers = f" (L{low})" if low == high else f" (L{low}\N{EN DASH}{high})"
    position = f" (position {np.median(graph.positions[group]):.0f})"
    return token, direction, source, layers, token + layers, position + layers + direction


def _narrowed(graph: AttributionGraph, group: Indices, name: Name) -> Name:
    """``name`` with a more telling phrase from the labels, if it is a phrase and there is one."""
    if name.verb or not graph.own_labels.isdisjoint(group.tolist()):
        return name
    return Name(meaning=narrower_phrase(graph, group, name.meaning) or name.meaning)


def _made_distinct(
    graph: AttributionGraph, groups: list[Indices], values: list[Name], is_given: list[bool]
) -> list[str]:
    """The names as text. Those that would read alike get a narrower phrase, or else a suffix."""
    for namesakes in _alike(values):
        places = Counter(home_word(graph, groups[k]) for k in namesakes)
        # "Texas" on two words is one idea in two places, and is best told apart by those.
        for k in namesakes:
            if not is_given[k] and places[home_word(graph, groups[k])] > 1:
                values[k] = _narrowed(graph, groups[k], values[k])
    names = list(map(str, values))
    for namesakes in _alike(values):
        given = [k for k in namesakes if is_given[k]]
        options = {k: _qualifiers(graph, groups[k], values[k]) for k in namesakes}
        for k, suffix in _telling_suffixes(options).items():
            names[k] += "" if given == [k] else suffix
    taken = {bare_name(name) for name in names}
    for namesakes in _namesakes(names):
        for k in sorted(namesakes, key=lambda k: not is_given[k])[1:]:
            numbered = (f"{names[k]} #{number}" for number in itertools.count(2))
            names[k] = next(name for name in numbered if bare_name(name) not in taken)
            taken.add(bare_name(names[k]))
    return names


def _telling_suffixes(options: dict[int, tuple[str, ...]]) -> dict[int, str]:
    """For each namesake, the first of its suffixes that none of the remaining others has."""
    chosen: dict[int, str] = {}
    for suffixes in zip(*options.values(), strict=True):
        left = {k: s for k, s in zip(options, suffixes, strict=True) if k not in chosen}
        counts = Counter(left.values())
        if len(counts) == len(left):
            return chosen | left
        chosen |= {k: suffix for k, suffix in left.items() if suffix and counts[suffix] == 1}
    return chosen


def _alike(names: list[Name]) -> list[list[int]]:
    """The sets of names that differ at most in case, word endings, token order or a count."""

    def is_alike(one: Name, other: Name) -> bool:
        if bare_name(str(one)) == bare_name(str(other)):
            return True
        if one.verb or other.verb:
            is_list = (
                one.verb in ("say", "suppress", "raise", "lower") and " over " not in one.pattern
            )
            claims = {(n.meaning, n.verb, n.remark, frozenset(n.tokens)) for n in (one, other)}
            return is_list and len(claims) == 1
        return is_same_word(one.meaning.casefold(), other.meaning.casefold())

    sets: list[list[int]] = []
    for k, name in enumerate(names):
        if (same := next((each for each in sets if is_alike(names[each[0]], name)), None)) is None:
            sets.append(same := [])
        same.append(k)
    return [each for each in sets if len(each) > 1]


def _namesakes(names: list[str]) -> list[list[int]]:
    holders = defaultdict(list)
    for index, name in enumerate(names):
        holders[bare_name(name)].append(index)
    return [indices for indices in holders.values() if len(indices) > 1]


def bare_name(name: str) -> str:
    """``name`` without case and quotation marks, which a reader overlooks."""
    return name.casefold().replace("“", "").replace("”", "")
