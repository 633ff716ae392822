"""A row's token states in a feature folder: one safetensors file, named after the row's content.

They are too large to rewrite with a part whenever a label changes, and are read a row at a time.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from spectral_trust.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

STATES = "_states"


@dataclass(frozen=True)
class TokenStates:
    """What a head keeps of one ``response``: ``tensors`` by name, and JSON values in ``about``."""

    response: str
    tensors: Mapping[str, "Tensor"]
    about: Mapping[str, Any]

    def to_bytes(self) -> bytes:
        """The content of its file."""
        from safetensors.torch import save

        tensors = {name: tensor.contiguous() for name, tensor in self.tensors.items()}
        return save(tensors, {"response": json.dumps({**self.about, "text": self.response})})


def states_path(folder: Path, key: str) -> Path:
    """Where the states of the row with that key lie."""
    return folder / STATES / f"{int(key, 16):016x}.safetensors"


def read_states(path: Path) -> TokenStates:
    """The states in a file. The tensors map it, so copy any that are to outlive the others."""
    with _opened(path, "pt") as (file, about):
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return TokenStates(about.pop("text"), tensors, about)


def read_response(path: Path) -> str:
    """The response alone."""
    with _opened(path, "numpy") as (_, about):
        return str(about["text"])


@contextmanager
def _opened(path: Path, framework: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    try:
        with safe_open(path, framework) as file:
            yield file, json.loads(file.metadata()["response"])
    except (SafetensorError, FileNotFoundError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is missing or damaged; delete it and run `gsp-cli features` again"
        ) from error
