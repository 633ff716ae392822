"""Bringing a folder of features up to date with a table, computing only what it lacks.

Features are found by their row's key, so every step can be repeated after a kill. Those of rows
that have left the table wait in a subfolder, in case the rows come back.
"""

import logging
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from spectral_trust.capture.identity import ModelIdentity
from spectral_trust.errors import NO_MEMORY, InputError
from spectral_trust.families.family import Family
from spectral_trust.features.folder import foreign_part
from spectral_trust.features.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    Manifest,
    part_name,
    part_paths,
    read_manifest,
    write_manifest,
)
from spectral_trust.features.parts import (
    ROW_COLUMNS,
    VECTOR,
    Part,
    from_parquet,
    row_columns,
    row_key,
    skipped_rows,
    to_parquet,
)
from spectral_trust.files import write_file, write_together
from spectral_trust.fingerprints import digest
from spectral_trust.jobs.resuming import Summary, checked, exclusive
from spectral_trust.tables.rows import Row

_UNUSED = "_unused"
# What `evaluate` writes into the folder.
_PAGES = "_evaluation*.html"
# The columns of a part, and the stacks of families that `fit` and `evaluate` know by name.
_RESERVED_NAMES = {*ROW_COLUMNS.names, "default", "attention", "hybrid"}
_log = logging.getLogger(__name__)


