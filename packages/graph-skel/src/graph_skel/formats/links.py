"""The ``links`` array as sparse matrices, decoded a slice at a time.

Sixteen million links take several gigabytes as Python objects, and 256 MB as arrays.
"""

import re
from collections.abc import Iterator, Mapping
from operator import attrgetter

import msgspec
import numpy as np
from scipy.sparse import csr_array

from graph_skel.errors import GraphFormatError

MAX_LINKS = 64_000_000
# Small enough for a slice's objects to stay in the processor's cache.
SLICE_BYTES = 1 << 18

_BETWEEN_OBJECTS = re.compile(rb"\}\s*,")
_ITEM = re.compile(r"`\$\[(\d+)\]")


class _Link(msgspec.Struct, gc=False):
    source: str | int
    target: str | int
    weight: float


_decode = msgspec.json.Decoder(list[_Link], strict=False).decode


def decode_links(
    raw: memoryview, index: Mapping[str, int], size: int
) -> tuple[csr_array, csr_array]:
    """Signed and absolute weights, ``[target, source]``, given each id's node."""
    if raw[:1] != b"[":
        raise GraphFormatError('"links" is not an array')
    lookup: dict[str | int, int] = {int(i): n for i, n in index.items() if _is_integer(i)}
    lookup.update(index.items())
    pieces, count = [], 0
    for links in _slices(raw):
        pieces.append(_columns(links, lookup, count))
        if (count := count + len(links)) > MAX_LINKS:
            raise GraphFormatError(f"more than {MAX_LINKS:,} links, which is the limit")
    targets, sources, values = map(np.concatenate, zip(*pieces, strict=True))
    del pieces
    weights = csr_array((values, (targets, sources)), shape=(size, size))
    if weights.nnz < count:
        return weights, csr_array((np.abs(values), (targets, sources)), shape=(size, size))
    return weights, csr_array((np.abs(weights.data), weights.indices, weights.indptr), (size, size))


def _is_integer(text: str) -> bool:
    return text.isdecimal() and len(text) <= 18


def _slices(raw: memoryview) -> Iterator[list[_Link]]:
    """The links of a JSON array whose syntax has been checked."""
    start, reach, done = 1, SLICE_BYTES, 0
    while start < len(raw):
        cut = _BETWEEN_OBJECTS.search(raw, start + reach)
        end = cut.end() if cut else len(raw)
        try:
            links = _decode(b"".join([b"[", raw[start : end - 1], b"]"]))
        except msgspec.ValidationError as error:
            place = _ITEM.sub(lambda m: f"`links[{done + int(m[1])}]", str(error))  # noqa: B023
            raise GraphFormatError(place) from None
        except msgspec.DecodeError:
            if not cut:
                raise
            reach = 2 * (end - start)  # the cut fell inside a string or a nested object
            continue
        yield links
        start, reach, done = end, SLICE_BYTES, done + len(links)


def _columns(
    links: list[_Link], lookup: Mapping[str | int, int], first: int
) -> tuple[np.ndarray, ...]:
    try:
        ends = [
            np.fromiter(map(lookup.__getitem__, map(attrgetter(end), links)), np.int32, len(links))
            for end in ("target", "source")
        ]
    except KeyError as error:
        (name,) = error.args
        at = next(i for i, link in enumerate(links) if name in (link.source, link.target))
        raise GraphFormatError(f'links[{first + at}] names "{name}", which is no node') from None
    weights = np.fromiter(map(attrgetter("weight"), links), np.float64, len(links))
    if not np.isfinite(weights).all():
        at = int(np.argmin(np.isfinite(weights)))
        raise GraphFormatError(f"links[{first + at}] has weight {weights[at]}; it must be finite")
    return (*ends, weights)
