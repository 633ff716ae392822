"""What a folder of features says of itself: its model, its kind, its families and its parts."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from spectral_trust import migrations
from spectral_trust.errors import InputError, first_line
from spectral_trust.families.catalogue import family_from_json, family_to_json
from spectral_trust.families.family import Family
from spectral_trust.files import json_text, write_file
from spectral_trust.models.identity import ModelIdentity

Folders: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

FORMAT_VERSION = 3
# Parquet readers skip names that begin with "_", so the folder opens as one table.
MANIFEST = "_manifest.json"
# A copy of the detector whose head read the rows, if one did.
DETECTOR = "_detector.safetensors"
# What `evaluate` writes into the folder.
EVALUATION_PAGES = "_evaluation*.html"
# The kind of head whose features are families of vectors. All others store token states.
PROBES = "probes"


@dataclass(frozen=True)
class Manifest:
    """A folder's description. Version 1 recorded no fingerprints, so they are empty.

    Attributes:
        model: The model that read the rows.
        kind: The kind of head that the features are for.
        families: The families of vectors; none for a folder of token states.
        settings: A fingerprint of the options that features depend on.
        detector: The fingerprint of the ``DETECTOR``, if there is one.
        parts: Each file's fingerprint; ``None`` while a run is unfinished.
        version: The format of the parts.
        listed_rows: The rows of an old folder of words, which has no parts.
    """

    model: ModelIdentity
    kind: str
    families: dict[str, Family]
    settings: str
    detector: str | None
    parts: dict[str, str] | None
    version: int = FORMAT_VERSION
    listed_rows: Sequence[dict[str, Any]] = ()

    @property
    def has_states(self) -> bool:
        """Whether each row has a file of token states."""
        return self.kind != PROBES


def has_manifest(folder: Path) -> bool:
    """Whether any release has begun to write features into ``folder``."""
    return any((folder / name).is_file() for name in (MANIFEST, migrations.WORD_INDEX))


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Write ``manifest`` into ``folder``, in the current version."""
    stored = {
        "format_version": FORMAT_VERSION,
        "kind": manifest.kind,
        "model": manifest.model.to_json(),
        "families": list(map(family_to_json, manifest.families.values())),
        "settings": manifest.settings,
        "detector": manifest.detector,
        "parts": manifest.parts,
    }
    write_file(folder / MANIFEST, json_text(stored))


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a folder that ``features`` has begun, in this release or an earlier one."""
    if not has_manifest(folder):
        raise InputError(f"{folder} is not a folder of features; make one with `gsp-cli features`")
    try:
        if (folder / MANIFEST).is_file():
            stored = migrations.upgrade_manifest(json.loads((folder / MANIFEST).read_bytes()))
        else:
            stored = migrations.word_manifest(folder)
        if (version := int(stored["format_version"])) <= FORMAT_VERSION:
            return Manifest(
                ModelIdentity.from_json(stored["model"]),
                stored["kind"],
                {family["name"]: family_from_json(family) for family in stored["families"]},
                stored["settings"],
                stored["detector"],
                None if stored["parts"] is None else dict(stored["parts"]),
                version,
                stored.get("listed_rows", ()),
            )
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"the manifest of {folder} is damaged ({first_line(error)})") from error
    raise InputError(f"{folder} has format version {version}; upgrade spectral-trust to read it")
