"""Bringing a folder of features up to date with a table, computing only what it lacks.

Features are found by their row's key, so every step can be repeated after a kill.
"""

import logging
import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Self

from spectral_trust.errors import NO_MEMORY, InputError
from spectral_trust.families.family import Family
from spectral_trust.features.folder import foreign_part
from spectral_trust.features.manifest import (
    EVALUATION_PAGES,
    MANIFEST,
    WORD_INDEX,
    Manifest,
    part_paths,
    read_manifest,
    require_same_model,
    write_manifest,
)
from spectral_trust.features.parts import (
    ROW_COLUMNS,
    Part,
    from_parquet,
    row_columns,
    row_key,
    skipped_rows,
)
from spectral_trust.features.placing import UNUSED, free_paths, place_rows, reusable, write_part
from spectral_trust.files import write_file, write_together
from spectral_trust.fingerprints import digest
from spectral_trust.jobs.resuming import Summary, checked, exclusive
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.tables.rows import Row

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
            require_same_model(earlier.model, model, self.folder)
            if earlier.version == 1:
                self._keep_version_1()
            else:
                model = earlier.model
        self._manifest = Manifest(model, self._families, self._settings, None)
        self._paths = list(islice(free_paths(self.folder), len(self.todo)))
        if self.todo:
            write_manifest(self.folder, self._manifest)

    def add(self, index: int, chunk: bytes) -> None:
        """Store what ``encode_part`` made of the run's chunk number ``index``."""
        write_part(self._paths[index], *from_parquet(chunk), self._manifest)

    def finish(self) -> Summary:
        """Give the stored rows the table's labels, groups and lines, and close the folder."""
        write_manifest(self.folder, self._manifest)
        stored = self._parts(delete_damaged=True)
        lacking, set_aside = place_rows(self.folder, self._manifest, stored, self._by_key)
        if set_aside:
            message = "%d stored rows are not in this table; their features wait in %s"
            _log.warning(message, set_aside, self.folder / UNUSED)
        # A row that is still lacking did not fit in memory, and the next run tries it again.
        if failed := [row for row in self._rows if row.error] + lacking:
            table = row_columns(failed, [row.error or NO_MEMORY for row in failed])
            write_part(next(free_paths(self.folder)), table, {}, self._manifest)
        parts = [Part.open(path) for path in part_paths(self.folder)]
        skipped = skipped_rows(parts)
        if len(skipped) == len(self._rows) and not part_paths(self.folder / UNUSED):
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
        if not any((self.folder / name).exists() for name in (MANIFEST, WORD_INDEX)):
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
        others = {}
        if earlier and earlier.version > 1:
            others = {n: f for n, f in earlier.families.items() if n not in self._families}
            self._families = {**earlier.families, **self._families}
        done = {key for part in parts for key in reusable(part, self._families)}
        todo = [rows[0] for key, rows in self._by_key.items() if key not in done]
        if others and todo:
            raise InputError(
                f"{self.folder} also holds the family {min(others)}, which this run would not "
                "compute; pass it in families=, or change --out"
            )
        return todo

    def _parts(self, delete_damaged: bool = False) -> list[Part]:
        """The readable parts, those in use first. The rows of a damaged one are computed anew."""
        parts = []
        for path in part_paths(self.folder) + part_paths(self.folder / UNUSED):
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

    def _remove_pages(self) -> None:
        """An evaluation of the earlier rows must not stay beside the new ones."""
        # A page with a numbered name has been kept aside already.
        if pages := [
            path.name for path in self.folder.glob(EVALUATION_PAGES) if len(path.suffixes) == 1
        ]:
            write_together(self.folder, {}, stale=pages)

    def _keep_version_1(self) -> None:
        """Version 1 does not say which responses it holds, so its rows cannot be used again."""
        # It goes beside the folder and not into it, since it may name a local model's path.
        folder, manifest = self.folder.resolve(), (self.folder / MANIFEST).read_bytes()
        kept = folder.with_name(f"{folder.name}.version-1")
        if (kept / MANIFEST).exists() and (kept / MANIFEST).read_bytes() != manifest:
            raise InputError(f"{self.folder} has format version 1; change --out")
        write_file(kept / MANIFEST, manifest)
        for path in [*part_paths(folder), *folder.glob(EVALUATION_PAGES)]:
            shutil.move(path, kept / path.name)
        _log.warning("the features of format version 1 are now in %s, which opens as before", kept)
