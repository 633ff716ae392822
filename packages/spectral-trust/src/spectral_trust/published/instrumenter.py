"""``LLMInstrumenter``: a model, its tokenizer and its ablated heads, kept between calls."""

import threading
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from spectral_trust.analysis.measure import OnProgress
from spectral_trust.analysis.texts import Study
from spectral_trust.attention import LayerCapture, capture
from spectral_trust.attention.trials import require_readable
from spectral_trust.errors import InputError
from spectral_trust.models import (
    Example,
    Model,
    Tokenizer,
    ablated,
    check_length,
    encode_text,
    inference,
    load_model,
    load_tokenizer,
)
from spectral_trust.models.anatomy import Anatomy, input_device
from spectral_trust.models.identity import model_name
from spectral_trust.published.config import GSPConfig


class LLMInstrumenter:
    """Holds the model that ``config`` names, loaded on first use, or one that you pass in.

    Hooks and ablations exist only during a call: between calls the model is untouched.
    """

    def __init__(
        self, config: GSPConfig | None = None, model: Model = None, tokenizer: Tokenizer = None
    ) -> None:
        if not isinstance(config, GSPConfig | None):
            raise InputError("the first argument is a GSPConfig; pass a loaded model as model=")
        self.config = config or GSPConfig()
        self.model, self.tokenizer = model, tokenizer
        self.ablations: set[tuple[int, int]] = set()

    def load_model(self, model_name: str | None = None) -> None:
        """Load ``model_name``, or else the model that the config names, with no head ablated."""
        config = replace(self.config, model_name=model_name or self.config.model_name)
        self.model, self.tokenizer = load_model(config.model_settings())
        self.reset_ablations()

    def loaded(self) -> tuple[Model, Tokenizer]:
        """The model and its tokenizer, loading whichever is missing."""
        if self.model is None:
            self.load_model()
        if self.tokenizer is None:
            if not (name := self.model.name_or_path):
                raise InputError("this model has no name to find its tokenizer by; pass tokenizer=")
            self.tokenizer = load_tokenizer(replace(self.config.model_settings(), name=name))
        return self.model, self.tokenizer

    def ablate_head(self, layer_idx: int, head_idx: int) -> None:
        """Zero head ``head_idx`` of layer ``layer_idx`` in later calls, until they are reset."""
        with ablated(self.loaded()[0], [(layer_idx, head_idx)]):  # refuses an unknown head
            self.ablations.add((int(layer_idx), int(head_idx)))

    def reset_ablations(self) -> None:
        """Switch every head back on."""
        self.ablations.clear()

    def study(self, on_progress: OnProgress | None = None, **changes: Any) -> Study:
        """The model, ablations and settings as they are now, with ``changes`` to the settings."""
        model, tokenizer = self.loaded()
        record = self.config.to_dict() | {
            "model_name": model_name(model),
            "device": str(model.device),
            "torch_dtype": str(model.dtype).removeprefix("torch."),
        }
        settings = replace(self.config.analysis_settings(), **changes)
        return Study(model, tokenizer, frozenset(self.ablations), settings, record, on_progress)

    def process_text(self, text: str) -> dict[str, Any]:
        """Every attention matrix and hidden state of ``text``: layers x heads x T^2 floats.

        ``attentions[i]`` is ``(1, heads, T, T)``, or ``None`` for a layer without attention.
        ``hidden_states[0]``, ``(1, T, d)``, enters the first block, and ``hidden_states[i + 1]``
        leaves block i. The result also has the ``text``, its ``tokens`` and the model's ``inputs``.
        """
        ids = encode_text(self.loaded()[1], text).ids
        return {"text": text, **self.process_ids(list(ids))}

    def process_ids(self, ids: list[int]) -> dict[str, Any]:
        """As ``process_text``, from token ids."""
        model, thread = self.loaded()[0], threading.get_ident()
        require_readable(model)  # now, or the hooks below would see its trial
        hidden_states: list[Tensor] = []

        def keep_states(_: nn.Module, *call: Any) -> None:
            if threading.get_ident() != thread:  # another thread's pass through the same model
                return
            args, kwargs, output = call
            if not hidden_states:
                hidden_states.append(args[0] if args else kwargs["hidden_states"])
            hidden_states.append(anatomy.residual_stream(output))

        def keep_attention(captured: LayerCapture) -> None:
            attentions[captured.layer] = captured.rows

        with ablated(model, self.ablations), inference(model), ExitStack() as hooks:
            check_length(model, len(ids), self.config.max_length)
            anatomy = Anatomy.of(model)
            attentions: list[Tensor | None] = [None] * len(anatomy.blocks)
            for block in anatomy.blocks:
                hooks.enter_context(block.register_forward_hook(keep_states, with_kwargs=True))
            capture(model, [Example(ids, range(len(ids)))], keep_attention)
        input_ids = torch.tensor([ids], device=input_device(model))
        return {
            "tokens": self.tokenizer.convert_ids_to_tokens(ids),
            "inputs": {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)},
            "attentions": tuple(attentions),
            "hidden_states": tuple(hidden_states),
        }

    def model_outputs(self, ids: list[int]) -> dict[str, Any]:
        """What ``save_attention`` and ``save_activations`` keep of ``process_ids``, if anything."""
        config = self.config
        if not (ids and (config.save_attention or config.save_activations)):
            return {}
        kept = {"attentions": config.save_attention, "hidden_states": config.save_activations}
        return {key: value for key, value in self.process_ids(ids).items() if kept.get(key, True)}
