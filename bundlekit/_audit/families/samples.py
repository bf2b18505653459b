"""Sets of hashes kept in bounded room, by their smallest members. NumPy is not needed where the kernel is built."""

from array import array
from bisect import bisect_right
from collections.abc import Collection, Iterable, Set
from itertools import filterfalse
from typing import NamedTuple

import msgspec
from blake3 import blake3

from bundlekit._fingerprint.backend import SHINGLES, WIDEST, WORDS, backend_name
from bundlekit._fingerprint.text import as_utf8

_LARGEST = 0xFFFFFFFF


class Sample(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """Every member of a set up to `ceiling`, as sorted uint32."""

    packed: bytes = b""
    ceiling: int = _LARGEST

    def __len__(self) -> int:
        return len(self.packed) // 4

    def up_to(self, ceiling: int) -> memoryview:
        values = memoryview(self.packed).cast("I")
        return values if ceiling >= self.ceiling else values[: bisect_right(values, ceiling)]

    def cut(self, size: int) -> "Sample":
        return self if len(self) <= size else Sample(self.packed[: 4 * size], self.up_to(_LARGEST)[size - 1])


EMPTY = Sample()


class Overlap(NamedTuple):
    """How many members two sets share, and how many each has, in the range that both samples cover."""

    shared: int
    left: int
    right: int

    def both_ways(self, share: float) -> bool:
        return self.shared > 0 and self.shared >= share * max(self.left, self.right)

    def jaccard(self) -> float:
        return self.shared and self.shared / (self.left + self.right - self.shared)


def overlap(left: Sample, right: Sample, ignored: Set[int] = frozenset()) -> Overlap:
    ours: Collection[int] = left.up_to(right.ceiling)
    theirs: Collection[int] = right.up_to(left.ceiling)
    if ignored:
        ours, theirs = (list(filterfalse(ignored.__contains__, each)) for each in (ours, theirs))
    return Overlap(len(set(ours).intersection(theirs)), len(ours), len(theirs))


def sample_of(values: Iterable[int], size: int) -> Sample:
    return Sample(array("I", sorted(set(values))[: size + 1]).tobytes()).cut(size)


def merged(samples: Iterable[Sample], size: int) -> Sample:
    """The sample of a union, from samples of that size."""
    values: set[int] = set()
    ceiling = _LARGEST
    for sample in samples:
        ceiling = min(ceiling, sample.ceiling)
        values.update(sample.up_to(ceiling))
        if len(values) > 4 * size:
            values = set(sorted(values)[:size])
            ceiling = min(ceiling, max(values))
    return Sample(sample_of((value for value in values if value <= ceiling), size + 1).packed, ceiling).cut(size)


def hashes(text: bytes, *, winnowed: bool) -> Iterable[int]:
    """The low halves of the text's fingerprints, or of all its shingles."""
    if backend_name() == "c":
        from bundlekit._fingerprint._kernel import fingerprint

        packed = fingerprint(as_utf8(text), WIDEST, WORDS if winnowed else SHINGLES)[0]
    else:
        from bundlekit._fingerprint import reference

        text = as_utf8(text)
        packed = (reference.fingerprint(text)[0] if winnowed else reference.all_shingles(text)).tobytes()
    return memoryview(packed).cast("I")[::2]


def literal_hash(text: bytes) -> int:
    """For what is too short for a shingle: everything counts but white space."""
    return int.from_bytes(blake3(b"".join(text.split())).digest(4), "little")
