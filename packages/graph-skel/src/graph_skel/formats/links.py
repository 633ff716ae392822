"""The ``links`` array as sparse matrices, decoded a slice at a time.

Sixteen million links take several gigabytes as Python objects, and 256 MB as arrays.
"""

import re
from array import array
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import msgspec
import numpy as np
from scipy.sparse import csr_array

from graph_skel.errors import GraphFormatError

MAX_LINKS = 64_000_000
# Far beyond any activation. With weights below its inverse taken as 0, ratios stay finite.
MAX_WEIGHT = 1e100
# Small enough for a slice's objects to stay in the processor's cache.
SLICE_BYTES = 1 << 18

_BETWEEN_OBJECTS = re.compile(rb"\}\s*,")
_INTEGER = re.compile(r"0|[1-9][0-9]{0,17}")


def decode_links(
    raw: memoryview, index: Mapping[str, int], size: int
) -> tuple[csr_array, csr_array]:
    """Signed and absolute weights, ``[target, source]``, given each id's node."""
    if raw[0] != ord("["):
        raise GraphFormatError('"links" is not an array')
    node_of: dict[str | int, int] = {int(i): n for i, n in index.items() if _INTEGER.fullmatch(i)}
    node_of.update(index.items())
    targets, sources, numbers = array("i"), array("i"), array("d")
    for links in _slices(raw, node_of):
        targets.fromlist([node_of[link.target] for link in links])
        sources.fromlist([node_of[link.source] for link in links])
        numbers.fromlist([link.weight for link in links])
        if len(numbers) > MAX_LINKS:
            raise GraphFormatError(f"more than {MAX_LINKS:,} links, which is the limit")
    values, ends = np.asarray(numbers), (np.asarray(targets), np.asarray(sources))
    values[np.abs(values) < 1 / MAX_WEIGHT] = 0
    if not (sane := np.abs(values) <= MAX_WEIGHT).all():
        at = int(sane.argmin())
        raise GraphFormatError(
            f"links[{at}] has weight {values[at]}; expected a finite number within {MAX_WEIGHT}"
        )
    weights = csr_array((values, ends), shape=(size, size))
    if weights.nnz < len(values):
        return weights, csr_array((np.abs(values), ends), shape=(size, size))
    return weights, csr_array((np.abs(weights.data), weights.indices, weights.indptr), (size, size))


def _slices(raw: memoryview, ids: Iterable[str | int]) -> Iterator[list[Any]]:
    """The links of a JSON array whose syntax has been checked."""
    # With the ids as a Literal, msgspec returns the strings we hold rather than making new ones.
    node_id: Any = Literal[tuple(ids)]
    fields = [("source", node_id), ("target", node_id), ("weight", float)]
    link: Any = msgspec.defstruct("Link", fields, gc=False)
    decode = msgspec.json.Decoder(list[link], strict=False).decode
    start, reach, done = 1, SLICE_BYTES, 0
    while start < len(raw):
        cut = _BETWEEN_OBJECTS.search(raw, start + reach)
        end = cut.end() if cut else len(raw)
        try:
            links = decode(b"".join([b"[", raw[start : end - 1], b"]"]))
        except msgspec.ValidationError as error:
            raise GraphFormatError(_placed(str(error), done)) from None
        except msgspec.DecodeError:
            if not cut:
                raise
            reach = 2 * (end - start)  # the cut fell inside a string or a nested object
            continue
        yield links
        start, reach, done = end, SLICE_BYTES, done + len(links)


def _placed(message: str, first: int) -> str:
    """msgspec's complaint about a slice, in terms of the whole array."""
    if not (parts := re.fullmatch(r"(.*) - at `\$\[(\d+)\](.*)`", message, re.DOTALL)):
        return f"links: {message}"
    problem = re.sub(r"^Invalid enum value", "no node has the id", parts[1])
    return f"links[{first + int(parts[2])}]{parts[3]}: {problem}"
