"""An index segment: some documents with their digests, signatures or fingerprints. One fits in memory.

Fingerprints are inverted into an Elias-Fano code, which is searched without being decoded.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from bundlekit._fingerprint.arrays import Hashes, Indexes, expanded, portions
from bundlekit._fingerprint.minhash import AGREEMENT

KEY_BITS = ((256, 32), (4096, 36), (65536, 40), (1 << 62, 46))
"""The most fingerprints that a document has, and the bits kept of each. A short text has few to collide with."""

_WIDTHS = range(8, 57)
_BLOCK = 4096  # So many keys, and all that is made of them, stay in the cache.
_MOST_PAIRS = 1 << 20

MAX_WEIGHT = 2_000_000
DOCUMENT_WEIGHT = 24
"""A segment's weight, which bounds its memory, is its fingerprints and this much for each document."""
SOURCE, ROW, COUNT, DIGEST = range(4)
NO_ROW = -1
NO_DIGEST = 0
_ANY_FRAME_SIZE = 1 << 20
_MAX_RATIO = 256
_LABELS_OF_VERSION_1 = 3
Label = tuple[str | None, str | None, str | None, str | None, str | None, str | None]
"""A document's field, its id, its name inside an archive, its repo, its path there, and its kind of common code."""
NO_LABEL: Label = None, None, None, None, None, None
Shape = tuple[Literal["words", "blind", "minhash"], int]
"""What is kept of a document, and how much: the bits of each fingerprint, or the values of a signature."""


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


def _is_sound(inverted: Inverted, bits: int, documents: int) -> bool:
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


class SegmentData(msgspec.Struct):
    """A decoded segment. `columns` has a row each for SOURCE, ROW, COUNT and DIGEST.

    For each shape, `contents` has pieces: document numbers, and a key or a signature for each.
    """

    columns: Indexes
    labels: list[Label]
    contents: dict[Shape, list[tuple[Indexes, NDArray[Any]]]]

    @property
    def weight(self) -> int:
        sizes = (len(owners) for pieces in self.contents.values() for owners, _ in pieces)
        return sum(sizes) + DOCUMENT_WEIGHT * len(self.labels)


class Tier(msgspec.Struct, frozen=True, omit_defaults=True):
    """The documents of one shape. Within it, they are numbered by their place in `members`."""

    shape: Shape
    members: memoryview
    inverted: Inverted | None = None
    signatures: memoryview | None = None

    def documents(self) -> Indexes:
        """Raises ValueError if the tier is unsound, so it is called before the rest is used."""
        numbers = np.cumsum(_unshuffled(self.members))
        if not len(numbers) or numbers[0] < 0 or (numbers[1:] <= numbers[:-1]).any():
            raise ValueError("a tier's members are not in ascending order")
        kind, size = self.shape
        if kind == "minhash":
            fits = not self.inverted and size in AGREEMENT and len(self.signatures or b"") == size * len(numbers)
        else:
            fits = self.inverted is not None and _is_sound(self.inverted, size, len(numbers))
        if not fits:
            raise ValueError("a tier's content does not fit its shape")
        return numbers

    def signature_rows(self) -> NDArray[np.uint8]:
        return np.frombuffer(self.signatures or b"", np.uint8).reshape(-1, self.shape[1])


class Segment(msgspec.Struct, frozen=True):
    sources: memoryview
    rows: memoryview
    counts: memoryview
    digests: memoryview
    labels: memoryview
    tiers: list[Tier]

    def columns(self) -> Indexes:
        sources, rows = np.cumsum(_unshuffled(self.sources)), np.cumsum(_unshuffled(self.rows))
        counts = _unshuffled(self.counts)
        if sources.min() < 0 or rows.min() < NO_ROW or not 0 <= counts.min() <= counts.max() < 1 << 32:
            raise ValueError("a source, row or count is out of range")
        return np.stack([sources, rows, counts, _unshuffled(self.digests)])

    def every_label(self) -> list[Label]:
        arrays = msgspec.msgpack.decode(decompressed(self.labels), type=list[list[str | None]])
        if len(arrays) == _LABELS_OF_VERSION_1:
            arrays += [[None] * len(arrays[0])] * (len(NO_LABEL) - len(arrays))
        fields, ids, members, repos, paths, kinds = arrays
        return list(zip(fields, ids, members, repos, paths, kinds, strict=True))


