"""Reading a finished folder of features: checking its parts, and one family at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_trust.errors import InputError
from spectral_trust.features.manifest import Manifest, part_paths
from spectral_trust.features.parts import Part

FeatureRows = NDArray[np.float32]


def open_parts(folder: Path, manifest: Manifest) -> list[Part]:
    """The parts of a folder, if they are all there and all its own."""
    if manifest.parts is None:
        raise InputError(f"{folder} is unfinished; run `gsp-cli features` again")
    paths = part_paths(folder)
    if missing := len(manifest.parts.keys() - {path.name for path in paths}):
        raise InputError(
            f"{folder} lacks {missing} of its {len(manifest.parts)} parts; "
            "run `gsp-cli features` again"
        )
    parts = [Part.open(path) for path in paths]
    for part in parts:
        part.model.require(manifest.model, str(part.path))
        fingerprint = part.fingerprint if part.about["format_version"] > 1 else ""
        if manifest.parts.get(part.path.name) != fingerprint:
            raise foreign_part(part)
    if manifest.version == 1:
        _check_version_1(parts, manifest)
    return parts


def foreign_part(part: Part) -> InputError:
    """The error for a part that lies in a folder which is not its own."""
    return InputError(
        f"{part.path} is from another folder or run; move it out and run `gsp-cli features` again"
    )


def _check_version_1(parts: Sequence[Part], manifest: Manifest) -> None:
    """Version 1 has no fingerprints, but each line occurs once, and only the last part is short."""
    lines: set[int] = set()
    full = max(len(part.rows) for part in parts)
    for part in parts:
        own = set(part.rows["row"].to_pylist())
        short = len(own) < full and part is not parts[-1]
        if short or not lines.isdisjoint(own) or part.model.dtype != manifest.model.dtype:
            raise foreign_part(part)
        lines |= own


@dataclass(frozen=True, eq=False)
class FamiliesOnDisk(Mapping[str, FeatureRows]):
    """Features by family, read anew whenever one is looked up, so that only one is in memory."""

    names: Sequence[str]
    parts: Sequence[Part]
    # For each row, its part and its position among that part's usable rows: (rows, 2).
    places: NDArray[np.int64]

    def __getitem__(self, name: str) -> FeatureRows:
        if name not in self.names:
            raise KeyError(name)
        values = np.zeros((0, 0), np.float32)
        for index in np.unique(self.places[:, 0]):
            vectors, rows = self.parts[index].vectors(name), self.places[:, 0] == index
            if not len(values):
                values = np.empty((len(self.places), vectors.shape[1]), np.float32)
            if vectors.shape[1] != values.shape[1]:
                raise foreign_part(self.parts[index])
            values[rows] = vectors[self.places[rows, 1]]
        return values

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def select(self, rows: NDArray[Any]) -> "FamiliesOnDisk":
        """The rows that a mask or an index array picks. Nothing is read."""
        return replace(self, places=self.places[rows])
