"""Stored features in memory: ``Features``, from one folder or several."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from spectral_trust.errors import InputError
from spectral_trust.families.catalogue import FAMILIES
from spectral_trust.families.family import Family
from spectral_trust.features.manifest import PROBES, Folders, Manifest, read_manifest
from spectral_trust.features.parts import (
    FamiliesOnDisk,
    FeatureRows,
    Part,
    open_parts,
    skipped_rows,
)
from spectral_trust.features.passages import Codes, joined_by_passage
from spectral_trust.features.states import states_path
from spectral_trust.models.identity import ModelIdentity

if TYPE_CHECKING:
    from pandas import DataFrame

FeatureSource: TypeAlias = "Features | Folders"
Spans: TypeAlias = Sequence[Sequence[int]]
_NAME_LEVELS = ("family", "layer", "head", "metric")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Features:
    """The usable rows of one or more folders, in the order of their tables.

    Attributes:
        folder: The first of the folders; ``other_folders`` has the rest.
        model: The model that the features are of.
        layers: The numbers of its attention layers.
        heads: The heads in each.
        ids: Each row's id, ``(rows,)``.
        groups: Rows of one group belong in one fold. Where the table gave none, rows that share
            a passage or a tool have one group.
        prompt_digests: Equal for rows with the same prompt and tools.
        labels: 1 for hallucinated, 0 for faithful and -1 for no label.
        families: Each family's features, ``(rows, features)``; ``to_frame`` names the columns.
        skipped: The line in its table, and the cause, of each row without features.
        definitions: Each family, in the version that was computed.
        sentences: Codes of the sentences that each row without a given group was shown.
            ``None`` if they are not known, as in a folder of format version 1.
        kind: The kind of head that they are for. Only ``probes`` have ``families`` and ``layers``.
        states: For the other kinds, each row's file of token states.
        spans: Each row's hallucinated characters, or ``None`` where only its label is known.
        tasks: Each row's ``task`` column, or ``""``.
        detector: The fingerprint of the detector whose head read the rows, if one did.
    """

    folder: Path
    model: ModelIdentity
    layers: list[int]
    heads: int
    ids: NDArray[np.str_]
    groups: NDArray[np.str_]
    prompt_digests: NDArray[np.str_]
    labels: NDArray[np.int64]
    families: Mapping[str, FeatureRows] = field(repr=False)
    skipped: list[tuple[int, str]]
    definitions: Mapping[str, Family] = field(default_factory=lambda: FAMILIES, repr=False)
    sentences: Sequence[Codes] | None = field(default=None, repr=False)
    kind: str = PROBES
    states: Sequence[Path] = field(default=(), repr=False)
    spans: Sequence[Spans | None] = field(default=(), repr=False)
    tasks: Sequence[str] = field(default=(), repr=False)
    detector: str | None = None
    other_folders: Sequence[Path] = ()

    def select(self, rows: NDArray[Any]) -> "Features":
        """The rows that a mask or an index array picks."""
        families, picked = self.families, np.arange(len(self.labels))[rows]

        def taken(values: Any) -> Any:
            return values and [values[row] for row in picked]

        return replace(
            self,
            ids=self.ids[rows],
            groups=self.groups[rows],
            prompt_digests=self.prompt_digests[rows],
            labels=self.labels[rows],
            families=families.select(rows)
            if isinstance(families, FamiliesOnDisk)
            else {name: values[rows] for name, values in families.items()},
            sentences=taken(self.sentences),
            states=taken(self.states),
            spans=taken(self.spans),
            tasks=taken(self.tasks),
        )

    def require(self, family: Family, owner: str) -> None:
        """Refuse unless these features hold ``family`` in its version, which ``owner`` needs."""
        if family.name not in self.families:
            raise InputError(f"{owner} needs the family {family.name}, which {self.folder} lacks")
        if (held := self.definitions[family.name].version) != family.version:
            raise InputError(
                f"{owner} has version {family.version} of the family {family.name}, and "
                f"{self.folder} has version {held}; compute both with one release"
            )

    def to_frame(self, families: str | Sequence[str] | None = None) -> "DataFrame":
        """The features of ``families``, or of all, as a DataFrame whose index is the ids.

        Its columns have four levels: family, layer, head and metric. A number that is not of one
        layer or one head has a missing value in that level.
        """
        import pandas as pd

        values = {name: self.families[name] for name in _chosen(self, families)}
        names = pd.DataFrame(
            [
                (name, *column)
                for name, held in values.items()
                for column in self.definitions[name].columns(self.layers, self.heads, held.shape[1])
            ],
            columns=_NAME_LEVELS,
        )
        columns = pd.MultiIndex.from_frame(names.astype({"layer": "Int64", "head": "Int64"}))
        index = pd.Index(self.ids, name="id")
        return pd.DataFrame(np.hstack(list(values.values())), index, columns, copy=False)


def load_features(folder: Folders, families: str | Sequence[str] | None = None) -> Features:
    """Read what ``extract_features`` wrote.

    Args:
        folder: A folder of features, or a list of folders for one model.
        families: The names of the families to read; by default all that every folder holds.

    Returns:
        The rows that have features, as NumPy arrays.
    """
    features = open_features(folder)
    return replace(
        features, families={n: features.families[n] for n in _chosen(features, families)}
    )


def open_features(source: FeatureSource) -> Features:
    """As ``load_features``, but a family stays on disk until it is looked up."""
    if isinstance(source, Features):
        return source
    listed: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if not listed or not all(isinstance(folder, str | os.PathLike) for folder in listed):
        raise InputError("expected a folder of features, a list of such folders, or Features")
    folders = list({Path(folder).resolve(): Path(folder) for folder in listed}.values())
    manifests = {folder: read_manifest(folder) for folder in folders}
    definitions = _common_families(manifests)
    parts: list[Part] = []
    rows: list[dict[str, Any]] = []
    for folder, manifest in manifests.items():
        own = open_parts(folder, manifest)
        rows += manifest.listed_rows or _usable_rows(folder, own, len(parts), manifest.has_states)
        parts += own

    def column(name: str) -> NDArray[Any]:
        return np.array([row[name] for row in rows])

    sentences = [np.array(row.get("sentences", ()), np.int64) for row in rows]
    first = manifests[folders[0]]
    shape = {} if first.has_states else parts[rows[0]["place"][0]].about
    return Features(
        folder=folders[0],
        model=first.model,
        layers=shape.get("layers", []),
        heads=shape.get("heads", 0),
        ids=column("id"),
        groups=joined_by_passage(column("group"), sentences),
        prompt_digests=column("prompt_digest"),
        labels=np.array([-1 if row["label"] is None else row["label"] for row in rows], np.int64),
        families=FamiliesOnDisk(list(definitions), parts, column("place")) if definitions else {},
        skipped=skipped_rows(parts),
        definitions=definitions,
        sentences=sentences if all(m.version > 1 for m in manifests.values()) else None,
        kind=first.kind,
        states=[row["states"] for row in rows if "states" in row],
        spans=[row.get("label_spans") for row in rows],
        tasks=[row.get("task_name") or "" for row in rows],
        detector=first.detector,
        other_folders=folders[1:],
    )


def _chosen(features: Features, families: str | Sequence[str] | None) -> list[str]:
    if not features.families:
        raise InputError(f"{features.folder} holds features of words, not of whole answers")
    names = [families] if isinstance(families, str) else list(families or features.families)
    if absent := [name for name in names if name not in features.families]:
        held = ", ".join(features.families)
        raise InputError(f"{features.folder} has no family {absent[0]!r}; it has {held}")
    return names


def require_alike(
    one: Manifest | Features, other: Manifest | Features, folder: Path, other_folder: Path
) -> None:
    """Refuse two folders' features unless they were read in one way."""
    one.model.require(other.model, str(folder))
    if (one.kind, one.detector) != (other.kind, other.detector):
        raise InputError(f"{folder} and {other_folder} hold features for different detectors")


