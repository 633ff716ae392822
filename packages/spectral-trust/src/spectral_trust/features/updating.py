"""Bringing a folder of features up to date with a table, computing only what it lacks.

Features are found by their row's key, so every step can be repeated after a kill.
"""

import hashlib
import logging
import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeAlias

import pyarrow as pa

from spectral_trust import migrations
from spectral_trust.errors import NO_MEMORY, InputError, RowError
from spectral_trust.families.family import Family
from spectral_trust.features.manifest import (
    DETECTOR,
    EVALUATION_PAGES,
    MANIFEST,
    PROBES,
    Manifest,
    has_manifest,
    read_manifest,
    write_manifest,
)
from spectral_trust.features.parts import (
    ROW_COLUMNS,
    VECTOR,
    Part,
    foreign_part,
    free_paths,
    part_paths,
    row_columns,
    row_key,
    skipped_rows,
    source_digest,
    write_part,
)
from spectral_trust.features.states import STATES, states_path
from spectral_trust.files import write_file, write_together
from spectral_trust.fingerprints import digest
from spectral_trust.jobs.resuming import Summary, checked, exclusive
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.tables.rows import Row

if TYPE_CHECKING:
    from spectral_trust.features.reduction import Extracted

# A row's vectors, or the content of its file of token states.
Stored: TypeAlias = "Extracted | bytes"
# Vectors of rows that have left the table wait in this subfolder, in case the rows come back.
# Token states hold the response's text, so they leave with their row.
UNUSED = "_unused"
# The columns of a part, and the stacks of families that `fit` and `evaluate` know by name.
_RESERVED_NAMES = {*ROW_COLUMNS.names, "default", "attention", "hybrid"}
_log = logging.getLogger(__name__)


