"""Hashing and reading many small files at once: in C where that was compiled, else one by one."""

import os
from collections.abc import Sequence
from hashlib import sha256

try:
    from bundlekit._container import _batch
except ImportError:
    COMPILED = False
else:
    COMPILED = True

INSTRUCTIONS = [name for name in ("avx512", "avx2") if COMPILED and _batch.supports(name)]
"""The vector instructions that can hash here, best first."""

BATCH_BYTES = 16 << 20
FILE_COST = 4 << 10
"""What a file adds to a batch, beside its size."""

# A lone lane is slower than hashlib, so a content goes in only if the rest can keep this many lanes busy.
_BUSY_LANES = 4


def sha256_each(contents: Sequence[bytes]) -> list[str]:
    digests = [""] * len(contents)
    sizes = [len(content) for content in contents]
    order, remaining = sorted(range(len(contents)), key=sizes.__getitem__), sum(sizes)
    while order and not (INSTRUCTIONS and sizes[order[-1]] * _BUSY_LANES <= remaining):
        index = order.pop()
        digests[index] = sha256(contents[index]).hexdigest()
        remaining -= sizes[index]
    if order:
        order.reverse()
        together = _batch.sha256_each(tuple(map(contents.__getitem__, order)), INSTRUCTIONS[0])
        for index, digest in zip(order, together.hex(" ", 32).split(), strict=True):
            digests[index] = digest
    return digests


def read_each(locations: Sequence[str], sizes: Sequence[int]) -> Sequence[bytes | None]:
    """Each file's bytes; None for one that the caller must read itself, such as one that no longer has its size."""
    if not COMPILED:
        return [None] * len(locations)
    return _batch.read_each(tuple(map(os.fsencode, locations)), tuple(sizes))
