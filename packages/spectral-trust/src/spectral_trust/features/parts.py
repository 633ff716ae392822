"""The Parquet files of a feature folder: the columns that describe rows, and their families."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from spectral_trust.errors import InputError
from spectral_trust.features.manifest import FORMAT_VERSION, Manifest
from spectral_trust.features.passages import sentence_codes
from spectral_trust.files import write_file
from spectral_trust.fingerprints import digest
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.tables.cells import as_text
from spectral_trust.tables.rows import Row

FeatureRows = NDArray[np.float32]

_METADATA = b"spectral_trust"
ROW_COLUMNS = pa.schema(
    {
        "row": pa.int64(),
        "id": pa.string(),
        "group": pa.string(),
        "prompt_digest": pa.string(),
        "label": pa.int8(),
        "error": pa.string(),
        "key": pa.string(),  # this and the next are new in version 2
        "sentences": pa.list_(pa.int64()),
        "label_spans": pa.list_(pa.list_(pa.int64())),  # this and the next in version 3
        "task_name": pa.string(),
    }
)
VECTOR = pa.list_(pa.float32())
_CONTENT = (
    *("passage_indices", "passages", "prompt", "question"),
    *("raw_prompt", "response", "response_ids", "tools"),
)


def row_key(row: Row) -> str:
    """A fingerprint of all in a row that its features depend on, which its label is not."""
    return digest({name: value for name in _CONTENT if (value := getattr(row, name))})


def source_digest(row: Row, has_states: bool) -> str:
    """Equal for rows that answer from one source: their passages, or for probes their prompt."""
    return digest(sorted(row.passages) if has_states else [row.prompt, row.tools])


def row_columns(rows: Sequence[Row], errors: Sequence[str | None], has_states: bool) -> pa.Table:
    """The columns that describe ``rows``; ``errors`` says why a row has no features."""
    records = [
        {
            "row": row.number,
            "id": _valid(row.id),
            "group": _valid(row.group),
            "prompt_digest": source_digest(row, has_states),
            "label": row.label,
            "error": error and _valid(error),
            "key": "" if row.error else row_key(row),
            "sentences": []
            if row.group_given or (row.tools and not has_states)
            else sentence_codes(row.passages),
            "label_spans": row.spans,
            "task_name": _valid(as_text(row.cell("task"))),
        }
        for row, error in zip(rows, errors, strict=True)
    ]
    return pa.Table.from_pylist(records, ROW_COLUMNS)


def _valid(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def part_paths(folder: Path) -> list[Path]:
    """The parts that lie in ``folder``, whether or not its manifest lists them."""
    return sorted(folder.glob("part-*.parquet"))


def free_paths(folder: Path) -> Iterator[Path]:
    """The names of parts that ``folder`` does not have, from the lowest."""
    paths = (folder / f"part-{index:05}.parquet" for index in count())
    return (path for path in paths if not path.exists())


def write_part(path: Path, table: pa.Table, shape: Mapping[str, Any], manifest: Manifest) -> None:
    """Write a part with every column, so that all parts form one table.

    ``shape`` gives the model's ``layers`` and ``heads``, unless no row has vectors.
    """
    types = {field.name: field.type for field in ROW_COLUMNS} | dict.fromkeys(
        manifest.families, VECTOR
    )
    columns = {
        name: table[name] if name in table.column_names else pa.nulls(len(table), kind)
        for name, kind in types.items()
    }
    about = {
        "format_version": FORMAT_VERSION,
        "model": manifest.model.to_json(),
        "settings": manifest.settings,
        "families": {name: family.version for name, family in manifest.families.items()},
        **{key: shape[key] for key in ("layers", "heads") if key in shape},
    }
    sink, table = (
        pa.BufferOutputStream(),
        pa.table(columns, metadata={_METADATA: json.dumps(about)}),
    )
    # Features do not compress.
    pq.write_table(table, sink, use_dictionary=False, compression="none", write_page_checksum=True)
    write_file(path, bytes(sink.getvalue()))


@dataclass(frozen=True)
class Part:
    """A part whose metadata and row columns have been read, and whose families have not."""

    path: Path
    about: dict[str, Any]
    model: ModelIdentity
    rows: pa.Table
    families: list[str]
    modified: int

    @classmethod
    def open(cls, path: Path) -> "Part":
        """Read all but the features of the file at ``path``."""
        with _opened(path) as file:
            about, names = json.loads(file.metadata.metadata[_METADATA]), file.schema_arrow.names
            rows = file.read([name for name in ROW_COLUMNS.names if name in names], False)
            families = [name for name in names if name not in ROW_COLUMNS.names]
            model = ModelIdentity.from_json(about["model"])
            return cls(path, about, model, rows, families, path.stat().st_mtime_ns)

    @property
    def fingerprint(self) -> str:
        """Differs between parts of other rows, labels, models or settings."""
        names = [name for name in self.rows.column_names if name != "sentences"]
        return digest([self.about, self.families, self.rows.select(names).to_pydict()])

    def read(self, families: Sequence[str]) -> pa.Table:
        """The columns of ``families``."""
        with _opened(self.path) as file:
            table = file.read(list(families), use_threads=False)
        if self.path.stat().st_mtime_ns != self.modified:
            raise InputError(f"{self.path} changed while it was being read; try again")
        return table

    def vectors(self, family: str) -> NDArray[np.float32]:
        """One family's features, ``(rows without an error, features)``."""
        usable = self.rows["error"].null_count
        [column] = self.read([family])[family].chunks
        values = column.flatten().to_numpy()
        return np.reshape(values, (usable, -1))


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            yield file
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged; delete it and run `gsp-cli features` again"
        ) from error


def skipped_rows(parts: Sequence[Part]) -> list[tuple[int, str]]:
    """The line and the cause of each row without features."""
    records = (row for part in parts for row in part.rows.select(["row", "error"]).to_pylist())
    return sorted((row["row"], row["error"]) for row in records if row["error"] is not None)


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
