"""One Parquet file of a feature folder: the columns that describe its rows, and its families."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from spectral_trust.errors import InputError
from spectral_trust.exchange import Exchange
from spectral_trust.features.passages import sentence_codes
from spectral_trust.fingerprints import digest
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.tables.rows import Row

if TYPE_CHECKING:
    from spectral_trust.features.extraction import Extracted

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
    }
)
VECTOR = pa.list_(pa.float32())


def row_key(row: Row) -> str:
    """A fingerprint of all in a row that its features depend on, which its label is not."""
    content = {field.name: getattr(row, field.name) for field in fields(Exchange)}
    return digest({name: value for name, value in sorted(content.items()) if value})


def row_columns(rows: Sequence[Row], errors: Sequence[str | None]) -> pa.Table:
    """The columns that describe ``rows``; ``errors`` says why a row has no features."""
    records = [
        {
            "row": row.number,
            "id": _valid(row.id),
            "group": _valid(row.group),
            "prompt_digest": digest([row.prompt, row.tools]),
            "label": row.label,
            "error": error and _valid(error),
            "key": "" if row.error else row_key(row),
            "sentences": [] if row.group_given or row.tools else sentence_codes(row.passages),
        }
        for row, error in zip(rows, errors, strict=True)
    ]
    return pa.Table.from_pylist(records, ROW_COLUMNS)


def _valid(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def encode_part(rows: Sequence[Row], results: Sequence["Extracted | str"]) -> bytes:
    """A chunk's results as bytes that a worker can send to ``FolderUpdate.add``.

    A result is a row's features, or the reason why it has none.
    """
    good = [result for result in results if not isinstance(result, str)]
    table = row_columns(rows, [result if isinstance(result, str) else None for result in results])
    for name in good[0].features if good else ():
        vectors = [None if isinstance(r, str) else r.features[name] for r in results]
        table = table.append_column(name, pa.array(vectors, VECTOR))
    return to_parquet(table, {"layers": good[0].layers, "heads": good[0].heads} if good else {})


def to_parquet(table: pa.Table, about: Mapping[str, Any]) -> bytes:
    """``table`` as a file with ``about`` in its metadata. Features do not compress."""
    sink = pa.BufferOutputStream()
    table = table.replace_schema_metadata({_METADATA: json.dumps(about)})
    pq.write_table(table, sink, use_dictionary=False, compression="none", write_page_checksum=True)
    return bytes(sink.getvalue())


def from_parquet(content: bytes) -> tuple[pa.Table, dict[str, Any]]:
    """The table and the metadata that ``to_parquet`` was given."""
    table = pq.ParquetFile(pa.BufferReader(content)).read()
    return table, json.loads(table.schema.metadata[_METADATA])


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
