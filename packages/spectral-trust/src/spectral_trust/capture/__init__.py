"""Everything that knows Hugging Face models: loading, encoding, and reading attention."""

from spectral_trust.capture.ablation import ablated
from spectral_trust.capture.anatomy import Model, context_limit, inference, output_logits
from spectral_trust.capture.batching import Example, check_length, plan_batches, unpad
from spectral_trust.capture.encoding import (
    Prompt,
    Tokenizer,
    encode_exchange,
    encode_prompt,
    encode_text,
)
from spectral_trust.capture.forward import capture
from spectral_trust.capture.loading import load_model, load_tokenizer
from spectral_trust.capture.recorder import LayerCapture
from spectral_trust.capture.sampling import generate

__all__ = [
    "Example",
    "LayerCapture",
    "Model",
    "Prompt",
    "Tokenizer",
    "ablated",
    "capture",
    "check_length",
    "context_limit",
    "encode_exchange",
    "encode_prompt",
    "encode_text",
    "generate",
    "inference",
    "load_model",
    "load_tokenizer",
    "output_logits",
    "plan_batches",
    "unpad",
]