class FolderUpdate:
    """One run of ``features``: enter it, ``begin``, ``add`` the rows of ``todo``, and ``finish``.

    Args:
        folder: A new folder, or one that an earlier run wrote for some of these rows.
        rows: The whole table.
        kind: The kind of head that the features are for.
        families: For probes, the families that this run computes.
        max_length: The limit on a row's tokens.
        detector: The file's content of the detector whose head reads the rows, if one does.

    Attributes:
        todo: The rows whose features the folder lacks; of identical rows, the first.
    """

    def __init__(
        self,
        folder: Path,
        rows: Sequence[Row],
        kind: str,
        families: Sequence[Family] = (),
        max_length: int | None = None,
        detector: bytes | None = None,
    ) -> None:
        self.folder, self._rows, self._kind, self._detector = folder, rows, kind, detector
        self._has_states, self._settings = kind != PROBES, digest([max_length])
        self._fingerprint = hashlib.sha256(detector).hexdigest() if detector else None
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
            self.todo = self._lacking()
            self._lock = lock.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def begin(self, model: ModelIdentity) -> None:
        """Claim the folder for ``model``, and refuse if it belongs to another."""
        if earlier := self._earlier:
            earlier.model.require(model, str(self.folder))
            if (dtype := earlier.model.dtype) != model.dtype:
                raise self._refusal(f"was begun in {dtype}", "use that dtype, or ")
            if earlier.version == 1:
                self._keep_version_1()
            else:
                model = earlier.model
        self._manifest = Manifest(
            model, self._kind, self._families, self._settings, self._fingerprint, None
        )
        if self.todo:
            write_manifest(self.folder, self._manifest)
        if self._detector:
            write_file(self.folder / DETECTOR, self._detector)
        if (self.folder / migrations.WORD_INDEX).exists():
            wanted = {states_path(self.folder, row_key(row)): row for row in self.todo}
            migrations.adopt_word_states(self.folder, model.to_json(), wanted)
            adopted = [row for path, row in wanted.items() if path.exists()]
            self._write_rows(adopted, [None] * len(adopted))
            self.todo = [row for path, row in wanted.items() if not path.exists()]
        self._paths = list(islice(free_paths(self.folder), len(self.todo)))

    def add(self, index: int, rows: Sequence[Row], results: Sequence["Stored | RowError"]) -> int:
        """Store the ``results`` of the ``rows`` in chunk number ``index``, and return how many."""
        errors = [str(result) if isinstance(result, RowError) else None for result in results]
        table, shape = row_columns(rows, errors, self._has_states), {}
        for row, result in zip(rows, results, strict=True):
            if isinstance(result, bytes):
                write_file(states_path(self.folder, row_key(row)), result)
        vectors = [None if isinstance(x, RowError | bytes) else x for x in results]
        if first := next(filter(None, vectors), None):
            shape = {"layers": first.layers, "heads": first.heads}
            for name in first.features:
                column = pa.array([one and one.features[name] for one in vectors], VECTOR)
                table = table.append_column(name, column)
        write_part(self._paths[index], table, shape, self._manifest)
        return len(rows)

    def finish(self) -> Summary:
        """Give the stored rows the table's labels, groups and lines, and close the folder."""
        write_manifest(self.folder, self._manifest)
        lacking = self._place_rows()
        in_use = {states_path(self.folder, key) for key in self._by_key}
        for path in set((self.folder / STATES).glob("*")) - in_use:
            path.unlink()
        # A row that is still lacking did not fit in memory, and the next run tries it again.
        failed = [row for row in self._rows if row.error] + lacking
        self._write_rows(failed, [row.error or NO_MEMORY for row in failed])
        parts = [Part.open(path) for path in part_paths(self.folder)]
        skipped = skipped_rows(parts)
        if len(skipped) == len(self._rows) and not part_paths(self.folder / UNUSED):
            for path in [*(part.path for part in parts), self.folder / MANIFEST]:
                path.unlink()  # nothing to keep, so leave the folder free for a new try
            (self.folder / DETECTOR).unlink(missing_ok=True)
        else:
            listed = {part.path.name: part.fingerprint for part in parts}
            if self._earlier and listed != self._earlier.parts:
                self._remove_pages()
            write_manifest(self.folder, replace(self._manifest, parts=listed))
        lines = {number for number, _ in skipped}
        labels = [row.label for row in self._rows if row.number not in lines]
        summary = Summary(self.folder, len(self._rows), skipped, labels.count(1), labels.count(0))
        return checked(summary)

    def _refusal(self, fact: str, remedy: str = "") -> InputError:
        return InputError(f"{self.folder} {fact}; {remedy}write to another folder")

    def _earlier_run(self) -> Manifest | None:
        if not has_manifest(self.folder):
            if part_paths(self.folder):
                raise self._refusal("holds Parquet parts that are not features")
            return None
        earlier = read_manifest(self.folder)
        if earlier.has_states != self._has_states:
            raise self._refusal(
                f"holds features of {'words' if earlier.has_states else 'whole answers'}"
            )
        if (earlier.kind, earlier.detector) != (self._kind, self._fingerprint):
            raise self._refusal("holds features for another detector")
        if earlier.version > 1 and earlier.settings != self._settings:
            raise self._refusal("holds features made with other settings")
        return earlier

    def _lacking(self) -> list[Row]:
        """The rows to compute. A table with no source in the folder is taken for a mistake."""
        earlier, parts = self._earlier, self._parts()
        stored = {source for part in parts for source in part.rows["prompt_digest"].to_pylist()}
        stored.update(row["prompt_digest"] for row in (earlier.listed_rows if earlier else ()))
        wanted = {source_digest(rows[0], self._has_states) for rows in self._by_key.values()}
        if stored and stored.isdisjoint(wanted):
            raise self._refusal(
                "holds features of other rows", "fit and evaluate take several, so "
            )
        others = {}
        if earlier and earlier.version > 1:
            others = {n: f for n, f in earlier.families.items() if n not in self._families}
            self._families = {**earlier.families, **self._families}
        done = {key for part in parts for key in self._reusable(part)}
        todo = [rows[0] for key, rows in self._by_key.items() if key not in done]
        if others and todo:
            fact = f"also holds the family {min(others)}, which this run would not compute"
            raise self._refusal(fact, "ask for it too, or ")
        return todo

    def _reusable(self, part: Part) -> dict[str, int]:
        """Where in ``part`` each key's result is, if computing it again would give the same."""
        versions = {name: family.version for name, family in self._families.items()}
        if "key" not in part.rows.column_names or not (
            versions.items() <= part.about["families"].items()
        ):
            return {}
        keys, errors = (part.rows[name].to_pylist() for name in ("key", "error"))
        return {
            key: at
            for at, (key, error) in enumerate(zip(keys, errors, strict=True))
            if key and error != NO_MEMORY
            if error or not self._has_states or states_path(self.folder, key).exists()
        }

    def _place_rows(self) -> list[Row]:
        """Rewrite the parts that do not describe their rows as the table does.

        A result that several parts hold is taken from the first. Returns the rows that none holds.
        """
        waiting, set_aside = dict(self._by_key), 0
        for part in self._parts(delete_damaged=True):
            stored, errors = self._reusable(part), part.rows["error"].to_pylist()
            placed = [(row, at) for key, at in stored.items() for row in waiting.pop(key, ())]
            rows, positions = [row for row, _ in placed], [at for _, at in placed]
            gone = [at for key, at in stored.items() if key not in self._by_key and not errors[at]]
            columns = row_columns(rows, [errors[at] for at in positions], self._has_states)
            in_use = part.path.parent == self.folder
            if columns.equals(part.rows) if in_use else gone and not placed:
                continue
            # Every copy is written before its source is replaced, so a kill loses nothing.
            if gone and not self._has_states:
                set_aside += len(gone) if in_use else 0
                self._copy(part, gone, part.rows.take(gone), next(free_paths(self.folder / UNUSED)))
            if placed:
                path = part.path if in_use else next(free_paths(self.folder))
                self._copy(part, positions, columns, path)
            if not (placed and in_use):
                part.path.unlink()
        if set_aside:
            message = "%d stored rows are not in this table; their features wait in %s"
            _log.warning(message, set_aside, self.folder / UNUSED)
        return [row for rows in waiting.values() for row in rows]

    def _copy(self, part: Part, positions: list[int], rows: pa.Table, path: Path) -> None:
        """Write the vectors at ``positions`` of ``part`` to ``path``, described by ``rows``."""
        vectors = part.read(list(self._families))
        for name in self._families:
            rows = rows.append_column(name, vectors[name].take(positions))
        write_part(path, rows, part.about, self._manifest)

    def _write_rows(self, rows: Sequence[Row], errors: Sequence[str | None]) -> None:
        """Add a part of ``rows`` that have no vectors."""
        if rows:
            table = row_columns(rows, errors, self._has_states)
            write_part(next(free_paths(self.folder)), table, {}, self._manifest)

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
            raise self._refusal("has format version 1")
        write_file(kept / MANIFEST, manifest)
        for path in [*part_paths(folder), *folder.glob(EVALUATION_PAGES)]:
            shutil.move(path, kept / path.name)
        _log.warning("the features of format version 1 are now in %s, which opens as before", kept)