def short_digest(digest: bytes) -> int:
    """What is kept of a digest."""
    return int.from_bytes(digest[:8], "little", signed=True)


def encode_segment(segment_data: SegmentData) -> Segment:
    sources, rows, counts, digests = segment_data.columns
    columns = np.diff(sources, prepend=0), np.diff(rows, prepend=0), counts, digests
    labels = compressed(msgspec.msgpack.encode(list(zip(*segment_data.labels, strict=True))))
    tiers = [
        tier for shape, pieces in sorted(segment_data.contents.items()) if (tier := _tier(shape, pieces, len(rows)))
    ]
    packed_sources, packed_rows, packed_counts, packed_digests = map(_shuffled, columns)
    return Segment(packed_sources, packed_rows, packed_counts, packed_digests, labels, tiers)


def renumbered(segment: Segment, sources: Indexes) -> Segment:
    """With another source for each document."""
    return msgspec.structs.replace(segment, sources=_shuffled(np.diff(sources, prepend=0)))


def merge_segments(parts: Iterable[tuple[Segment, tuple[int, ...], int]]) -> SegmentData:
    """Merge segments. With each come the sources to leave out, and a number to add to its rows."""
    segment_data = SegmentData(np.empty((4, 0), np.int64), [], defaultdict(list))
    for segment, dropped, shift in parts:
        columns = segment.columns()
        columns[ROW, columns[ROW] != NO_ROW] += shift
        kept = ~np.isin(columns[SOURCE], dropped)
        places = np.cumsum(kept) - 1 + len(segment_data.labels)
        segment_data.columns = np.hstack([segment_data.columns, columns[:, kept]])
        segment_data.labels += (label for label, keep in zip(segment.every_label(), kept.tolist(), strict=True) if keep)
        for tier in segment.tiers:
            owners, content = _opened(tier)
            alive = kept[owners]
            segment_data.contents[tier.shape].append((places[owners[alive]], content[alive]))
    return segment_data


def compressed(data: bytes) -> memoryview:
    frame = memoryview(zstandard.compress(data, 9))
    if len(data) <= _room_in(frame):
        return frame
    # A block takes 4 bytes at least, and gives no more than the window.
    narrow = zstandard.ZstdCompressionParameters.from_level(9, window_log=(4 * _MAX_RATIO).bit_length() - 1)
    return memoryview(zstandard.ZstdCompressor(compression_params=narrow).compress(data))


def decompressed(data: memoryview) -> bytes:
    # zstandard allocates whatever size a frame declares.
    if (size := zstandard.frame_content_size(data)) > _room_in(data):
        raise ValueError(f"a frame of {len(data):,} bytes would unpack to {size:,}, over {_MAX_RATIO} times as many")
    return zstandard.decompress(data)


def _room_in(frame: memoryview) -> int:
    return max(_ANY_FRAME_SIZE, _MAX_RATIO * len(frame))


def _opened(tier: Tier) -> tuple[Indexes, NDArray[Any]]:
    documents = tier.documents()
    if tier.inverted is None:
        return documents, tier.signature_rows()
    keys, owners = every_pair(tier.inverted, len(documents))
    if keys.max(initial=0) >> tier.shape[1]:
        raise ValueError("a key has more bits than its tier")
    return documents[owners], keys


def _tier(shape: Shape, pieces: list[tuple[Indexes, NDArray[Any]]], documents: int) -> Tier | None:
    owners, content = (np.concatenate(each) for each in zip(*pieces, strict=True))
    if not len(owners):
        return None
    present = np.zeros(documents, np.bool_)
    present[owners] = True
    numbers = np.flatnonzero(present)
    members = _shuffled(np.diff(numbers, prepend=0))
    if shape[0] == "minhash":
        return Tier(shape, members, signatures=memoryview(content.tobytes()))
    owners = (np.cumsum(present) - 1)[owners]
    return Tier(shape, members, invert(content, owners, shape[1], len(numbers)))


def _shuffled(numbers: Indexes) -> memoryview:
    """Every number's first byte, then every second, and so on, which leaves long runs of zeros."""
    return compressed(numbers.astype("<i8").view(np.uint8).reshape(-1, 8).T.tobytes())


def _unshuffled(data: memoryview) -> Indexes:
    return np.frombuffer(decompressed(data), np.uint8).reshape(8, -1).T.copy().view("<i8").ravel()
