"""A segment: some documents, with their digests, signatures or fingerprints. One fits in memory."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from bundlekit._dedup.index.inverted import Inverted, every_pair, invert, is_sound
from bundlekit._fingerprint.arrays import Indexes
from bundlekit._fingerprint.minhash import AGREEMENT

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


class Draft(msgspec.Struct):
    """A segment in the open. `columns` has a row each for SOURCE, ROW, COUNT and DIGEST.

    `contents` has, for each shape, pieces: document numbers, and a key or a signature for each.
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
            fits = self.inverted is not None and is_sound(self.inverted, size, len(numbers))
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


def short(digest: bytes) -> int:
    """What is kept of a digest."""
    return int.from_bytes(digest[:8], "little", signed=True)


def sealed(draft: Draft) -> Segment:
    sources, rows, counts, digests = draft.columns
    columns = np.diff(sources, prepend=0), np.diff(rows, prepend=0), counts, digests
    labels = compressed(msgspec.msgpack.encode(list(zip(*draft.labels, strict=True))))
    tiers = [tier for shape, pieces in sorted(draft.contents.items()) if (tier := _tier(shape, pieces, len(rows)))]
    packed_sources, packed_rows, packed_counts, packed_digests = map(_shuffled, columns)
    return Segment(packed_sources, packed_rows, packed_counts, packed_digests, labels, tiers)


def renumbered(segment: Segment, sources: Indexes) -> Segment:
    """With another source for each document."""
    return msgspec.structs.replace(segment, sources=_shuffled(np.diff(sources, prepend=0)))


def merged(parts: Iterable[tuple[Segment, tuple[int, ...], int]]) -> Draft:
    """One draft of several segments. With each come the sources to leave out, and a number to add to its rows."""
    draft = Draft(np.empty((4, 0), np.int64), [], defaultdict(list))
    for segment, dropped, shift in parts:
        columns = segment.columns()
        columns[ROW, columns[ROW] != NO_ROW] += shift
        kept = ~np.isin(columns[SOURCE], dropped)
        places = np.cumsum(kept) - 1 + len(draft.labels)
        draft.columns = np.hstack([draft.columns, columns[:, kept]])
        draft.labels += (label for label, keep in zip(segment.every_label(), kept.tolist(), strict=True) if keep)
        for tier in segment.tiers:
            owners, content = _opened(tier)
            alive = kept[owners]
            draft.contents[tier.shape].append((places[owners[alive]], content[alive]))
    return draft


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
