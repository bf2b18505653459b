"""Which targets hold each fingerprint. A target is a text that is being looked for."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bundlekit._fingerprint.arrays import NO_HASHES, Hashes, Indexes, Numbers, run_starts
from bundlekit._fingerprint.reference import stirred
from bundlekit._fingerprint.scheme import WORD_MULTIPLIERS
from bundlekit._util.workers import cached_property


@dataclass(frozen=True, eq=False)
class Postings:
    """Fingerprints held by the very same targets form a group, so a header on 5,000 files is one list, not 40.

    `values` are sorted. The targets of group `g` are `members[group_starts[g]:group_starts[g + 1]]`, sorted.
    A document counts for target `t` once it shares `needed[t]` fingerprints with it.
    """

    values: Hashes
    group_of: Numbers
    group_starts: Numbers
    members: Numbers
    needed: Numbers

    @cached_property
    def table(self) -> object:
        from bundlekit._fingerprint import _kernel

        return _kernel.new_table(
            *(np.require(getattr(self, field.name), requirements=("C", "A")) for field in fields(self))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Postings, tuple(getattr(self, field.name) for field in fields(self))

    def find(self, values: Hashes) -> Numbers:
        """The places in `self.values` of those `values` that are there."""
        if not len(self.values):
            return np.empty(0, np.uint32)
        places = np.minimum(np.searchsorted(self.values, values), len(self.values) - 1)
        found: Numbers = places[self.values[places] == values].astype(np.uint32)
        return found


def build_postings(targets: Sequence[Hashes], needed: Sequence[int]) -> Postings:
    """`targets` holds the distinct fingerprints of each one."""
    values = np.concatenate([NO_HASHES, *targets])
    order = np.argsort(values)
    owners = np.repeat(np.arange(len(targets), dtype=np.uint32), [len(target) for target in targets])[order]
    del order
    values.sort()
    is_first = run_starts(values)
    is_alone = is_first.copy()
    is_alone[:-1] &= is_first[1:]
    # Most values have one holder, and a target's own are a group. Only the others need comparing.
    has_own = np.zeros(len(targets), np.bool_)
    has_own[owners[is_alone]] = True
    loners = np.flatnonzero(has_own)
    shared_groups, sizes, sharers = _groups(owners[~is_alone], is_first[~is_alone], len(targets))
    group_of = (np.cumsum(has_own) - 1).astype(np.uint32)[owners[is_first]]
    del owners
    group_of[~is_alone[is_first]] = len(loners) + shared_groups
    group_starts = np.concatenate([np.arange(len(loners) + 1), len(loners) + np.cumsum(sizes)])
    members = np.concatenate([loners, sharers]).astype(np.uint32)
    return Postings(values[is_first], group_of, group_starts.astype(np.uint32), members, np.array(needed, np.uint32))


def _groups(owners: Numbers, is_first: NDArray[np.bool_], targets: int) -> tuple[Indexes, Indexes, Indexes]:
    """Each run of `owners` gets a group. Returns those, the size of each group, and each one's sorted members."""
    starts = np.flatnonzero(is_first)
    signatures = np.add.reduceat(_scattered(targets)[owners], starts)
    _, examples, group_of = np.unique(signatures, return_index=True, return_inverse=True)
    sizes = np.diff(starts, append=len(owners))[examples]
    members = owners[np.repeat(starts[examples] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())]
    bases = np.repeat(np.arange(len(sizes)) * targets, sizes)
    return group_of, sizes, np.sort(bases + members) - bases


def _scattered(count: int) -> Hashes:
    """Numbers so unrelated that a sum of some of them tells which they were."""
    numbers = np.arange(1, count + 1, dtype=np.uint64)
    for multiplier in WORD_MULTIPLIERS:
        numbers = stirred(numbers, multiplier)
    return numbers
