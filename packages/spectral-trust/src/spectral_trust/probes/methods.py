"""The rows of an evaluation's table for features of whole answers, and what each one is."""

from collections.abc import Sequence

from spectral_trust.errors import InputError
from spectral_trust.families.catalogue import FAMILIES, FAMILIES_WITH_TOOLS
from spectral_trust.features.store import Features
from spectral_trust.heads.head import Method
from spectral_trust.probes.stacking import STACKS, members

# The rows of the table that combine families. "default+own" can be no family's name.
DEFAULT, HYBRID, EXTENDED = "default", "hybrid", "default+own"
_TITLES = {DEFAULT: "Default detector", HYBRID: "Hybrid detector", EXTENDED: "Default with yours"}
_NOTES = {
    "default": "The attention families together: what gsp-cli fit gives.",
    "hybrid": "The default detector with hidden states and log-probabilities added.",
    "default+own": "The default detector with your own families added.",
    "relevance": "Whether the answer's new words look where the question points in the source.",
    "copying": "Whether the answer's words were copied from the prompt.",
    "anchored": "How each head's graph of the answer hangs together, and on the prompt.",
    "spectral": "How each head's graph of the answer alone hangs together.",
    "head_averaged": "The same graph with each layer's heads averaged.",
    "lap_eigvals": "How much attention the most attended tokens get from later tokens.",
    "sink": "How much attention the most attended tokens get, their own included.",
    "lookback": "How much the answer attends to the prompt and not to itself.",
    "attention_score": "How much each token of the answer attends to itself.",
    "topological": "How far the answer lies from the prompt, taking attention as nearness.",
    "hybrid_spectral": "How smoothly the hidden states vary over the answer's attention graph.",
    "hidden_probe": "The answer's mean hidden state, with no attention.",
    "log_probability": "How sure the model was of the answer's tokens.",
    "argument_probability": "How sure the model was of a call's values.",
    "length": "The numbers of tokens alone. If this does well, length gives the labels away.",
}


def compared_families(
    train: Features, judged: Features, chosen: Sequence[str]
) -> dict[str, list[str]]:
    """Each row of the table, and the families that it combines.

    Of the families that are not the usual ones it has those ``chosen``, or else all.
    """
    shared = [
        name
        for name in train.families
        if name in judged.families
        and train.definitions[name].version == judged.definitions[name].version
    ]
    usual = [family.name for family in FAMILIES_WITH_TOOLS if family.name in shared]
    own = [name for name in shared if name not in usual and (name in chosen or not chosen)]
    for name in chosen:
        for member in members(train, name)[:1]:
            judged.require(train.definitions[member], "this evaluation")
    if not usual + own:
        raise InputError(f"{train.folder} and {judged.folder} have no family in common")
    attention, hybrid = ([name for name in stack if name in usual] for stack in STACKS.values())
    methods = {DEFAULT: attention or own or usual}
    if attention and hybrid != attention:
        methods[HYBRID] = hybrid
    if attention and own:
        methods[EXTENDED] = attention + own
    return methods | {name: [name] for name in usual + own}


def described(name: str, families: list[str], train: Features) -> Method:
    """The row ``name``, which combines these ``families`` of ``train``."""
    used, combined = [train.definitions[family] for family in families], name in _TITLES
    kinds = {family.kind for family in used}
    attention, asked = members(train, "attention"), families
    if combined and families == members(train, "hybrid") != attention:
        asked = ["hybrid"]
    elif combined and attention and families[: len(attention)] == attention:
        asked = ["attention", *families[len(attention) :]] if families != attention else []
    return Method(
        name=name,
        title=_TITLES[name] if combined else used[0].title,
        note=_note(name),
        family=kinds.pop() if len(kinds) == 1 else "hybrid",
        fit_families=asked,
        published=not combined and used[0].published,
    )


def _note(name: str) -> str:
    """A built-in family without a sentence here is explained by its docstring."""
    if name in _NOTES:
        return _NOTES[name]
    if name in FAMILIES:
        return (FAMILIES[name].compute.__doc__ or "").strip().partition("\n")[0]
    return "A family of your own, under the same probe as the others."
