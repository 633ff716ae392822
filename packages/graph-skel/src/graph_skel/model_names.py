"""What a file may say of a model. A folder's name is private, so an alias stands in for it.

The user's cache remembers which folder an alias means, so `verify` finds it on the same machine.
"""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

from graph_skel.errors import SetupError
from graph_skel.files import cache_folder, write_atomically

DEFAULT_MODEL = "openai-community/gpt2"
#: A model that was built in memory.
UNNAMED = "unnamed-model"
_ALIAS = re.compile(r"local-[0-9a-f]{12}")
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def public_name(name: str, salt: str = "") -> str:
    """``name`` if it is a model of the Hugging Face Hub, and otherwise an alias.

    ``client/tuned`` could be either, so a name counts as the Hub's only if no folder has it and
    it has been downloaded. ``salt`` tells apart equal names whose folder is not to be found.
    """
    if name in ("", UNNAMED) or _ALIAS.fullmatch(name):
        return name or UNNAMED
    is_folder = is_local_folder(name)
    if not is_folder and _was_downloaded(name):
        return name
    location = str(Path(name).resolve()) if is_folder else name
    digest = hashlib.sha256(ascii((location, "" if is_folder else salt)).encode())
    alias = f"local-{digest.hexdigest()[:12]}"
    with suppress(OSError):  # without the note, `verify` asks for --model
        if not _note(alias).exists():
            write_atomically(_note(alias), location.encode(errors="surrogateescape"))
    return alias


def model_location(name: str) -> str:
    """What to load on this machine for a `public_name`."""
    if name != UNNAMED and not _ALIAS.fullmatch(name):
        return name
    try:
        return _note(name).read_bytes().decode(errors="surrogateescape")
    except OSError:
        raise SetupError(
            f"the traced model ({name}) is not known on this machine; give its folder with `model`"
        ) from None


def is_local_folder(name: str) -> bool:
    """Whether ``name`` is a folder here. Text that cannot be a path is none."""
    with suppress(OSError, ValueError):
        return Path(name).is_dir()
    return False


def _note(alias: str) -> Path:
    return cache_folder("models") / alias


def _was_downloaded(name: str) -> bool:
    if name in (DEFAULT_MODEL, "gpt2"):
        return True
    from huggingface_hub.constants import HF_HUB_CACHE

    stored = f"{HF_HUB_CACHE}/models--{name.replace('/', '--')}/snapshots"
    return bool(_HUB_NAME.fullmatch(name)) and is_local_folder(stored)
