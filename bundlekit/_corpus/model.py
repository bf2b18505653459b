"""What the readers of every format share: shards going in, batches and a ledger coming out."""

from collections.abc import Callable, Container, Sequence
from itertools import accumulate

import msgspec
import numpy as np

from bundlekit._corpus.packed import Listing
from bundlekit._corpus.source import INSIDE as INSIDE
from bundlekit._corpus.source import Setting as Setting
from bundlekit._corpus.source import Source as Source
from bundlekit._fingerprint.arrays import Indexes
from bundlekit._util.limits import Limits


class Shard(msgspec.Struct, frozen=True):
    """One unit of work: some whole files, or a `part` of one table, in row groups or in bytes.

    `first_row` is None where it depends on the parts before, and rows then count from this part's start.
    A part of an iterable carries its `documents`, each an id and a text. A shard of a remote corpus carries
    the corpus's `address` as it was given, credentials included: never show or store that.
    """

    sources: tuple[Source, ...] | Listing
    size: int
    part: range | None = None
    first_row: int | None = 0
    documents: tuple[tuple[str, bytes], ...] = ()
    address: str = ""


class Reading(msgspec.Struct, frozen=True):
    """How to read a corpus. Files of the `hashed_sizes` get a digest."""

    text_field: str | None
    id_field: str | None
    limits: Limits
    hashed_sizes: Container[int]
    repo_field: str | None = None
    path_field: str | None = None


class Origin(msgspec.Struct, frozen=True):
    """Where a document lies. `source.name` names the member too, if it is inside an archive.

    `repo` and `path` are what a row's own columns say of the file that it holds.
    """

    source: Source
    row: int | None = None
    field: str | None = None
    id: str | None = None
    repo: str | None = None
    path: str | None = None


class Unread(msgspec.Struct, frozen=True):
    source: Source
    reason: str
    remedy: str | None = None
    lacks_text: bool = False
    """It was read, and had nothing to scan."""


class Unreadable(Exception):
    """A file that cannot be read any further. The arguments are the reason and, perhaps, a remedy."""


class Table(msgspec.Struct):
    """What was read of one file of rows. `sizes` has the bytes scanned in each field, and `names` every field.

    A table with `hash_fields` and no `text_fields` holds only hashes. `tokens` has about how many token ids each field
    holds. The keys of `names` and `tokens` may be corpus text: show them through `label_values.as_field`.
    """

    source: Source
    rows: int = 0
    names: set[str] = set()
    sizes: dict[str, int] = {}
    text_fields: set[str] = set()
    bad_rows: int = 0
    first_bad_rows: list[int] = []
    hash_fields: set[str] = set()
    syntax: str = "JSON"
    tokens: dict[str, int] = {}

    def note_bad_row(self, row: int) -> None:
        self.bad_rows += 1
        if len(self.first_bad_rows) < BAD_ROWS_NAMED:
            self.first_bad_rows.append(row)

    def extend(self, part: "Table", shift: int) -> None:
        self.rows += part.rows
        self.names |= part.names
        self.text_fields |= part.text_fields
        self.hash_fields |= part.hash_fields
        self.bad_rows += part.bad_rows
        self.first_bad_rows = [*self.first_bad_rows, *(row + shift for row in part.first_bad_rows)][:BAD_ROWS_NAMED]
        for counts, more in ((self.sizes, part.sizes), (self.tokens, part.tokens)):
            for name, count in more.items():
                counts[name] = counts.get(name, 0) + count


class Ledger(msgspec.Struct):
    """What was, and was not, read of one shard. `files` and `text_size` count plain files alone.

    `metadata_size` is the part of `text_size` that only describes a data set, as its README does.
    """

    tables: list[Table] = []
    unread: list[Unread] = []
    digests: list[tuple[Source, bytes]] = []
    files: int = 0
    text_size: int = 0
    metadata_size: int = 0

    def merge(self, shard: Shard, part: "Ledger") -> int:
        """Add the ledger of the corpus's next shard. Returns what to add to the rows of that shard's origins."""
        continues = bool(shard.part and shard.part.start and self.tables and self.tables[-1].source == shard.sources[0])
        shift = self.tables[-1].rows if continues and shard.first_row is None else 0
        if continues and part.tables:
            self.tables[-1].extend(part.tables[0], shift)
        else:
            self.tables += part.tables
        self.unread += part.unread
        self.digests += part.digests
        self.files += part.files
        self.text_size += part.text_size
        self.metadata_size += part.metadata_size
        return shift


class Batch(msgspec.Struct, frozen=True):
    """Documents that lie between consecutive `offsets` of `data`: one field of some rows, or some plain files.

    With a `digest_size`, they are no texts but the raw digests of texts, from a table that holds only hashes: 20 bytes
    for SHA-1 or a git blob id, 32 for SHA-256 or BLAKE3. Every other batch must be given to `fields.record_scan`
    before the next is asked for.
    """

    data: memoryview
    offsets: Indexes
    origin: Callable[[int], Origin]
    table: Table | None = None
    field: str = ""
    digest_size: int = 0

    @classmethod
    def of(
        cls, texts: Sequence[bytes], origin: Callable[[int], Origin], table: Table | None = None, field: str = ""
    ) -> "Batch":
        return cls(*joined(texts), origin, table, field)

    def text(self, document: int) -> memoryview:
        return self.data[self.offsets[document] : self.offsets[document + 1]].cast("B")

    def digest(self, document: int) -> bytes:
        return bytes(self.data[document * self.digest_size : (document + 1) * self.digest_size])

    def digest_prefixes(self) -> "np.typing.NDArray[np.uint64]":
        """The first 8 bytes of each digest, little-endian, to sift them without a loop."""
        return np.ndarray(len(self.offsets) - 1, "<u8", self.data, strides=(self.digest_size,))


def joined(texts: Sequence[bytes]) -> tuple[memoryview, Indexes]:
    """A batch's `data` and `offsets`."""
    return memoryview(b"".join(texts)), np.array([0, *accumulate(map(len, texts))], np.int64)


Advance = Callable[[int], None]
"""Told of each further stretch of a shard's bytes that has been read."""

BAD_ROWS_NAMED = 5
CHANGED = "It changed during the scan.", "Scan again once nothing writes to the corpus."
