"""What makes two loaded models the same model, whatever they are called."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any

from spectral_trust.errors import InputError
from spectral_trust.fingerprints import digest
from spectral_trust.models.names import (
    LOCAL_MODEL,
    find_folder,
    is_local_name,
    model_folder,
    remember_folder,
    shown_name,
)

if TYPE_CHECKING:  # evaluating stored features loads no torch
    from spectral_trust.models import Model, Tokenizer

_PROBE = "Naïve tokens split 12,345.6 in different ways: 東京\n\n  f(x)={y}"
_HALF = {"bfloat16", "float16"}
# Between the half precisions, a bucket of row sizes may differ by this much; rounding gives less.
_SIZE_TOLERANCE = 0.05
# Settings in config.json that change what the same weights compute.
_SETTINGS = (
    *("num_attention_heads", "num_experts_per_tok", "hidden_act", "hidden_activation"),
    *("rms_norm_eps", "layer_norm_epsilon", "layer_norm_eps", "sliding_window"),
    *("attn_logit_softcapping", "final_logit_softcapping", "query_pre_attn_scalar"),
    *("scale_attn_weights", "scale_attn_by_inverse_layer_idx", "attention_multiplier"),
    *("rope_theta", "rope_type", "factor", "partial_rotary_factor"),
)


@dataclass(frozen=True)
class ModelIdentity:
    """A model's name and precision, and fingerprints of what its features depend on.

    The name is safe to show: a model from a folder is ``local model`` and a fingerprint.
    """

    name: str
    dtype: str
    # Version 1: a sample of the weights (signs, and values in each half precision), and the
    # tokens of one sentence.
    signs: str
    as_bfloat16: str
    as_float16: str
    tokenizer: str
    chat_template: str
    # Version 2, empty in a file of version 1: all weights, the vocabulary and the settings.
    all_signs: str = ""
    all_bfloat16: str = ""
    all_float16: str = ""
    row_sizes: str = ""  # JSON; only for a model in half precision
    vocabulary: str = ""
    settings: str = ""  # JSON

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "ModelIdentity":
        """An identity of either version. A folder named by version 1 moves to the user's cache."""
        identity = cls(**stored)
        is_path = identity.name.startswith("/") or PureWindowsPath(identity.name).is_absolute()
        return identity.in_folder(model_folder(identity.name)) if is_path else identity

    def to_json(self) -> dict[str, str]:
        """The fields that are filled in."""
        return {name: value for name, value in asdict(self).items() if value}

    def location(self) -> str:
        """What to load on this machine: the hub's name, or the folder that the cache remembers."""
        return str(find_folder(self.name)) if is_local_name(self.name) else self.name

    def require(self, other: "ModelIdentity", owner: str) -> None:
        """Refuse ``other`` unless it is this model; ``owner`` says what belongs to this one.

        If either is of version 1, only that version's fingerprints are compared.
        """
        same = {
            "weights": self._same_weights(other),
            "tokenizer": self.tokenizer == other.tokenizer,
            "chat template": self.chat_template == other.chat_template,
        }
        if self.all_signs and other.all_signs:
            same["tokenizer"] &= self.vocabulary == other.vocabulary
            ours, theirs = json.loads(self.settings), json.loads(other.settings)
            same |= {name: ours[name] == theirs[name] for name in ours if name in theirs}
        if differing := [part for part, agrees in same.items() if not agrees]:
            raise InputError(
                f"{owner} belongs to another model: {self.name}, not {other.name} (they differ in "
                f"{', '.join(differing)}); each model needs its own"
            )

    def _same_weights(self, other: "ModelIdentity") -> bool:
        # Two loads of one model round alike in the precision of the narrower. Neither half
        # precision holds the other, so between them the signs and the rows' sizes must agree.
        across_halves = {self.dtype, other.dtype} == _HALF
        if not (self.all_signs and other.all_signs):
            alike = self.as_bfloat16 == other.as_bfloat16 or self.as_float16 == other.as_float16
            return self.signs == other.signs and (alike or across_halves)
        alike = self.all_bfloat16 == other.all_bfloat16 or self.all_float16 == other.all_float16
        if across_halves and not alike:
            sizes = zip(json.loads(self.row_sizes), json.loads(other.row_sizes), strict=True)
            alike = all(abs(ours - theirs) < _SIZE_TOLERANCE for ours, theirs in sizes)
        return self.all_signs == other.all_signs and alike

    def in_folder(self, folder: Path | None) -> "ModelIdentity":
        """This identity under a name made of its fingerprints, which finds ``folder`` again."""
        marks = [self.all_bfloat16 or self.as_bfloat16, self.vocabulary, self.chat_template]
        name = f"{LOCAL_MODEL} {digest([*marks, self.settings])[:8]}"
        if folder:
            remember_folder(name, folder.resolve())
        return replace(self, name=name)


def identify(
    model: "Model", tokenizer: "Tokenizer", like: ModelIdentity | None = None
) -> ModelIdentity:
    """The identity of a loaded model, read anew: an edit through ``.data`` leaves no other mark.

    Pass the identity that it will be compared with as ``like``: one of version 1 needs less.
    """
    from spectral_trust.models import weights

    dtype = str(model.dtype).removeprefix("torch.")
    identity = ModelIdentity(
        model_name(model),
        dtype,
        *weights.sampled_fingerprints(model),
        tokenizer=digest(tokenizer(_PROBE, add_special_tokens=False, verbose=False)["input_ids"]),
        chat_template=digest(tokenizer.chat_template or None),
    )
    if like is None or like.all_signs:
        signs, as_bfloat16, as_float16 = weights.whole_fingerprints(model)
        identity = replace(
            identity,
            all_signs=signs,
            all_bfloat16=as_bfloat16,
            all_float16=as_float16,
            row_sizes=json.dumps(weights.row_sizes(model)) if dtype in _HALF else "",
            vocabulary=_vocabulary(tokenizer, model.get_input_embeddings().num_embeddings),
            settings=_settings(model.config.get_text_config()),
        )
    if identity.name != LOCAL_MODEL:
        return identity
    return identity.in_folder(model_folder(model.name_or_path) if model.name_or_path else None)


def model_name(model: "Model") -> str:
    """The name that an output may show for a loaded model: the hub's, or ``local model``."""
    from huggingface_hub import try_to_load_from_cache

    name = shown_name(model.name_or_path)
    if name == LOCAL_MODEL or name == getattr(model, "hub_name", None):
        return name
    # A relative folder such as client/tuned looks like a hub's name from any other folder.
    try:
        return name if isinstance(try_to_load_from_cache(name, "config.json"), str) else LOCAL_MODEL
    except ValueError:
        return LOCAL_MODEL


def _vocabulary(tokenizer: "Tokenizer", size: int) -> str:
    """A fingerprint of every token, of those added around a text, and of how tokens are merged."""
    count = min(size, len(tokenizer))  # a token that the model has no row for is never read
    tokens = tokenizer.convert_ids_to_tokens(list(range(count)))
    text = _PROBE + "".join(map(str, tokens[:: count // 500 + 1]))
    return digest([tokens, tokenizer(text, verbose=False)["input_ids"]])


def _settings(config: Any) -> str:
    stated = config.to_dict()
    stated |= stated.get("rope_parameters") or {}
    return json.dumps({name: stated[name] for name in _SETTINGS if name in stated}, default=str)
