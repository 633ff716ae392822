"""The rows of a table as a model's tokens."""

import logging
from dataclasses import replace
from typing import TypeAlias

import torch

from graph_skel.models.patching import in_batches
from graph_skel.models.transformer import Transformer
from graph_skel.models.vocabulary import Vocabulary
from graph_skel.tracing.request import Request, read_request
from graph_skel.tracing.settings import TraceSettings
from graph_skel.tracing.task.table import Table

#: By their numbers in the table.
Rows: TypeAlias = dict[int, Request]
#: The next token's probabilities take about as much memory as this many more tokens would.
_LOGITS_COST = 16

logger = logging.getLogger(__name__)


def tokenised(table: Table, vocabulary: Vocabulary, settings: TraceSettings) -> Rows:
    """A request for each row that the model can take."""
    if settings.chat:
        vocabulary.as_chat("")  # a model without a template is no fault of a row
    rows = {}
    for number, (prompt, baseline, target, against) in table.rows.items():
        with table.skipping(number):
            own = replace(
                settings, baseline=baseline, target=target, against=against, measure=table.measure
            )
            rows[number] = read_request(vocabulary, prompt, own)
    table.require_rows(len(rows))
    return rows


def settled(table: Table, rows: Rows, transformer: Transformer) -> Rows:
    """``rows``, each with its answer. The model is run only on those whose answer depends on it."""
    found = {}
    for number, request in rows.items():
        if not request.needs_probabilities:
            with table.skipping(number):
                found[number] = request.settled(None)
    asking = [number for number, request in rows.items() if request.needs_probabilities]
    asking.sort(key=lambda number: len(rows[number].token_ids))
    longest = max((len(rows[number].token_ids) for number in asking), default=0)
    for part in in_batches(len(asking), longest + _LOGITS_COST):
        requests = [rows[number] for number in asking[part]]
        sides = [[each.token_ids for each in requests]]
        if not requests[0].settings.target:
            sides.append([each.baseline_ids for each in requests])
        probabilities = torch.stack(list(map(transformer.next_probabilities, sides)), dim=1)
        for number, request, own in zip(asking[part], requests, probabilities, strict=True):
            with table.skipping(number):
                found[number] = request.settled(own)
    table.require_rows(len(found))
    if noted := sorted(number for number, request in found.items() if request.note):
        others = f"; so too in {len(noted) - 1:,} more rows" if noted[1:] else ""
        logger.warning("%s, row %d: %s%s", table.place, noted[0], found[noted[0]].note, others)
    return dict(sorted(found.items()))
