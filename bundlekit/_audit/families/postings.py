"""Which few earlier tasks each task is worth comparing with, found without looking at every pair."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bundlekit._audit.families.samples import Sample
from bundlekit._fingerprint.arrays import Indexes, runs_in
from bundlekit._fingerprint.stoplists import is_stock

_CANDIDATES = 4
_SLICE = 1 << 19
_SMALL_SAMPLE = 4


class Sharing(NamedTuple):
    pairs: Indexes
    """`later << 32 | earlier`."""
    stock: set[int]
    """Shared values that are on the stop-lists."""
    common: set[int]
    """Those, and the values that a crowd holds."""


def flattened(samples: Sequence[Sample]) -> tuple[NDArray[np.uint32], Indexes]:
    values = np.frombuffer(b"".join([sample.packed for sample in samples]), np.uint32)
    return values, np.fromiter(map(len, samples), np.int64, len(samples))


def sharing(samples: Sequence[Sample], crowd: int, boundary: int | None) -> Sharing:
    """Each holder of a value votes for its first holder and for the one before itself; rare values weigh most.

    With a `boundary`, only those from there on vote, and only for those before it.
    """
    values, sizes = flattened(samples)
    stock: set[int] = set()
    common: set[int] = set()
    pairs: Indexes = np.empty(0, np.int64)
    votes: NDArray[Any] = np.empty(0)
    weights: NDArray[Any] = np.empty(0)
    for held, rows in _slices(values, sizes):
        starts, counts = runs_in(held)
        is_listed = counts > 1
        is_listed[is_listed] = is_stock(held[starts[is_listed]].astype(np.uint64))
        stock.update(held[starts[is_listed]].tolist())
        common.update(held[starts[is_listed | (counts >= crowd)]].tolist())
        places, voted = neighbours(rows, starts, counts, boundary)
        weight = np.repeat(np.where(is_listed, 0, 1 / counts), counts)[places]
        pairs, inverse = np.unique(np.concatenate([pairs, voted]), return_inverse=True)
        votes = np.bincount(inverse, np.concatenate([votes, weight > 0]))
        weights = np.bincount(inverse, np.concatenate([weights, weight]))
    # Among millions of 32-bit values, one in common is mostly chance.
    kept = votes >= np.where(np.minimum(sizes[pairs >> 32], sizes[pairs & 0xFFFFFFFF]) <= _SMALL_SAMPLE, 1, 2)
    return Sharing(_heaviest(pairs[kept], weights[kept]), stock, common)


def common_values(samples: Sequence[Sample], crowd: int) -> set[int]:
    values = np.sort(flattened(samples)[0])
    starts, counts = runs_in(values)
    return set(values[starts[counts >= crowd]].tolist())


def neighbours(rows: Indexes, starts: Indexes, counts: Indexes, boundary: int | None = None) -> tuple[Indexes, Indexes]:
    """Pairs each row with the first of its run and the last before it. Gives the later row's place, and the pair."""
    places, first = np.arange(len(rows)), np.repeat(starts, counts)
    if boundary is None:
        before, votes = places - 1, places > first
    else:
        before = np.maximum.accumulate(np.where(rows < boundary, places, -1))
        votes = (rows >= boundary) & (before >= first)
    twice = votes & (before > first)
    later = np.concatenate([places[votes], places[twice]])
    return later, rows[later] << 32 | rows[np.concatenate([first[votes], before[twice]])]


def _slices(values: NDArray[np.uint32], sizes: Indexes) -> Iterator[tuple[Indexes, Indexes]]:
    """Values in order, each with its holder, a share of them at a time."""
    count = min(256, 1 << (len(values) // _SLICE).bit_length())
    shares, ends = values.astype(np.uint8) & np.uint8(count - 1), np.cumsum(sizes)
    for share in range(count):
        places = np.flatnonzero(shares == share)
        keys = values[places].astype(np.int64) << 31 | ends.searchsorted(places, "right")
        keys.sort()
        yield keys >> 31, keys & 0x7FFFFFFF


def _heaviest(pairs: Indexes, weights: NDArray[np.float64]) -> Indexes:
    pairs = pairs[np.lexsort((-weights, pairs >> 32))]
    starts, counts = runs_in(pairs >> 32)
    return pairs[np.arange(len(pairs)) - np.repeat(starts, counts) < _CANDIDATES]
