"""Array types, and small operations for which NumPy has no fast call."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Indexes = NDArray[np.int64]
Numbers = NDArray[np.uint32]

NO_HASHES: Hashes = np.empty(0, np.uint64)


def among(values: NDArray[Any], known: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each of `values`, which may be in any order, is in the sorted `known`."""
    if not len(known):
        return np.zeros(len(values), np.bool_)
    found: NDArray[np.bool_] = known.take(known.searchsorted(values), mode="clip") == values
    return found


def run_starts(ordered: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each value differs from the one before."""
    starts = np.empty(len(ordered), np.bool_)
    starts[:1] = True
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    return starts


def runs_in(ordered: NDArray[Any]) -> tuple[Indexes, Indexes]:
    """Where each run of equal values starts, and its length."""
    starts = np.flatnonzero(run_starts(ordered))
    return starts, np.diff(starts, append=len(ordered))


def expanded(starts: Indexes, stops: Indexes) -> tuple[Indexes, Indexes]:
    """For each number in each range: which range it is in, and the number."""
    sizes = stops - starts
    ranges = np.repeat(np.arange(len(sizes)), sizes)
    return ranges, np.arange(len(ranges)) + (stops - np.cumsum(sizes))[ranges]


def portions(costs: Indexes, budget: int) -> Iterator[slice]:
    """Consecutive stretches of `costs`, each adding up to about `budget`."""
    start = 0
    for last in np.flatnonzero(np.diff(np.cumsum(costs) // budget, append=-1)).tolist():
        yield slice(start, last + 1)
        start = last + 1
