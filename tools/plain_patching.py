"""Activation patching with plain hooks on a Hugging Face model. It shares no code with graph-skel.

A site is ``("head" or "neuron", layer)``, and its values are ``(batch, positions, units, width)``.
"""

from collections.abc import Callable
from contextlib import ExitStack

import torch

Site = tuple[str, int]
Places = dict[Site, list[tuple[int, int]]]


class PlainPair:
    """Two prompts, scored by the mean logit of ``target`` less that of ``against``."""

    def __init__(self, model, ids, baseline_ids, target, against) -> None:
        self.model, self.ids, self.target, self.against = model, ids, list(target), list(against)
        self.baseline = {}
        self.low = self.scores(baseline_ids, self.baseline.__setitem__)
        self.gap = self.scores(ids, lambda site, values: None) - self.low

    @torch.no_grad()
    def scores(self, ids, edit: Callable[[Site, torch.Tensor], None], copies: int = 1):
        def hook(site: Site, x: torch.Tensor) -> None:
            units = self.model.config.num_attention_heads if site[0] == "head" else x.shape[-1]
            edit(site, x.unflatten(-1, (units, -1)))

        with ExitStack() as hooks:
            for name, module in self.model.named_modules():
                if name.endswith(("c_proj", "o_proj", "down_proj")):
                    site = "neuron" if ".mlp." in name else "head", int(name.split(".")[2])
                    handle = module.register_forward_pre_hook(lambda _, x, s=site: hook(s, x[0]))
                    hooks.enter_context(handle)
            batch = torch.tensor([ids] * copies, device=self.model.device)
            logits = self.model(batch, use_cache=False, logits_to_keep=1).logits[:, -1]
        return logits[:, self.target].mean(1) - logits[:, self.against].mean(1)

    def removed(self, kept: Places) -> float:
        def edit(site: Site, values: torch.Tensor) -> None:
            for position, index in kept.get(site, ()):
                values[0, position, index] = self.baseline[site][0, position, index]

        return 1 - float((self.scores(self.ids, edit) - self.low) / self.gap)

    def alone(self, kept: Places) -> float:
        def edit(site: Site, values: torch.Tensor) -> None:
            own = values.clone()
            if site != ("neuron", 0):
                values[:] = self.baseline[site]
            for position, index in kept.get(site, ()):
                values[0, position, index] = own[0, position, index]

        return float((self.scores(self.ids, edit) - self.low) / self.gap)

    def each_head(self, layer: int, position: int) -> torch.Tensor:
        """The change in score when each head of a layer in turn takes its baseline value."""
        heads = torch.arange(self.model.config.num_attention_heads)

        def edit(site: Site, values: torch.Tensor) -> None:
            if site == ("head", layer):
                values[heads, position, heads] = self.baseline[site][0, position]

        return self.scores(self.ids, edit, len(heads)) - self.low - self.gap


def pinned_places(document: dict) -> Places:
    """The positions and indices of the heads and neurons that a skeleton's JSON pins."""
    places, pinned = {}, set(document["qParams"]["pinnedIds"])
    for node in document["nodes"]:
        if node["node_id"] in pinned and node["feature_type"] in ("attention_head", "mlp_neuron"):
            site = "head" if "head" in node else "neuron", int(node["layer"])
            index = node["head"] if "head" in node else int(node["node_id"].split("_")[1])
            places.setdefault(site, []).append((node["ctx_idx"], index))
    return places
