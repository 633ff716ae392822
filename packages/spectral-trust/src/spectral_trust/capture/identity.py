"""What makes two loaded models the same model, whatever they are called."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from spectral_trust.errors import InputError
from spectral_trust.fingerprints import digest
from spectral_trust.model_names import model_folder

if TYPE_CHECKING:  # evaluating stored features loads no torch
    from torch import Tensor

    from spectral_trust.capture import Model, Tokenizer

_PROBE = "Naïve tokens split 12,345.6 in different ways: 東京\n\n  f(x)={y}"


@dataclass(frozen=True)
class ModelIdentity:
    """A model's name and precision, and fingerprints of what its features depend on.

    The weights have three: of their signs, and of their values rounded to each half precision.
    """

    name: str
    dtype: str
    signs: str
    as_bfloat16: str
    as_float16: str
    tokenizer: str
    chat_template: str

    def require(self, other: "ModelIdentity", owner: str) -> None:
        """Refuse ``other`` unless it is this model; ``owner`` says what belongs to this one."""
        # Two loads of one model round alike in the precision of the narrower. Of the two half
        # precisions neither holds the other, so between them only the signs must agree.
        same_values = (
            self.as_bfloat16 == other.as_bfloat16
            or self.as_float16 == other.as_float16
            or {self.dtype, other.dtype} == {"bfloat16", "float16"}
        )
        same = {
            "weights": same_values and self.signs == other.signs,
            "tokenizer": self.tokenizer == other.tokenizer,
            "chat template": self.chat_template == other.chat_template,
        }
        if differing := [part for part, agrees in same.items() if not agrees]:
            raise InputError(
                f"{owner} belongs to another model: {self.name}, not {other.name} (they differ in "
                f"{', '.join(differing)}); each model needs its own"
            )


def identify(model: "Model", tokenizer: "Tokenizer") -> ModelIdentity:
    """The identity of a loaded model, read anew: an edit through ``.data`` leaves no other mark."""
    from spectral_trust.capture.weights import sample_weights

    samples = list(sample_weights(model))
    name = model.name_or_path or type(model).__name__
    return ModelIdentity(
        name=str(folder.resolve()) if (folder := model_folder(name)) else name,
        dtype=str(model.dtype).removeprefix("torch."),
        signs=_fingerprint(sample.signbit() for sample in samples),
        as_bfloat16=_fingerprint(sample.bfloat16().float() for sample in samples),
        as_float16=_fingerprint(sample.half() for sample in samples),
        tokenizer=digest(tokenizer(_PROBE, add_special_tokens=False, verbose=False)["input_ids"]),
        chat_template=digest(tokenizer.chat_template or None),
    )


def _fingerprint(samples: Iterable["Tensor"]) -> str:
    # An output head that is tied to the embeddings adds nothing, so the model may lack it.
    distinct = dict.fromkeys(sample.numpy().tobytes() for sample in samples)
    return hashlib.sha256(b"".join(distinct)).hexdigest()[:16]
