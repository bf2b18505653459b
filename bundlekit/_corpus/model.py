"""What the readers of every format share: shards going in, batches and a ledger coming out."""

from collections.abc import Callable

import msgspec

from bundlekit._core.limits import Limits
from bundlekit._fingerprint.reference import Indexes


class Source(msgspec.Struct, frozen=True, gc=False):
    """A file of the corpus that was given as `corpus`. `name` is relative to that."""

    corpus: str
    name: str
    path: str
    size: int


class Shard(msgspec.Struct, frozen=True):
    """One unit of work: some whole files, or a `part` of one table, in row groups or in bytes.

    `first_row` is None where it depends on the parts before, and rows then count from this part's start.
    """

    sources: tuple[Source, ...]
    size: int
    part: range | None = None
    first_row: int | None = 0


class Reading(msgspec.Struct, frozen=True):
    """How to read a corpus. Files of the `hashed_sizes` get a digest."""

    text_field: str | None
    id_field: str | None
    limits: Limits
    hashed_sizes: frozenset[int]


class Origin(msgspec.Struct, frozen=True):
    source: Source
    row: int | None = None
    field: str | None = None
    id: str | None = None


class Unread(msgspec.Struct, frozen=True):
    source: Source
    reason: str
    remedy: str | None = None


class Unreadable(Exception):
    """A file that cannot be read any further. The arguments are the reason and, perhaps, a remedy."""


class Table(msgspec.Struct):
    """What was read of one file of rows. `sizes` has the bytes scanned in each field, and `names` every field."""

    source: Source
    rows: int = 0
    names: set[str] = set()
    sizes: dict[str, int] = {}
    text_fields: set[str] = set()
    bad_rows: int = 0
    first_bad_rows: list[int] = []


class Ledger(msgspec.Struct):
    """What was, and was not, read of one shard. `files` and `text_size` count plain files alone."""

    tables: list[Table] = []
    unread: list[Unread] = []
    digests: list[tuple[Source, bytes]] = []
    files: int = 0
    text_size: int = 0


class Batch(msgspec.Struct, frozen=True):
    """Documents that lie between consecutive `offsets` of `data`: one field of some rows, or some plain files."""

    data: memoryview
    offsets: Indexes
    origin: Callable[[int], Origin]
    table: Table | None = None
    field: str = ""


Advance = Callable[[int], None]
"""Told of each further stretch of a shard's bytes that has been read."""

BAD_ROWS_NAMED = 5
