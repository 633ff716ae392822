"""Short hashes that tell whether data has changed."""

import hashlib
import json
from typing import Any


def digest(value: Any) -> str:
    """A short fingerprint of JSON-like data."""
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]
