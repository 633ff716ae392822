"""What makes two loaded models the same model, whatever they are called."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from spectral_trust.answers.rows import digest
from spectral_trust.errors import InputError

if TYPE_CHECKING:  # evaluating stored features loads no torch
    from spectral_trust.capture import Model, Tokenizer

_SAMPLES_PER_TENSOR = 8192
_PROBE = "Naïve tokens split 12,345.6 in different ways: 東京\n\n  f(x)={y}"
_KNOWN: "WeakKeyDictionary[Model, tuple[object, str]]" = WeakKeyDictionary()


@dataclass(frozen=True)
class ModelIdentity:
    """A model's name and precision, and fingerprints of what its features depend on."""

    name: str
    dtype: str
    weights: str
    tokenizer: str
    chat_template: str

    def require(self, other: "ModelIdentity", owner: str) -> None:
        """Refuse ``other`` unless it is this model; ``owner`` says what belongs to this one."""
        parts = ("weights", "tokenizer", "chat_template")
        if differing := [part for part in parts if getattr(self, part) != getattr(other, part)]:
            raise InputError(
                f"{owner} belongs to another model: {self.name}, not {other.name} (they differ in "
                f"{', '.join(differing).replace('_', ' ')}); each model needs its own"
            )


def identify(model: "Model", tokenizer: "Tokenizer") -> ModelIdentity:
    """The identity of a loaded model, the same on any device and in any precision."""
    # Scoring asks for every response, so the weights are read again only once they have changed.
    state = [(p.data_ptr(), 0 if p.is_inference() else p._version) for p in model.parameters()]
    if model not in _KNOWN or _KNOWN[model][0] != state:
        _KNOWN[model] = state, _fingerprint(model)
    name = model.name_or_path or type(model).__name__
    return ModelIdentity(
        name=str(Path(name).resolve()) if Path(name, "config.json").is_file() else name,
        dtype=str(model.dtype).removeprefix("torch."),
        weights=_KNOWN[model][1],
        tokenizer=digest(tokenizer(_PROBE, add_special_tokens=False)["input_ids"]),
        chat_template=digest(tokenizer.chat_template or None),
    )


def _fingerprint(model: "Model") -> str:
    """Signs of weights survive a change of precision, while fine-tuning flips the smallest."""
    signs = hashlib.sha256()
    for parameter in model.parameters():
        if parameter.ndim > 1 and not parameter.is_meta:
            flat = parameter.detach().flatten()
            sample = flat[:: max(1, len(flat) // _SAMPLES_PER_TENSOR) | 1][:_SAMPLES_PER_TENSOR]
            signs.update(sample.float().signbit().cpu().numpy().tobytes())
    return signs.hexdigest()[:16]
