"""What a folder of features says of itself: its model, its families and its parts."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from spectral_trust.errors import InputError, first_line
from spectral_trust.families.catalogue import find_family
from spectral_trust.families.family import Family
from spectral_trust.features.stored_families import family_from_json, family_to_json
from spectral_trust.files import json_text, write_file
from spectral_trust.models.identity import ModelIdentity

Folders: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

FORMAT_VERSION = 2
# Parquet readers skip names that begin with "_", so the folder opens as one table.
MANIFEST = "_manifest.json"
# What a folder of each token's features has in its place.
WORD_INDEX = "_words.json"
# What `evaluate` writes into a folder of either kind.
EVALUATION_PAGES = "_evaluation*.html"
_FAMILIES_OF_VERSION_1 = (
    *("relevance", "copying", "anchored", "spectral", "head_averaged", "lap_eigvals", "sink"),
    *("lookback", "attention_score", "topological", "hybrid_spectral", "hidden_probe"),
    *("log_probability", "length"),
)


@dataclass(frozen=True)
class Manifest:
    """``parts`` gives each file's fingerprint, and is ``None`` while a run is unfinished.

    ``settings`` is a fingerprint of the options that features depend on. Version 1 recorded
    neither, so its fingerprints are empty.
    """

    model: ModelIdentity
    families: dict[str, Family]
    settings: str
    parts: dict[str, str] | None
    version: int = FORMAT_VERSION


def require_same_model(earlier: ModelIdentity, model: ModelIdentity, folder: Path) -> None:
    """Refuse to add rows to ``folder`` unless ``model`` is the ``earlier`` one, in its dtype."""
    earlier.require(model, str(folder))
    if earlier.dtype != model.dtype:
        raise InputError(f"{folder} was begun in {earlier.dtype}; use that dtype, or change --out")


def part_name(index: int) -> str:
    """The file name of part ``index``."""
    return f"part-{index:05}.parquet"


def part_paths(folder: Path) -> list[Path]:
    """The parts that lie in ``folder``, whether or not its manifest lists them."""
    return sorted(folder.glob("part-*.parquet"))


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Write ``manifest`` into ``folder``, in the current version."""
    stored = {
        "format_version": FORMAT_VERSION,
        "model": manifest.model.to_json(),
        "families": list(map(family_to_json, manifest.families.values())),
        "settings": manifest.settings,
        "parts": manifest.parts,
    }
    write_file(folder / MANIFEST, json_text(stored))


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a folder that ``features`` has begun, in this release or an earlier one."""
    path = folder / MANIFEST
    if (folder / WORD_INDEX).exists():
        raise InputError(f"{folder} holds features of words, not of whole answers; see --no-words")
    if not path.is_file():
        raise InputError(f"{folder} is not a folder of features; make one with `gsp-cli features`")
    try:
        stored = json.loads(path.read_bytes())
        version = int(stored["format_version"])
        if version <= FORMAT_VERSION:
            return _from_version_1(stored) if version == 1 else _from_version_2(stored)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({first_line(error)})") from error
    raise InputError(f"{folder} has format version {version}; upgrade spectral-trust to read it")


def _from_version_2(stored: dict[str, Any]) -> Manifest:
    families = {family["name"]: family_from_json(family) for family in stored["families"]}
    parts = None if stored["parts"] is None else dict(stored["parts"])
    return Manifest(ModelIdentity.from_json(stored["model"]), families, stored["settings"], parts)


def _from_version_1(stored: dict[str, Any]) -> Manifest:
    families = {name: find_family(name, 1) for name in _FAMILIES_OF_VERSION_1}
    parts = dict.fromkeys(map(part_name, range(int(stored["parts"]))), "")
    return Manifest(ModelIdentity.from_json(stored["model"]), families, "", parts, version=1)
