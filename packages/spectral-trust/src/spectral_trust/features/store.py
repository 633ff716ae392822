"""The folder of features: a manifest, and one Parquet file for each chunk of rows."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from spectral_trust.capture.identity import ModelIdentity
from spectral_trust.errors import NO_MEMORY, InputError, first_line
from spectral_trust.families.catalogue import FAMILIES
from spectral_trust.files import json_text, write_file
from spectral_trust.fingerprints import digest
from spectral_trust.tables.rows import Row

if TYPE_CHECKING:
    from spectral_trust.features.extraction import Extracted

FORMAT_VERSION = 1
# Parquet readers skip names that begin with "_", so the folder opens as one table.
MANIFEST = "_manifest.json"
_METADATA = b"spectral_trust"
_ROW_COLUMNS = {
    "row": pa.int64(),
    "id": pa.string(),
    "group": pa.string(),
    "prompt_digest": pa.string(),
    "label": pa.int8(),
    "error": pa.string(),
}


@dataclass(frozen=True)
class Manifest:
    """Which model and rows a folder is for, and how many parts it has when finished."""

    model: ModelIdentity
    source: str
    parts: int


@dataclass(frozen=True)
class Features:
    """The usable rows of a folder, in the table's order. A label of -1 is no label."""

    folder: Path
    model: ModelIdentity
    layers: list[int]
    heads: int
    ids: NDArray[np.str_]
    groups: NDArray[np.str_]
    prompt_digests: NDArray[np.str_]
    labels: NDArray[np.int64]
    families: dict[str, NDArray[np.float32]]
    skipped: list[tuple[int, str]]

    def select(self, rows: NDArray[Any]) -> "Features":
        """The rows that a mask or an index array picks."""
        return replace(
            self,
            ids=self.ids[rows],
            groups=self.groups[rows],
            prompt_digests=self.prompt_digests[rows],
            labels=self.labels[rows],
            families={name: values[rows] for name, values in self.families.items()},
        )


def part_path(folder: Path, index: int) -> Path:
    """Where chunk ``index`` is kept."""
    return folder / f"part-{index:05}.parquet"


def is_done(folder: Path, index: int) -> bool:
    """Whether chunk ``index`` is stored, with no row that more memory would have saved."""
    try:
        errors = pq.read_table(part_path(folder, index), columns=["error"])["error"]
    except (pa.ArrowException, OSError):
        return False
    return NO_MEMORY not in errors.to_pylist()


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Claim ``folder`` for a run."""
    write_file(folder / MANIFEST, json_text({"format_version": FORMAT_VERSION, **asdict(manifest)}))


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a folder that ``features`` has begun."""
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is not a folder of features; make one with `gsp-cli features`")
    try:
        stored = json.loads(path.read_bytes())
        version = int(stored["format_version"])
        if version <= FORMAT_VERSION:
            return Manifest(
                ModelIdentity(**stored["model"]), stored["source"], int(stored["parts"])
            )
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({first_line(error)})") from error
    raise InputError(f"{folder} has format version {version}; upgrade spectral-trust to read it")


def encode_part(
    rows: Sequence[Row], results: Sequence["Extracted | str"], model: ModelIdentity
) -> bytes:
    """One chunk as Parquet. A bad row has its ``error``, and null for every family."""
    good = [None if isinstance(result, str) else result for result in results]
    cells = {
        "row": [row.number for row in rows],
        "id": [_valid(row.id) for row in rows],
        "group": [_valid(row.group) for row in rows],
        "prompt_digest": [digest([row.prompt, row.tools]) for row in rows],
        "label": [row.label for row in rows],
        "error": [_valid(result) if isinstance(result, str) else None for result in results],
    }
    columns = {name: pa.array(cells[name], kind) for name, kind in _ROW_COLUMNS.items()}
    for name in FAMILIES:
        vectors = [result and result.features[name] for result in good]
        columns[name] = pa.array(vectors, pa.list_(pa.float32()))
    shape = next(({"layers": r.layers, "heads": r.heads} for r in good if r), {})
    metadata = json.dumps({"format_version": FORMAT_VERSION, "model": asdict(model), **shape})
    sink = pa.BufferOutputStream()
    table = pa.table(columns, metadata={_METADATA: metadata})
    pq.write_table(table, sink, use_dictionary=False, write_page_checksum=True)
    return bytes(sink.getvalue())


def _valid(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def read_parts(folder: Path, *, families: bool = True) -> tuple[pa.Table, dict[str, Any]]:
    """All rows of a finished folder, in no particular order, and the parts' metadata."""
    manifest = read_manifest(folder)
    paths = [part_path(folder, index) for index in range(manifest.parts)]
    if missing := sum(not path.exists() for path in paths):
        raise InputError(
            f"{folder} lacks {missing} of its {len(paths)} parts; run `gsp-cli features` again"
        )
    tables = []
    metadata: dict[str, Any] = {}
    for path in paths:
        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as file:
                tables.append(file.read(None if families else list(_ROW_COLUMNS)))
                metadata |= json.loads(file.metadata.metadata[_METADATA])
            model = ModelIdentity(**metadata["model"])
        except (pa.ArrowException, OSError, KeyError, TypeError) as error:
            message = f"{path} is damaged; delete it and run `gsp-cli features` again"
            raise InputError(message) from error
        model.require(manifest.model, str(path))
    return pa.concat_tables(tables), metadata


def skipped_rows(table: pa.Table) -> list[tuple[int, str]]:
    """The line and the cause of each row without features."""
    pairs = zip(table["row"].to_pylist(), table["error"].to_pylist(), strict=True)
    return sorted((number, cause) for number, cause in pairs if cause is not None)


def load_features(folder: str | Path) -> Features:
    """Open what ``extract_features`` wrote."""
    folder = Path(folder)
    table, metadata = read_parts(folder)
    skipped = skipped_rows(table)
    table = table.filter(table["error"].is_null())
    if not len(table):
        raise InputError(f"{folder} has no usable row; row {skipped[0][0]}: {skipped[0][1]}")
    order = np.argsort(table["row"].to_numpy())
    return Features(
        folder=folder,
        model=read_manifest(folder).model,
        layers=metadata["layers"],
        heads=metadata["heads"],
        ids=np.array(table["id"].to_pylist())[order],
        groups=np.array(table["group"].to_pylist())[order],
        prompt_digests=np.array(table["prompt_digest"].to_pylist())[order],
        labels=table["label"].fill_null(-1).to_numpy().astype(np.int64)[order],
        families={
            name: np.stack(table[name].to_numpy()[order])
            for name in FAMILIES
            if name in table.column_names
        },
        skipped=skipped,
    )
