"""Which documents hold each fingerprint, in an Elias-Fano code that is searched without being decoded."""

import msgspec
import numpy as np

from bundlekit._fingerprint.arrays import Hashes, Indexes, expanded, portions

KEY_BITS = ((256, 32), (4096, 36), (65536, 40), (1 << 62, 46))
"""The most fingerprints that a document has, and the bits kept of each. A short text has few to collide with."""

_WIDTHS = range(8, 57)
_BLOCK = 4096  # So many keys, and all that is made of them, stay in the cache.
_MOST_PAIRS = 1 << 20


class Inverted(msgspec.Struct, frozen=True):
    """`count` pairs of a key and a document. Keys fall into buckets, whose sizes `high` gives in unary.

    `low` has `width` bits for each pair: the key's place in its bucket, and the document.
    """

    count: int
    width: int
    high: memoryview
    low: memoryview


def low_bits(values: Hashes, bits: int) -> Indexes:
    return (values & np.uint64((1 << bits) - 1)).view(np.int64)


def invert(keys: Indexes, owners: Indexes, bits: int, documents: int) -> Inverted:
    """`keys` have `bits` bits, and `owners` are below `documents`."""
    pairs = keys * documents
    pairs += owners
    pairs.sort()
    if (is_repeat := pairs[1:] == pairs[:-1]).any():
        pairs = np.delete(pairs, is_repeat.nonzero()[0])
    roomy = (width for width in _WIDTHS if documents <= 1 << width)
    width = min(roomy, key=lambda width: len(pairs) * width + _buckets(bits, width, documents))
    buckets, rest = _divided(pairs, _span(width, documents) * documents)
    high = np.ones(len(pairs) + _buckets(bits, width, documents), np.bool_)
    buckets += np.arange(len(pairs))
    high[buckets] = False
    return Inverted(len(pairs), width, np.packbits(high, bitorder="little").data, _packed(rest, width))


def is_sound(inverted: Inverted, bits: int, documents: int) -> bool:
    """Whether its sizes fit each other. If they do not, a search would miss keys in silence."""
    count, width = inverted.count, inverted.width
    if bits not in dict(KEY_BITS).values() or width not in _WIDTHS or count < 0 or not 0 < documents <= 1 << width:
        return False
    buckets = _buckets(bits, width, documents)
    sizes = -(-(count + buckets) // 8), -(-count * width // 8) + 8
    return (len(inverted.high), len(inverted.low)) == sizes and int.from_bytes(inverted.high).bit_count() == buckets


def every_pair(inverted: Inverted, documents: int) -> tuple[Indexes, Indexes]:
    """The keys and their owners."""
    buckets = np.flatnonzero(~_bits(inverted.high))[: inverted.count]
    buckets -= np.arange(inverted.count)
    keys, owners = _divided(_all_unpacked(inverted), documents)
    keys += buckets * _span(inverted.width, documents)
    return keys, owners


def look_up(inverted: Inverted, documents: int, keys: Indexes) -> tuple[Indexes, Indexes]:
    """For every document that holds one of `keys`: the place of the key, and the document."""
    ends = np.append(-1, np.flatnonzero(_bits(inverted.high)))
    span, found = _span(inverted.width, documents), [np.empty((2, 0), np.int64)]
    for start in range(0, len(keys), _BLOCK):
        block = keys[start : start + _BLOCK]
        buckets = block // span
        first, last, least = ends[buckets] + 1 - buckets, ends[buckets + 1] - buckets, block - buckets * span
        # Another writer may have put all pairs in one bucket, which every key then meets.
        for part in portions(sizes, _MOST_PAIRS) if (sizes := last - first).sum() > _MOST_PAIRS else [slice(0, None)]:
            asked, places = expanded(first[part], last[part])
            owners = _unpacked(inverted, places) - (least[part] * documents)[asked]
            same = np.flatnonzero(owners.view(np.uint64) < documents)
            found.append(np.stack([asked[same] + (start + part.start), owners[same]]))
    asked, owners = np.hstack(found)
    return asked, owners


def _divided(numbers: Indexes, divisor: int) -> tuple[Indexes, Indexes]:
    """The remainders overwrite `numbers`. Unlike divmod, NumPy's division by one number is vectorised."""
    quotients = numbers // divisor
    numbers -= quotients * divisor
    return quotients, numbers


def _span(width: int, documents: int) -> int:
    return (1 << width) // documents


def _buckets(bits: int, width: int, documents: int) -> int:
    return -(-(1 << bits) // _span(width, documents))


def _bits(packed: memoryview) -> np.typing.NDArray[np.bool_]:
    return np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little").view(np.bool_)


def _packed(numbers: Indexes, width: int) -> memoryview:
    packed = np.zeros(-(-len(numbers) * width // 8) + 8, np.uint8)
    # Every eighth number starts at the same bit of a byte, `width` bytes further on.
    for phase in range(min(8, len(numbers))):
        start, shift = divmod(phase * width, 8)
        each = numbers[phase::8]
        words: Indexes = np.ndarray(len(each), "<i8", packed, start, (width,))
        words |= each << shift
    return packed.data


def _all_unpacked(inverted: Inverted) -> Indexes:
    numbers = np.empty(inverted.count, np.int64)
    for phase in range(min(8, inverted.count)):
        start, shift = divmod(phase * inverted.width, 8)
        each = numbers[phase::8]
        np.right_shift(np.ndarray(len(each), "<i8", inverted.low, start, (inverted.width,)), shift, out=each)
    numbers &= (1 << inverted.width) - 1
    return numbers


def _unpacked(inverted: Inverted, places: Indexes) -> Indexes:
    word_at: Indexes = np.ndarray(len(inverted.low) - 7, "<i8", inverted.low, strides=(1,))
    starts = places * inverted.width
    numbers: Indexes = word_at[starts >> 3] >> (starts & 7)
    return numbers & ((1 << inverted.width) - 1)
