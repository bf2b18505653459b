"""Hashing, reading and searching many small files at once: in C where that was compiled, else one by one."""

import os
from collections.abc import Iterable, Sequence
from hashlib import sha256
from itertools import accumulate

try:
    from bundlekit._integrity import _batch
except ImportError:
    COMPILED = False
else:
    COMPILED = True

INSTRUCTIONS = [name for name in ("avx512", "avx2") if COMPILED and _batch.supports(name)]
"""The vector instructions that can hash here, best first."""

BATCH_BYTES = 16 << 20
FILE_COST = 4 << 10
"""What a file adds to a batch, beside its size."""

_LANES = 16
_HASHLIB_RATE = 3  # in lanes


def sha256_each(contents: Sequence[bytes]) -> list[str]:
    digests = [""] * len(contents)
    sizes = [len(content) for content in contents]
    order = sorted(range(len(contents)), key=sizes.__getitem__, reverse=True)
    alone = _best_alone([sizes[index] for index in order]) if INSTRUCTIONS else len(order)
    for index in order[:alone]:
        digests[index] = sha256(contents[index]).hexdigest()
    if order := order[alone:]:
        together = _batch.sha256_each(tuple(map(contents.__getitem__, order)), INSTRUCTIONS[0])
        for index, digest in zip(order, together.hex(" ", 32).split(), strict=True):
            digests[index] = digest
    return digests


def _best_alone(sizes: list[int]) -> int:
    """How many of the largest contents to give to hashlib, since the lanes take as long as the longest of them."""
    total, times = sum(sizes), []
    for taken, longest in zip(accumulate(sizes, initial=0), [*sizes, 0], strict=True):
        times.append(taken / _HASHLIB_RATE + max(longest, (total - taken) / _LANES))
        if longest * _LANES <= total - taken:
            break
    return times.index(min(times))


def literal_offsets(data: bytes, literals: tuple[bytes, ...], most: int) -> list[int] | None:
    """Where any of `literals`, of 3 bytes or more, starts. None if there are over `most` places, or no quick way."""
    offsets = _batch.literal_offsets(data, literals, most + 1) if COMPILED else None
    return None if offsets is None or len(offsets) > most else offsets


def read_each(locations: Sequence[str], sizes: Sequence[int]) -> Sequence[bytes | None]:
    """Each file's bytes; None for one that the caller must read itself, such as one that no longer has its size."""
    if not COMPILED:
        return [None] * len(locations)
    paths = os.fsencode("\0".join(locations)).split(b"\0") if locations else []
    return _batch.read_each(tuple(paths), tuple(sizes))


class Sieve:
    """Picks the wanted numbers out of many, without making a Python object of each."""

    def __init__(self, wanted: Iterable[int]) -> None:
        self.wanted, slots = set(wanted), bytearray(1 << 16)
        for value in self.wanted:
            slots[value >> 16 & 0xFFFF] = 1
        self._slots = bytes(slots)

    def among(self, values: bytes) -> set[int]:
        """`values` are uint64."""
        return self.wanted.intersection(
            _batch.sifted(values, self._slots) if COMPILED else memoryview(values).cast("Q")
        )
