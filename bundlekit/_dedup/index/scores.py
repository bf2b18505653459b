"""From the values that an index's documents hold to their hits on each target, and to who held a value first."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bundlekit._fingerprint.arrays import Hashes, Indexes, Numbers, expanded, portions, runs_in
from bundlekit._fingerprint.postings import Postings
from bundlekit._util.workers import cached_property

_PORTION = 1 << 20
_LAST_RANK = 0xFFFFFFFF


class Scored(NamedTuple):
    """Each document and each target that it has enough of, sorted, with the hits.

    `new` is by place in those arrays, and has the target's places that no earlier such document held.
    """

    documents: Indexes
    targets: Indexes
    hits: Indexes
    new: dict[int, Numbers]


class Scorer:
    """For one search. Only the `wanted` targets are scored.

    A *slot* is one value of one target. A *holding* is what one document has of one group of the postings, and it
    makes a *claim* on each target of that group.
    """

    def __init__(self, postings: Postings, wanted: NDArray[np.bool_]) -> None:
        self._postings, self._wanted = postings, wanted
        self._group_starts = postings.group_starts.astype(np.int64)
        self._slots = np.append(0, np.cumsum(np.diff(self._group_starts)[postings.group_of]))
        self._leads = np.zeros(self._slots[-1], np.uint32)
        """For each slot, how far the rank of its earliest holder lies before the last one."""

    @cached_property
    def scattered(self) -> Hashes:
        """For each place, a number so unrelated to the others that a sum of some tells which they were."""
        return np.random.PCG64(0).random_raw(len(self._postings.values))

    def scores(self, documents: Indexes, places: Indexes, ranks: Indexes) -> Iterator[Scored]:
        """Each of the `documents` holds the value at that place. They are numbered in the order of their `ranks`."""
        postings, count = self._postings, len(self._wanted)
        keys = documents << 32 | postings.group_of[places]
        order = np.argsort(keys, kind="stable")
        places, (starts, sizes) = places[order], runs_in(keys[order])
        holders, groups = np.divmod(keys[order[starts]], 1 << 32)
        first, last = self._group_starts[groups], self._group_starts[groups + 1]
        contents = np.add.reduceat(self.scattered[places], starts)
        for portion in portions(np.bincount(holders, last - first).astype(np.int64), _PORTION):
            part = slice(holders.searchsorted(portion.start), holders.searchsorted(portion.stop))
            holdings, members = expanded(first[part], last[part])
            holdings += part.start
            claims = (holders[holdings] - portion.start) * count + postings.members[members]
            cells, hits = _totals(claims, sizes[holdings], (portion.stop - portion.start) * count)
            scored, targets = np.divmod(cells, count)
            enough = (hits >= postings.needed[targets]) & self._wanted[targets]
            cells, won = cells[enough], [np.empty(0, np.int64)]
            live = _unrepeated(np.flatnonzero(np.isin(claims, cells)), contents[part], (last - first)[part])
            for piece in portions(sizes[holdings[live]], _PORTION):
                own = holdings[chosen := live[piece]]
                which, at = expanded(starts[own], starts[own] + sizes[own])
                slots = self._slots[places[at]] + (members[chosen] - first[own])[which]
                taken = self._take(slots, ranks[holders[own]][which])
                won.append(cells.searchsorted(claims[chosen])[which[taken]] << 32 | places[at[taken]])
            yield Scored(scored[enough] + portion.start, targets[enough], hits[enough], _by_cell(np.concatenate(won)))

    def _take(self, slots: Indexes, ranks: Indexes) -> Indexes:
        """Which of these come before every holder so far. Of equal ranks, the one that was met first stays."""
        leads = _LAST_RANK - ranks
        ahead = np.flatnonzero(leads > self._leads[slots])
        taken: Indexes = ahead[np.unique(slots[ahead], return_index=True)[1]]
        self._leads[slots[taken]] = leads[taken]
        return taken


def _unrepeated(claims: Indexes, contents: Hashes, widths: Indexes) -> Indexes:
    """Of the claims that equal holdings make on one target, only the first can bring it anything.

    This keeps a header that thousands of files and documents share from being gone through value by value.
    """
    _, examples, kinds = np.unique(contents, return_index=True, return_inverse=True)
    offsets = np.cumsum(widths) - widths
    shifts = np.repeat(offsets[examples][kinds] - offsets, widths)
    earliest = np.full(len(shifts), len(shifts))
    np.minimum.at(earliest, claims + shifts[claims], claims)
    return np.sort(earliest[earliest < len(shifts)])


def _by_cell(pairs: Indexes) -> dict[int, Numbers]:
    cells, places = np.divmod(np.sort(pairs), 1 << 32)
    runs = zip(*(each.tolist() for each in runs_in(cells)), strict=True)
    return {int(cells[start]): places[start : start + size].astype(np.uint32) for start, size in runs}


def _totals(cells: Indexes, amounts: Indexes, size: int) -> tuple[Indexes, Indexes]:
    """The distinct `cells`, which are below `size`, and the sum of the amounts of each."""
    if size > 4 * len(cells):
        distinct, places = np.unique(cells, return_inverse=True)
        return distinct, np.bincount(places, amounts).astype(np.int64)
    sums = np.bincount(cells, amounts)
    distinct = np.flatnonzero(sums)
    return distinct, sums[distinct].astype(np.int64)
