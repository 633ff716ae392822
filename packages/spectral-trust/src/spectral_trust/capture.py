"""Reading attention into a callback of your own: the names that it takes, in one place."""

from spectral_trust.attention import LayerCapture, capture
from spectral_trust.models import Example, encode_exchange, unpad

__all__ = ["Example", "LayerCapture", "capture", "encode_exchange", "unpad"]
