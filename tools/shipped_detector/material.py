"""Reading all the labelled rows once, into a folder that later runs reuse."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import torch

from spectral_trust.features.states import read_states, states_path
from spectral_trust.files import write_file
from spectral_trust.fingerprints import digest
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.models.prefixes import common_length
from spectral_trust.tables.forms import read_exchange
from spectral_trust.text.statements import read_statements
from spectral_trust.words.attention import AnswerAttention, AttentionReader
from spectral_trust.words.head import WordHead
from spectral_trust.words.layout import Layout
from spectral_trust.words.responses import ReadResponse
from spectral_trust.words.token_features import token_features
from tools.shipped_detector.folds import NamedResponse

TASKS = ("qa", "summary", "data2txt")
# The share of epochs that draw each kind of extra row, and a planted error's weight.
PLANTED_SHARE, BRIEF_SHARE, EXTRA_SHARE, PLANTED_EMPHASIS = 0.2, 0.8, 0.3, 3.0
# A planted error is read up to this many tokens past it. The rest is taken from the original.
AFTER_EDIT = 10


def labelled(rows: Sequence[dict], reader: tuple, identity: ModelIdentity, folder: Path) -> list:
    """``rows`` as ``NamedResponse`` objects; those that ``folder`` lacks are read first."""
    keys = {row["id"]: digest([identity.to_json(), vars(read_exchange(row))]) for row in rows}
    layout, attention_reader = Layout(*reader), AttentionReader(*reader, batch_size=8)
    for source in (list(same) for _, same in groupby(rows, lambda row: row["context"])):
        if not all(states_path(folder, keys[row["id"]]).exists() for row in source):
            print("reading", source[0]["id"], file=sys.stderr)
            for row, read in zip(
                source, read_source(source, layout, attention_reader), strict=True
            ):
                write_file(states_path(folder, keys[row["id"]]), WordHead.pack(read).to_bytes())
    return [_labelled(row, partial(_read, states_path(folder, keys[row["id"]]))) for row in rows]


def read_source(
    rows: Sequence[dict], layout: Layout, attention_reader: AttentionReader
) -> Iterator[ReadResponse]:
    """The answers to one context, none of which is too long to be read in one piece."""
    passages = [rows[0]["context"]]
    excerpt = layout.excerpt(passages, read_statements(passages))
    replies = [layout.answers(row["question"], row["response"])[0] for row in rows]
    places = {row["id"]: place for place, row in enumerate(rows)}
    originals = [places[row.get("original", row["id"])] for row in rows]
    inputs, borrowed = [], []
    for reply, original in zip(replies, originals, strict=True):
        other = replies[original].ids
        start = common_length(reply.ids, other)
        borrowed.append(
            max(common_length(reply.ids[start:][::-1], other[start:][::-1]) - AFTER_EDIT, 0)
        )
        inputs.append(
            layout.sequence(excerpt, replace(reply, ids=reply.ids[: len(reply.ids) - borrowed[-1]]))
        )
    read = dict(attention_reader(inputs))
    for place, reply in enumerate(replies):
        attention = _continued(read[place], read[originals[place]], borrowed[place])
        features, _ = token_features(excerpt, reply, attention)
        yield ReadResponse(reply.text, features, reply.offsets, reply.owners, reply.sentences)


def _read(path: Path) -> ReadResponse:
    return WordHead.unpack(read_states(path))


def _continued(start: AnswerAttention, original: AnswerAttention, count: int) -> AnswerAttention:
    if not count:
        return start
    names = ("weights", "sources", "hidden")
    joined = {n: torch.cat([getattr(start, n), getattr(original, n)[-count:]]) for n in names}
    return replace(start, **joined)


def _labelled(row: dict, read: partial) -> NamedResponse:
    spans = [(span["start"], span["end"]) for span in row["spans"]] if "spans" in row else None
    usual = NamedResponse(
        read, row["label"], spans, str(row["group"]), name=row["id"], task=row["task"]
    )
    is_brief = row["task"].startswith("brief")
    if "original" in row:
        share = BRIEF_SHARE if is_brief else PLANTED_SHARE
        return replace(usual, share=share, emphasis=PLANTED_EMPHASIS)
    if row["task"] in TASKS:
        return usual
    return replace(usual, share=BRIEF_SHARE if is_brief else EXTRA_SHARE)