class FolderUpdate:
    """One run of ``features``: enter it, ``begin``, ``add`` the rows of ``todo``, and ``finish``.

    Args:
        folder: A new folder, or one that an earlier run wrote for some of these rows.
        rows: The whole table.
        families: The ``Family`` objects that this run computes.
        settings: JSON values of the options that features depend on.

    Attributes:
        todo: The rows whose features the folder lacks; of identical rows, the first.
        model: The identity of the folder's model, if the folder is not new.
    """

    def __init__(
        self, folder: Path, rows: Sequence[Row], families: Sequence[Family], settings: object
    ) -> None:
        self.folder, self._rows, self._settings = folder, rows, digest(settings)
        self._families = {family.name: family for family in families}
        if taken := self._families.keys() & _RESERVED_NAMES:
            raise InputError(f'a family cannot be called "{min(taken)}", which has another meaning')
        self._set_aside = 0
        self._by_key: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            if not row.error:
                self._by_key[row_key(row)].append(row)

    def __enter__(self) -> Self:
        with ExitStack() as lock:
            lock.enter_context(exclusive(self.folder, self.folder))
            self._earlier = self._earlier_run()
            self.model = self._earlier.model if self._earlier else None
            self.todo = self._lacking()
            self._lock = lock.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def begin(self, model: ModelIdentity) -> None:
        """Claim the folder for ``model``, and refuse if it belongs to another."""
        earlier = self._earlier
        if earlier:
            earlier.model.require(model, str(self.folder))
            if earlier.model.dtype != model.dtype:
                raise InputError(
                    f"{self.folder} was begun in {earlier.model.dtype}; "
                    "use that dtype, or change --out"
                )
            if earlier.version == 1:
                self._keep_version_1()
            else:
                model = earlier.model
        self._manifest = Manifest(model, self._families, self._settings, None)
        self._paths = list(islice(_free_paths(self.folder), len(self.todo)))
        if self.todo:
            write_manifest(self.folder, self._manifest)

    def add(self, index: int, chunk: bytes) -> None:
        """Store what ``encode_part`` made of the run's chunk number ``index``."""
        self._write(self._paths[index], *from_parquet(chunk))

    def finish(self) -> Summary:
        """Give the stored rows the table's labels, groups and lines, and close the folder."""
        write_manifest(self.folder, self._manifest)
        waiting = dict(self._by_key)
        for part in self._parts(delete_damaged=True):
            self._revise(part, waiting)
        if self._set_aside:
            _log.warning(
                "%d stored rows are not in this table; their features wait in %s",
                self._set_aside,
                self.folder / _UNUSED,
            )
        # A row that is still waiting did not fit in memory, and the next run tries it again.
        failed = [row for row in self._rows if row.error] + list(chain(*waiting.values()))
        if failed:
            table = row_columns(failed, [row.error or NO_MEMORY for row in failed])
            self._write(next(_free_paths(self.folder)), table, {})
        parts = [Part.open(path) for path in part_paths(self.folder)]
        skipped = skipped_rows(parts)
        if len(skipped) == len(self._rows) and not part_paths(self.folder / _UNUSED):
            for path in [*(part.path for part in parts), self.folder / MANIFEST]:
                path.unlink()  # nothing to keep, so leave the folder free for a new try
        else:
            listed = {part.path.name: part.fingerprint for part in parts}
            if self._earlier and listed != self._earlier.parts:
                self._remove_pages()
            write_manifest(self.folder, replace(self._manifest, parts=listed))
        lines = {number for number, _ in skipped}
        labels = [row.label for row in self._rows if row.number not in lines]
        summary = Summary(self.folder, len(self._rows), skipped, labels.count(1), labels.count(0))
        return checked(summary)

    def _earlier_run(self) -> Manifest | None:
        if not (self.folder / MANIFEST).exists():
            if part_paths(self.folder):
                raise InputError(
                    f"{self.folder} holds Parquet parts that are not features; change --out"
                )
            return None
        earlier = read_manifest(self.folder)
        if earlier.version > 1 and earlier.settings != self._settings:
            raise InputError(f"{self.folder} holds features made with other settings; change --out")
        return earlier

    def _lacking(self) -> list[Row]:
        """The rows to compute. A table with no prompt in the folder is taken for a mistake."""
        earlier, parts = self._earlier, self._parts()
        stored = {prompt for part in parts for prompt in part.rows["prompt_digest"].to_pylist()}
        wanted = {digest([rows[0].prompt, rows[0].tools]) for rows in self._by_key.values()}
        if stored and stored.isdisjoint(wanted):
            raise InputError(
                f"{self.folder} holds features of other rows; change --out "
                "(fit and evaluate take several folders)"
            )
        done = {key for part in parts for key in self._reusable(part)}
        todo = [rows[0] for key, rows in self._by_key.items() if key not in done]
        others = earlier.families.keys() - self._families.keys() if earlier else set()
        if earlier and earlier.version > 1 and others:
            if todo:
                raise InputError(
                    f"{self.folder} also holds the family {min(others)}, which this run would not "
                    "compute; pass it in families=, or change --out"
                )
            self._families = earlier.families
        return todo

    def _parts(self, delete_damaged: bool = False) -> list[Part]:
        """The readable parts, those in use first. The rows of a damaged one are computed anew."""
        parts = []
        for path in part_paths(self.folder) + part_paths(self.folder / _UNUSED):
            try:
                parts.append(Part.open(path))
            except InputError:
                if delete_damaged:
                    path.unlink()
        if self._earlier and self._earlier.version > 1:
            for part in parts:
                self._require_own(part, self._earlier)
        return parts

    def _require_own(self, part: Part, manifest: Manifest) -> None:
        part.model.require(manifest.model, str(part.path))
        if part.about.get("settings") != self._settings or part.model.dtype != manifest.model.dtype:
            raise foreign_part(part)

    def _reusable(self, part: Part) -> dict[str, int]:
        """Where in ``part`` each key's result is, if computing it again would give the same."""
        if not self._versions().items() <= part.about.get("families", {}).items():
            return {}
        rows = enumerate(part.rows.select(["key", "error"]).to_pylist())
        return {row["key"]: at for at, row in rows if row["key"] and row["error"] != NO_MEMORY}

    def _versions(self) -> dict[str, int]:
        return {name: family.version for name, family in self._families.items()}

    def _revise(self, part: Part, waiting: dict[str, list[Row]]) -> None:
        """Give ``part`` those ``waiting`` rows that it has results for; set its others aside."""
        stored, errors = self._reusable(part), part.rows["error"].to_pylist()
        placed = [(row, at) for key, at in stored.items() for row in waiting.pop(key, ())]
        gone = [at for key, at in stored.items() if key not in self._by_key and not errors[at]]
        columns = row_columns([row for row, _ in placed], [errors[at] for _, at in placed])
        in_use = part.path.parent == self.folder
        if columns.equals(part.rows) if in_use else not placed and gone:
            return
        features = part.read(list(self._families)) if placed or gone else None
        if features and gone:
            self._set_aside += len(gone) * in_use
            unused = _beside(part.rows.take(gone), features.take(gone))
            self._write(next(_free_paths(self.folder / _UNUSED)), unused, part.about)
        if features and placed:
            path = part.path if in_use else next(_free_paths(self.folder))
            self._write(path, _beside(columns, features.take([at for _, at in placed])), part.about)
        if not (placed and in_use):
            part.path.unlink()

    def _write(self, path: Path, table: pa.Table, shape: Mapping[str, Any]) -> None:
        """Write a part with a column for every family, so that all parts form one table."""
        columns = {name: table[name] for name in ROW_COLUMNS.names} | {
            name: table[name] if name in table.column_names else pa.nulls(len(table), VECTOR)
            for name in self._families
        }
        about = {
            "format_version": FORMAT_VERSION,
            "model": self._manifest.model.to_json(),
            "settings": self._settings,
            "families": self._versions(),
            **{key: shape[key] for key in ("layers", "heads") if key in shape},
        }
        write_file(path, to_parquet(pa.table(columns), about))

    def _remove_pages(self) -> None:
        """An evaluation of the earlier rows must not stay beside the new ones."""
        # A page with a numbered name has been kept aside already.
        if pages := [path.name for path in self.folder.glob(_PAGES) if len(path.suffixes) == 1]:
            write_together(self.folder, {}, stale=pages)

    def _keep_version_1(self) -> None:
        """Version 1 does not say which responses it holds, so its rows cannot be used again."""
        # It goes beside the folder and not into it, since it may name a local model's path.
        folder, manifest = self.folder.resolve(), (self.folder / MANIFEST).read_bytes()
        kept = folder.with_name(f"{folder.name}.version-1")
        if (kept / MANIFEST).exists() and (kept / MANIFEST).read_bytes() != manifest:
            raise InputError(f"{self.folder} has format version 1; change --out")
        write_file(kept / MANIFEST, manifest)
        for path in [*part_paths(folder), *folder.glob(_PAGES)]:
            shutil.move(path, kept / path.name)
        _log.warning("the features of format version 1 are now in %s, which opens as before", kept)


def _free_paths(folder: Path) -> Iterator[Path]:
    paths = (folder / part_name(index) for index in count())
    return (path for path in paths if not path.exists())


def _beside(rows: pa.Table, features: pa.Table) -> pa.Table:
    return pa.table(rows.columns + features.columns, rows.column_names + features.column_names)
