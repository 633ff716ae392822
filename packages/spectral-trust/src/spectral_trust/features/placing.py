"""Giving stored features the rows that a table has now, with their labels, groups and lines."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa

from spectral_trust.errors import NO_MEMORY
from spectral_trust.families.family import Family
from spectral_trust.features.manifest import FORMAT_VERSION, Manifest, part_name
from spectral_trust.features.parts import ROW_COLUMNS, VECTOR, Part, row_columns, to_parquet
from spectral_trust.files import write_file
from spectral_trust.tables.rows import Row

# Features of rows that have left the table wait in this subfolder, in case the rows come back.
UNUSED = "_unused"


def reusable(part: Part, families: Mapping[str, Family]) -> dict[str, int]:
    """Where in ``part`` each key's result is, if computing it again would give the same."""
    if not _versions(families).items() <= part.about.get("families", {}).items():
        return {}
    rows = enumerate(part.rows.select(["key", "error"]).to_pylist())
    return {row["key"]: at for at, row in rows if row["key"] and row["error"] != NO_MEMORY}


def place_rows(
    folder: Path, manifest: Manifest, parts: Sequence[Part], by_key: Mapping[str, list[Row]]
) -> tuple[list[Row], int]:
    """Rewrite those of ``parts`` that do not describe their rows as the table does.

    Args:
        folder: The folder that the parts are in, or in whose ``UNUSED`` they are.
        manifest: Its manifest.
        parts: All parts. A result that several hold is taken from the first.
        by_key: The table's rows by their ``row_key``.

    Returns:
        The rows that no part has a result for, and how many stored rows were set aside.
    """
    waiting, set_aside = dict(by_key), 0
    for part in parts:
        stored, errors = reusable(part, manifest.families), part.rows["error"].to_pylist()
        placed = [(row, at) for key, at in stored.items() for row in waiting.pop(key, ())]
        gone = [at for key, at in stored.items() if key not in by_key and not errors[at]]
        columns = row_columns([row for row, _ in placed], [errors[at] for _, at in placed])
        in_use = part.path.parent == folder
        unchanged = columns.equals(part.rows) if in_use else bool(gone) and not placed
        if unchanged:
            continue
        # Every copy is written before its source is replaced, so a kill loses nothing.
        if gone:
            set_aside += len(gone) if in_use else 0
            _copy(part, gone, part.rows.take(gone), next(free_paths(folder / UNUSED)), manifest)
        if placed:
            path = part.path if in_use else next(free_paths(folder))
            _copy(part, [at for _, at in placed], columns, path, manifest)
        if not (placed and in_use):
            part.path.unlink()
    return [row for rows in waiting.values() for row in rows], set_aside


def write_part(path: Path, table: pa.Table, shape: Mapping[str, Any], manifest: Manifest) -> None:
    """Write a part with a column for every family, so that all parts form one table.

    ``shape`` gives the model's ``layers`` and ``heads``, unless no row has features.
    """
    columns = {name: table[name] for name in ROW_COLUMNS.names} | {
        name: table[name] if name in table.column_names else pa.nulls(len(table), VECTOR)
        for name in manifest.families
    }
    about = {
        "format_version": FORMAT_VERSION,
        "model": manifest.model.to_json(),
        "settings": manifest.settings,
        "families": _versions(manifest.families),
        **{key: shape[key] for key in ("layers", "heads") if key in shape},
    }
    write_file(path, to_parquet(pa.table(columns), about))


def free_paths(folder: Path) -> Iterator[Path]:
    """The names of parts that ``folder`` does not have, from the lowest."""
    paths = (folder / part_name(index) for index in count())
    return (path for path in paths if not path.exists())


def _copy(part: Part, positions: list[int], rows: pa.Table, path: Path, manifest: Manifest) -> None:
    """Write the features at ``positions`` of ``part`` to ``path``, described by ``rows``."""
    features = part.read(list(manifest.families)).take(positions)
    table = pa.table(rows.columns + features.columns, rows.column_names + features.column_names)
    write_part(path, table, part.about, manifest)


def _versions(families: Mapping[str, Family]) -> dict[str, int]:
    return {name: family.version for name, family in families.items()}
