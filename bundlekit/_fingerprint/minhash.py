"""MinHash signatures of many sets at once, equal to datasketch's, and the search for similar ones."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from bundlekit._fingerprint import backend
from bundlekit._fingerprint.arrays import Hashes, Indexes, expanded, portions

Signatures = NDArray[np.uint32]
Truncated = NDArray[np.uint8]

SCHEME = "affine32"
SEED = 1
PERMUTATIONS = 64
LENGTHS = ((1535, 16), (4095, 32), (1 << 62, 64))
"""The most bytes that a document has, and the values kept of its signature."""
AGREEMENT = {16: 8, 32: 14, 64: 26}
"""How many of those must be equal. The fewer there are, the rougher the estimate, so the more is demanded."""

_BLOCK = 1 << 16


def signatures(values: Hashes, counts: Indexes) -> Signatures:
    """A row for each set. The sets lie end to end in `values`, and their low 32 bits are hashed."""
    if backend.backend_name() != "c":
        return _by_datasketch(values, counts)
    from bundlekit._fingerprint import _kernel

    starts, terms = np.append(0, np.cumsum(counts, dtype=np.int64)), np.concatenate(_permutations())
    rows = _kernel.signatures(np.ascontiguousarray(values).data, starts.data, terms.data)
    return np.frombuffer(rows, np.uint32).reshape(-1, PERMUTATIONS)


def _by_datasketch(values: Hashes, counts: Indexes) -> Signatures:
    """What the kernel computes in bulk, a set at a time. Importing datasketch takes a second."""
    from datasketch import MinHash

    blank = MinHash(PERMUTATIONS, seed=SEED, scheme=SCHEME, hashfunc=int)
    result, low = np.empty((len(counts), PERMUTATIONS), np.uint32), values.astype(np.uint32)
    for row, count, stop in zip(result, counts.tolist(), np.cumsum(counts).tolist(), strict=True):
        sketch = blank.copy()
        for start in range(stop - count, stop, _BLOCK):
            sketch.update_batch(low[start : min(start + _BLOCK, stop)].tolist())
        row[:] = sketch.hashvalues
    return result


def truncated(whole: Signatures, length: int) -> Truncated:
    return whole[:, :length].astype(np.uint8)


def similar(ours: Truncated, theirs: Truncated) -> Iterator[tuple[Indexes, Indexes, NDArray[np.float64]]]:
    """Rows of each that agree enough, and their estimated Jaccard similarity. No row may be of an empty set.

    A band is two values, which lets nearly every similar pair through. Each candidate is then compared in full.
    """
    length = theirs.shape[1]
    our_bands, their_bands = ours.view(np.uint16), theirs.view(np.uint16)
    for band in range(length // 2):
        for left, right in _candidates(our_bands[:, band], their_bands[:, band]):
            equal = ours[left] == theirs[right]
            agreeing = equal.sum(axis=1)
            kept = np.flatnonzero(agreeing >= AGREEMENT[length])
            kept = kept[(equal[kept].view(np.uint16) == 0x0101).argmax(axis=1) == band]
            # Unlike values agree in 8 bits once in 256 times.
            yield left[kept], right[kept], (agreeing[kept] / length * 256 - 1) / 255


def _candidates(ours: NDArray[np.uint16], theirs: NDArray[np.uint16]) -> Iterator[tuple[Indexes, Indexes]]:
    order = np.argsort(theirs, kind="stable")
    starts, stops = theirs[order].searchsorted(ours), theirs[order].searchsorted(ours, "right")
    for rows in portions(stops - starts, _BLOCK):
        left, places = expanded(starts[rows], stops[rows])
        yield left + rows.start, order[places]


@cache
def _permutations() -> tuple[Signatures, Signatures]:
    # NumPy promises that this generator's stream never changes.
    generator = np.random.RandomState(SEED)
    factors = generator.randint(0, 1 << 31, PERMUTATIONS, np.uint32) * np.uint32(2) + np.uint32(1)
    return factors, generator.randint(0, 1 << 32, PERMUTATIONS, np.uint32)