def _common_families(manifests: Mapping[Path, Manifest]) -> dict[str, Family]:
    """The families that all folders hold in one version, if the folders are of one model."""
    (first_folder, first), *others = manifests.items()
    common = dict(first.families)
    for folder, manifest in others:
        require_alike(manifest, first, folder, first_folder)
        versions = {name: family.version for name, family in manifest.families.items()}
        common = {name: f for name, f in common.items() if versions.get(name) == f.version}
        if not (common or first.has_states):
            raise InputError(f"{first_folder} and {folder} have no family in common")
    if left_out := {name for m in manifests.values() for name in m.families} - common.keys():
        names = ", ".join(sorted(left_out))
        _log.warning("left out, since not every folder holds them in one version: %s", names)
    return common


def _usable_rows(
    folder: Path, parts: Sequence[Part], first: int, has_states: bool
) -> list[dict[str, Any]]:
    """The rows with features, by line. ``first`` is the number to give the first of ``parts``."""
    rows = []
    for index, part in enumerate(parts, first):
        usable = part.rows.filter(part.rows["error"].is_null())
        records = usable.select([n for n in usable.column_names if n != "sentences"]).to_pylist()
        rows += [record | {"place": (index, at)} for at, record in enumerate(records)]
        if records and "sentences" in usable.column_names:
            for row, codes in zip(
                rows[-len(records) :], usable["sentences"].to_numpy(), strict=True
            ):
                row["sentences"] = codes
    for row in rows if has_states else ():
        row["states"] = states_path(folder, row["key"])
    if not rows:
        line, cause = skipped_rows(parts)[0]
        raise InputError(f"{folder} has no usable row; row {line}: {cause}")
    return sorted(rows, key=lambda row: row["row"])
