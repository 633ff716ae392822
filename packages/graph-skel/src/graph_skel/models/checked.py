"""A Hugging Face model as a `Transformer` that has been shown to compute the same."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from transformers import PreTrainedModel

from graph_skel.errors import GraphSkelError
from graph_skel.models.layouts import read_transformer
from graph_skel.models.loading import memory_errors
from graph_skel.models.transformer import Transformer

#: How far our logits may lie from the model's own, relative to their spread. In half precision
#: the model's own rounding comes to several percent.
FLOAT32_TOLERANCE, HALF_TOLERANCE = 0.01, 0.25


class CheckedModel:
    """Reads a model's weights anew for each job, so that it follows any training in between."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._checked_length = 0

    @contextmanager
    def running(self, token_ids: Sequence[int], more: int = 0) -> Iterator[Transformer]:
        """The transformer for this prompt and ``more`` tokens, with torch set up to run it."""
        with (
            memory_errors(),
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast(self._model.device.type, enabled=False),
        ):
            transformer = read_transformer(self._model, len(token_ids) + more)
            # A longer prompt may bring in more of the model, such as a sliding window.
            if len(token_ids) > self._checked_length:
                self._compare(transformer, token_ids)
                self._checked_length = len(token_ids)
            yield transformer

    def _compare(self, transformer: Transformer, token_ids: Sequence[int]) -> None:
        model = self._model
        if model.training:  # dropout must be off, but not for the caller
            shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
            model = copy.deepcopy(model, shared).eval()
        ids = torch.tensor([token_ids], device=transformer.device)
        theirs = model(ids, use_cache=False, logits_to_keep=1).logits[0, -1].float()
        run = transformer.run(transformer.embed(token_ids)[None], keep=False)
        ours = transformer.next_logits(run)[0]
        tolerance = FLOAT32_TOLERANCE if model.dtype.itemsize >= 4 else HALF_TOLERANCE
        if (ours - theirs.to(ours.device)).std() > tolerance * ours.std():
            raise GraphSkelError(
                "cannot trace this model: its logits differ from those of its weights, so a hook "
                "or custom code changes what it computes"
            )
