"""Where this machine keeps local models. Outputs name one by a fingerprint, never by its folder."""

import json
from contextlib import suppress
from pathlib import Path

from spectral_trust.errors import InputError
from spectral_trust.files import cache_folder, write_file
from spectral_trust.fingerprints import digest
from spectral_trust.models.names import LOCAL_MODEL, model_folder


def remember_folder(name: str, folder: Path) -> None:
    """Note in the user's cache that the local model called ``name`` was seen in ``folder``."""
    with suppress(OSError):  # with a read-only cache, `score` asks for --model
        write_file(_notes(name) / digest(str(folder)), json.dumps(str(folder)))


def find_folder(name: str) -> Path:
    """The folder in which the local model called ``name`` was last seen, and still is."""
    with suppress(OSError, ValueError):
        notes = sorted(_notes(name).glob("[!.]*"), key=lambda note: -note.stat().st_mtime_ns)
        for note in notes:
            if folder := model_folder(json.loads(note.read_bytes())):
                return folder
    raise InputError(f"the folder of {name} is not known on this machine; give it with --model")


def is_local_name(name: str) -> bool:
    """Whether ``name`` stands for a model in a folder, as in ``local model 1f3a9c07``."""
    return name.startswith(LOCAL_MODEL) and not model_folder(name)


def _notes(name: str) -> Path:
    return cache_folder() / "models" / digest(name)
