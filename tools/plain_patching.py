"""Activation patching with plain hooks on a Hugging Face model. It shares no code with graph-skel.

A site is ``("head" or "neuron", layer)``, and its values are ``(batch, positions, units, width)``.
"""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import cycle

import torch

Site = tuple[str, int]
#: For each site, positions and indices. A position may be `EVERYWHERE`.
Places = dict[Site, list[tuple[int | slice, int]]]
EVERYWHERE = slice(None)
FIRST_MLP = "neuron", 0


class PlainPairs:
    """Pairs of prompts, all of one length, scored by their targets' mean logit less the others'.

    Each is a tuple of the prompt's tokens, the baseline's, the targets and those against them.
    """

    def __init__(self, model, pairs) -> None:
        ids, baseline_ids, self.targets, self.against = zip(*pairs, strict=True)
        self.model, self.baseline = model, {}
        self.prompts, self.baselines = (
            model.get_input_embeddings()(torch.tensor(side, device=model.device))
            for side in (ids, baseline_ids)
        )
        self.low = self.scores(self.baselines, self.baseline.__setitem__)
        self.high = self.scores(self.prompts, lambda site, values: None)

    def scores(self, embeddings, edit: Callable[[Site, torch.Tensor], None]) -> torch.Tensor:
        def hook(site: Site, x: torch.Tensor) -> tuple[torch.Tensor]:
            units = self.model.config.num_attention_heads if site[0] == "head" else x.shape[-1]
            edit(site, values := x.unflatten(-1, (units, -1)))
            return (values.flatten(2),)

        with ExitStack() as hooks:
            for name, module in self.model.named_modules():
                if name.endswith(("c_proj", "o_proj", "down_proj", "dense", "dense_4h_to_h")):
                    site = "neuron" if ".mlp." in name else "head", int(name.split(".")[2])
                    handle = module.register_forward_pre_hook(lambda _, x, s=site: hook(s, x[0]))
                    hooks.enter_context(handle)
            logits = self.model(inputs_embeds=embeddings, use_cache=False, logits_to_keep=1).logits
        sides = zip(logits[:, -1], cycle(self.targets), cycle(self.against))
        return torch.stack([row[list(a)].mean() - row[list(b)].mean() for row, a, b in sides])

    def removed(self, kept: Places) -> torch.Tensor:
        """Each pair's score when the ``kept`` places take their baseline values."""

        def edit(site: Site, values: torch.Tensor) -> None:
            for position, index in kept.get(site, ()):
                values[:, position, index] = self.baseline[site][:, position, index]

        return self.scores(self.prompts, edit)

    def alone(self, kept: Places) -> torch.Tensor:
        """Each pair's score when all others do, but for the first MLP."""

        def edit(site: Site, values: torch.Tensor) -> None:
            own = values.clone()
            if site != FIRST_MLP:
                values[:] = self.baseline[site]
            for position, index in kept.get(site, ()):
                values[:, position, index] = own[:, position, index]

        return self.scores(self.prompts, edit)

    def each_head(self, layer: int, position: int) -> torch.Tensor:
        """For one pair, the change in score when each head in turn takes its baseline value."""
        heads = torch.arange(self.model.config.num_attention_heads)

        def edit(site: Site, values: torch.Tensor) -> None:
            if site == ("head", layer):
                values[heads, position, heads] = self.baseline[site][0, position]

        return self.scores(self.prompts.repeat(len(heads), 1, 1), edit) - self.high

    @torch.enable_grad()
    def integrated_gradients(self, points: int = 5) -> dict[Site, torch.Tensor]:
        """Each unit's effect, summed over positions and pairs (EAP-IG; Hanna et al. 2024)."""
        effects, own = dict.fromkeys(self.baseline, 0), {}
        for point in range(points, 0, -1):  # the first is the prompt itself
            between = torch.lerp(self.baselines, self.prompts, point / points).requires_grad_()
            score = self.scores(between, (seen := {}).__setitem__).sum()
            own = own or {site: values.detach() for site, values in seen.items()}
            for site, gradient in zip(
                seen, torch.autograd.grad(score, [*seen.values()]), strict=True
            ):
                effects[site] += ((own[site] - self.baseline[site]) * gradient).sum(
                    (0, 1, 3)
                ) / points
        return effects


def shares(batches: list[PlainPairs], kept: Places) -> dict[str, float]:
    """Alone, removed and error over all the pairs."""
    scores = [torch.stack([b.high, b.low, b.alone(kept), b.removed(kept)]) for b in batches]
    high, low, alone, removed = torch.cat(scores, dim=1)
    gap = (high - low).mean()
    return {
        "alone": float((alone - low).mean() / gap),
        "removed": float((high - removed).mean() / gap),
        "error": float((alone - high).abs().mean() / gap.abs()),
    }


def pinned_places(document: dict) -> Places:
    """The positions and indices of the heads and neurons that a skeleton's JSON pins."""
    places, pinned = {}, set(document["qParams"]["pinnedIds"])
    for node in document["nodes"]:
        if node["node_id"] in pinned and node["feature_type"] in ("attention_head", "mlp_neuron"):
            site = "head" if "head" in node else "neuron", int(node["layer"])
            index = node["head"] if "head" in node else int(node["node_id"].split("_")[1])
            places.setdefault(site, []).append((node["ctx_idx"], index))
    return places
