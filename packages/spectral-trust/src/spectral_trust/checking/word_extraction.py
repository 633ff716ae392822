"""From a table of contexts, responses and spans to a folder of token features."""

from pathlib import Path
from typing import Any

from spectral_trust.checking import word_folder
from spectral_trust.checking.responses import ReadResponse
from spectral_trust.checking.word_reader import ResponseReader
from spectral_trust.errors import InputError
from spectral_trust.features.manifest import EVALUATION_PAGES, MANIFEST, require_same_model
from spectral_trust.features.passages import sentence_codes
from spectral_trust.features.run import loaded_model
from spectral_trust.files import write_together
from spectral_trust.fingerprints import digest
from spectral_trust.jobs.resuming import Progress, Summary, checked, exclusive, plan_chunks
from spectral_trust.models import Model, Tokenizer
from spectral_trust.models.identity import identify
from spectral_trust.models.loading import ModelSource
from spectral_trust.tables.cells import as_text
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.records import TableLike
from spectral_trust.tables.rows import Row, read_rows


def extract_word_features(
    answers: TableLike,
    reader: ModelSource | Model,
    out: str | Path,
    *,
    tokenizer: Tokenizer = None,
    columns: Columns | None = None,
    batch_size: int = 8,
    progress: Progress | None = None,
) -> Summary:
    """Write the features of each token of each response into the folder ``out``.

    Only rows that the folder lacks are computed, so running again finishes a killed run, adds new
    rows, or takes in corrected labels.

    Args:
        answers: A table's file, a DataFrame or a list of dicts, with ``context`` (or ``messages``),
            ``response`` and ``spans``.
        reader: Any causal model: a name, a folder, ``ModelSettings``, or a loaded model.
        out: The folder, for ``fit_word_detector`` and ``evaluate_words``.
        tokenizer: A loaded model's tokenizer; by default it is loaded by the model's name.
        columns: The names of the table's columns, where they are not the usual ones.
        batch_size: The most responses in one forward pass.
        progress: Called with the rows done and the rows in all.

    Returns:
        How many rows there are of each label, and which were skipped.
    """
    folder, rows = Path(out), read_rows(answers, columns)
    if (folder / MANIFEST).exists():
        raise InputError(
            f"{folder} holds features of whole answers; change --out, or pass --no-words"
        )
    model, tokenizer = loaded_model(reader, tokenizer)
    read, identity = ResponseReader(model, tokenizer, batch_size), identify(model, tokenizer)
    with exclusive(folder, folder):
        before = None
        if word_folder.holds_words(folder):
            earlier, before = word_folder.read_index(folder)
            require_same_model(earlier, identity, folder)
            identity = earlier
        keys = {row.number: word_folder.content_key(identity, row) for row in rows if not row.error}
        if before and {entry["key"] for entry in before}.isdisjoint(keys.values()):
            raise InputError(f"{folder} holds features of other rows; change --out")
        missing = {k for k in keys.values() if not word_folder.row_path(folder, k).exists()}
        todo = list({key: row for row in rows if (key := keys.get(row.number)) in missing}.values())
        if todo:
            word_folder.write_index(folder, identity, None)
        causes, done = {}, len(rows) - len(todo)
        for chunk in ([todo[at] for at in positions] for positions in plan_chunks(todo)):
            for row, result in zip(chunk, read(chunk), strict=True):
                if isinstance(result, ReadResponse):
                    word_folder.write_row(folder, keys[row.number], result)
                else:
                    causes[keys[row.number]] = str(result)
            if progress:
                progress(done := done + len(chunk), len(rows))
        errors = {row.number: row.error or causes.get(keys[row.number]) for row in rows}
        entries = [_entry(row, keys[row.number]) for row in rows if not errors[row.number]]
        if entries != before:
            write_together(folder, {}, stale=[page.name for page in folder.glob(EVALUATION_PAGES)])
        word_folder.write_index(folder, identity, entries)
    labels = [entry["label"] for entry in entries]
    skipped = [(number, error) for number, error in errors.items() if error]
    return checked(Summary(folder, len(rows), skipped, labels.count(1), labels.count(0)))


def _entry(row: Row, key: str) -> dict[str, Any]:
    return {
        "key": key,
        "id": row.id,
        "group": row.group,
        "context": digest(sorted(row.passages)),
        "sentences": [] if row.group_given else sentence_codes(row.passages),
        "task": as_text(row.cell("task")),
        "label": row.label,
        "spans": row.spans and [list(span) for span in row.spans],
    }
