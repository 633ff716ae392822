"""What models are called: short names, folders, and the name that an output may show.

An output names a local model by a fingerprint, and the user's cache remembers its folder.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from spectral_trust.errors import InputError
from spectral_trust.files import cache_folder, write_file
from spectral_trust.fingerprints import digest

DEFAULT_MODEL = "gpt2"
# What outputs call a model from a folder, whose path is nobody else's business.
LOCAL_MODEL = "local model"

SHORT_NAMES = {
    "gpt2": "openai-community/gpt2",
    "distilgpt2": "distilbert/distilgpt2",
    "smollm2-135m-instruct": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "llama-3.2-1b": "meta-llama/Llama-3.2-1B",
    "llama-3.2-3b": "meta-llama/Llama-3.2-3B",
    "llama-3.2-3b-instruct": "meta-llama/Llama-3.2-3B-Instruct",
    "llama-3.1-8b": "meta-llama/Meta-Llama-3.1-8B",
    "llama-3.1-8b-instruct": "meta-llama/Meta-Llama-3.1-8B-Instruct",
    "llama-3.1-70b": "meta-llama/Meta-Llama-3.1-70B",
    "mistral-7b": "mistralai/Mistral-7B-v0.1",
    "mistral-7b-instruct": "mistralai/Mistral-7B-Instruct-v0.3",
    "mixtral-8x7b": "mistralai/Mixtral-8x7B-v0.1",
    "qwen2-7b": "Qwen/Qwen2-7B",
    "qwen2.5-7b": "Qwen/Qwen2.5-7B",
    "gemma-2b": "google/gemma-2b",
    "gemma-7b": "google/gemma-7b",
    "gemma2-9b": "google/gemma-2-9b",
    "phi-3-mini": "microsoft/Phi-3-mini-4k-instruct",
}


def resolve_model_name(name: str) -> str:
    """The repository that a short name stands for; any other name or path, unchanged.

    >>> resolve_model_name("gpt2")
    'openai-community/gpt2'
    """
    return SHORT_NAMES.get(name, name)


def model_folder(name: str | os.PathLike[str]) -> Path | None:
    """The folder called ``name``, if it holds a model or an adapter.

    An output folder that happens to be called "gpt2" holds neither.
    """
    folder = Path(name).expanduser()
    is_model = any((folder / file).is_file() for file in ("config.json", "adapter_config.json"))
    return folder if is_model else None


def shown_name(name: str | os.PathLike[str]) -> str:
    """``name`` if it is a hub's name for a model, and otherwise ``local model``.

    >>> shown_name("openai-community/gpt2"), shown_name("/home/me/tuned")
    ('openai-community/gpt2', 'local model')
    """
    name = os.fspath(name)
    if re.fullmatch(rf"{LOCAL_MODEL}( [0-9a-f]+)?", name):
        return name
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
        return LOCAL_MODEL
    is_folder = model_folder(name) if name in SHORT_NAMES else Path(name).is_dir()
    return LOCAL_MODEL if is_folder else name


def remember_folder(name: str, folder: Path) -> None:
    """Note in the user's cache that the local model called ``name`` was seen in ``folder``."""
    with suppress(OSError):  # with a read-only cache, the user is asked for the folder
        write_file(_notes(name) / digest(str(folder)), json.dumps(str(folder)))


def find_folder(name: str) -> Path:
    """The folder in which the local model called ``name`` was last seen, and still is."""
    with suppress(OSError, ValueError):
        notes = sorted(_notes(name).glob("[!.]*"), key=lambda note: -note.stat().st_mtime_ns)
        for note in notes:
            if folder := model_folder(json.loads(note.read_bytes())):
                return folder
    raise InputError(f"the folder of {name} is not known on this machine; give it as the model")


def is_local_name(name: str) -> bool:
    """Whether ``name`` stands for a model in a folder, as in ``local model 1f3a9c07``."""
    return name.startswith(LOCAL_MODEL) and not model_folder(name)


def _notes(name: str) -> Path:
    return cache_folder() / "models" / digest(name)
