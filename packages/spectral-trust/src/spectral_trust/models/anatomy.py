"""Where a Hugging Face causal model keeps its blocks, attention modules and cache."""

import inspect
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from spectral_trust.errors import ModelError

# A transformers PreTrainedModel, or a wrapper that forwards to one, such as PEFT's.
Model: TypeAlias = Any
# One sequence's cache: each layer's keys, then its values, as (heads, tokens, width).
Past: TypeAlias = list[Tensor]

_OUTPUT_PROJECTIONS = ("o_proj", "out_proj", "dense", "c_proj")
_LOCKS: WeakKeyDictionary[nn.Module, threading.RLock] = WeakKeyDictionary()


@dataclass(frozen=True)
class Anatomy:
    """The parts of a model that capture and ablation attach to."""

    decoder: Model
    blocks: nn.ModuleList

    @classmethod
    def of(cls, model: Model) -> "Anatomy":
        """Find the stack of blocks, also inside a multimodal model."""
        if not hasattr(model, "get_decoder") or model.config.is_encoder_decoder:
            raise ModelError(f"{type(model).__name__} is not a Hugging Face causal language model")
        require_plain_adapters(model)
        decoder = outer = model.base_model.get_decoder()
        depth = outer.config.get_text_config().num_hidden_layers
        for module in outer.modules():
            if isinstance(module, nn.ModuleList) and len(module) == depth:
                return cls(decoder, module)
            if hasattr(module, "get_decoder"):  # the innermost model has no output head
                decoder = module
        raise ModelError(f"cannot find the {depth} blocks of {type(model).__name__}")

    @cached_property
    def config(self) -> Any:
        """The config of the text model."""
        return self.decoder.config.get_text_config()

    @property
    def pluggable(self) -> bool:
        """Whether attention goes through transformers' registry; Bloom's and MPT's does not."""
        source = sys.modules.get(type(self.blocks[0]).__module__)
        return hasattr(source, "ALL_ATTENTION_FUNCTIONS")

    @property
    def implementation(self) -> str:
        """The attention function that the model is set to, whoever is listening."""
        return str(self.config._attn_implementation_internal)

    @property
    def has_plain_cache(self) -> bool:
        """Whether all that a token leaves behind is a key and a value, placed by position ids.

        That excludes recurrent layers, and chunked or sparse attention.
        """
        from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

        kinds = set(getattr(self.config, "layer_types", None) or ())
        return (
            self.pluggable
            and not getattr(self.decoder, "_is_stateful", False)
            and "position_ids" in inspect.signature(self.decoder.forward).parameters
            and kinds <= {"full_attention", "sliding_attention"}
            and {type(layer) for layer in DynamicCache(config=self.config).layers}
            <= {DynamicLayer, DynamicSlidingWindowLayer}
        )

    def residual_stream(self, block_output: Any) -> Tensor:
        """The hidden state in what a block returns."""
        hidden: Tensor = block_output if isinstance(block_output, Tensor) else block_output[0]
        if hidden.ndim == 4 and hasattr(self.decoder.config, "altup_active_idx"):
            return hidden[self.decoder.config.altup_active_idx]  # Gemma 3n carries several
        return hidden

    def attention(self, layer: int) -> tuple[nn.Module, nn.Module] | None:
        """A block's softmax attention module and its output projection, if it has them."""
        for module in self.blocks[layer].modules():
            kind = type(module).__name__
            if "Attention" in kind and "Linear" not in kind and "Lightning" not in kind:
                for name in _OUTPUT_PROJECTIONS:
                    if isinstance(projection := getattr(module, name, None), nn.Module):
                        return module, projection
        return None


def require_plain_adapters(model: Model) -> None:
    """Refuse PEFT adapters that act on a whole input: a pass of the decoder leaves them out."""
    adapters = getattr(model, "peft_config", None)
    if not adapters or not getattr(model, "has_active_enabled_adapter", True):
        return
    active = model.active_adapters  # a method in transformers, and a list in PEFT
    for name in active() if callable(active) else active:
        if adapters[name].is_prompt_learning:
            raise ModelError(
                f"the adapter {name!r} adds virtual tokens (prompt or prefix tuning), "
                "which is not supported"
            )
        if getattr(adapters[name], "alora_invocation_tokens", None):
            raise ModelError(f"the adapter {name!r} is an activated LoRA, which is not supported")


def uncompiled(model: Model) -> Model:
    """The model inside ``torch.compile``'s wrapper, where a new shape costs no compiling."""
    return getattr(model, "_orig_mod", model)


@contextmanager
def inference(model: Model) -> Iterator[None]:
    """Borrow a model: no gradients, no dropout, and put back as found.

    Threads take turns only where a pass changes the model: in training mode, or offloaded.
    """
    with ExitStack() as turn, torch.no_grad():
        turn.enter_context(_LOCKS.setdefault(Anatomy.of(model).decoder, threading.RLock()))
        modules = list(model.modules())
        training = [module for module in modules if module.training]
        if not training and not any(hasattr(module, "_hf_hook") for module in modules):
            turn.close()
        for module in training:
            module.training = False
        try:
            yield
        finally:
            for module in training:
                module.training = True


def input_device(model: Model) -> torch.device:
    """Where token ids go; the CPU if the embeddings are offloaded."""
    embeddings: Tensor = model.get_input_embeddings().weight
    return torch.device("cpu") if embeddings.is_meta else embeddings.device


def context_limit(model: Model) -> int | None:
    """The most tokens that the model takes; ``None`` where it states no limit, as Bloom."""
    config = model.config.get_text_config()
    limit = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
    rope = getattr(config, "rope_parameters", None) or {}
    if limit and rope.get("rope_type") == "yarn":  # often switched on without raising the limit
        trained = rope.get("original_max_position_embeddings", limit)
        return max(int(limit), int(trained * (rope.get("factor") or 1)))
    return int(limit) if limit else None
