"""A verification in sentences, the same for the terminal and the page."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from graph_skel.findings import Findings, Mark
from graph_skel.text import quoted

if TYPE_CHECKING:
    from graph_skel.causal.results import Ablation, Verification

_OPENINGS = {
    "yes": "This skeleton explains the prediction",
    "partly": "This skeleton explains only part of the prediction",
    "no": "This skeleton does not explain the prediction",
}


def percent(probability: float) -> str:
    """A probability, with enough digits to see it change.

    >>> percent(0.68), percent(0.0312), percent(0.00042), percent(1e-9)
    ('68%', '3.1%', '0.042%', '0%')
    """
    share = round(100 * probability, 4)
    return f"{share:.0f}%" if share >= 9.95 else f"{share:.2g}%"


def listed_tokens(top_tokens: Iterable[tuple[str, float]]) -> str:
    return ", ".join(f"{quoted(token)} {percent(p)}" for token, p in top_tokens)


def verdict(result: "Verification") -> str:
    target, zeroed = quoted(result.token), result.skeleton
    if result.alone is not None:
        grounds = (
            f"removing it closes {result.removed:.0%} of the gap to the baseline, and alone it "
            f"gives {result.alone:.0%}"
        )
    elif result.is_difference:
        after = result.logit + zeroed.measured
        grounds = f"zeroing it takes {target} from {result.logit:+.2f} to {after:+.2f} logits"
    else:
        before, after_all = percent(result.probability), percent(zeroed.probability)
        grounds = f"zeroing it takes {target} from {before} to {after_all}"
        grounds += f", and zeroing random neurons to {percent(result.random_probability or 0)}"
    return f"{_OPENINGS[result.explains]}: {grounds}."


def findings(result: "Verification") -> Findings:
    ablation = "is zeroed" if result.alone is None else "takes its baseline values"
    score = "logit difference" if result.is_difference else "logit, less the mean logit"
    scale = (
        f"Each group shows the target's probability when that group {ablation}, and the change in "
        f"its {score} ({result.logit:+.2f} on the prompt). A failed group did not do what the "
        "attribution predicted."
    )
    largest = max(abs(group.measured) for group in result.groups.values()) or 1
    marks = {label: _mark(result, group, largest) for label, group in result.groups.items()}
    return Findings(
        verdict(result), tuple(_lines(result)), scale, marks, result.removed, result.alone
    )


def _lines(result: "Verification") -> Iterator[str]:
    if result.baseline_logit is not None and result.alone is not None:
        yield (
            f"{quoted(result.token)} scores {result.logit:+.2f} on the prompt and "
            f"{result.baseline_logit:+.2f} on the baseline. Removed {result.removed:.2f}, alone "
            f"{result.alone:.2f}; 1 is the whole gap."
        )
        if result.alone > 1 and result.explains != "yes":
            yield "Alone overshoots, so the skeleton lacks nodes that work against the target."
    else:
        yield (
            f"Zeroing the skeleton changes the target's score by {result.skeleton.measured:+.2f}. "
            f"As many random neurons, with {result.random_size:.0%} of the activation, move it by "
            f"{result.random_change:.2f} (mean of {len(result.random)} draws)."
        )
        yield "Zeroing tests whether neurons are needed. To test if they suffice, use --baseline."
    yield f"Top tokens: {listed_tokens(result.top_tokens[:3])}."
    yield f"Without the skeleton: {listed_tokens(result.skeleton.top_tokens[:3])}."
    yield (
        f"{result.error_share:.0%} of the influence starts at error nodes, with the first MLP "
        "counted as error."
        + ("" if result.alone is None else " Alone lets that MLP run, so both can be high.")
    )


def _mark(result: "Verification", group: "Ablation", largest: float) -> Mark:
    change = f"{percent(result.probability)} → {percent(group.probability)}"
    text = f"{change}, {group.measured:+.2f}" + ("\nprediction failed" if group.failed else "")
    details = (
        f"The target's probability: {change}",
        f"Its score: {group.measured:+.2f} measured, {group.predicted:+.2f} predicted",
        f"Top tokens without this group: {listed_tokens(group.top_tokens)}",
    )
    return Mark(text, group.measured / largest, group.failed, details)
