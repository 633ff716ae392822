"""Reading prompts into caches for generation, with each shared prefix computed once."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from spectral_trust.attention.listener import Listener, Wanted
from spectral_trust.attention.packed import Packed
from spectral_trust.attention.padded import Padded
from spectral_trust.attention.sharing import SharedPrefixes
from spectral_trust.models.anatomy import Anatomy, Model, Past, inference
from spectral_trust.models.continuous import cache_arguments
from spectral_trust.models.examples import Example

# The most new tokens in one pass. Their caches wait in memory until the rows begin to generate.
_PASS_TOKENS = 1024


def prefill(
    model: Model, prompts: Sequence[Sequence[int]], batch_size: int
) -> Iterator[tuple[int, Past]]:
    """Each prompt's index and the cache of all but its last token, computed when asked for."""
    anatomy = Anatomy.of(model)
    examples = [Example(prompt[:-1], [len(prompt) - 2]) for prompt in prompts]
    shared, wanted = (
        SharedPrefixes(model, examples),
        Wanted(layers=(), last=len(anatomy.blocks) - 1),
    )
    for batch in shared.batches(batch_size, _PASS_TOKENS):
        layout = shared.layout([examples[index] for index in batch], wanted)
        yield from zip(batch, _pasts(model, layout), strict=True)


def _pasts(model: Model, layout: Packed | Padded) -> Iterator[Past]:
    anatomy, added = Anatomy.of(model), dict[int, Tensor]()
    cache = cache_arguments(anatomy.decoder, added.setdefault, 0)
    if isinstance(layout, Padded):
        positions = torch.arange(layout.longest, device=layout.device)
        with inference(model):
            anatomy.decoder(
                **layout.inputs(), position_ids=positions.expand(len(layout.examples), -1), **cache
            )
        for row, example in enumerate(layout.examples):
            yield [added[index][row, :, : len(example.ids)] for index in sorted(added)]
        return
    layout.drops_cap = anatomy.implementation == "sdpa"  # as the steps that follow will
    Listener(model, layout, lambda _: None).run(**cache)
    pasts = layout.pasts([added[index][0] for index in sorted(added)])
    layout.commit()
    for pieces in pasts:
        yield [torch.cat(parts, 1) for parts in zip(*pieces, strict=True)]
