"""The values that every corpus reader shares: files and shards go in, batches and a ledger come out."""

import marshal
import os
from array import array
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, islice
from typing import Literal, overload

import msgspec
import numpy as np
import zstandard
from blake3 import blake3

from bundlekit._findings.errors import UsageError
from bundlekit._fingerprint.arrays import Indexes
from bundlekit._util.limits import Limits

FolderKind = Literal["data", "mixed", "tree"]
"""What a file lies among: shards alone, shards and a script or two, or a source tree."""

INSIDE = "!/"

File = tuple[str, int, int]
"""A name, a size and a stamp."""
_RUN_FILES = 4096
_MARSHAL_VERSION = 2  # Later ones write equal values in more than one way.

Advance = Callable[[int], None]
"""Told of each further stretch of a shard's bytes that has been read."""
BAD_ROWS_NAMED = 5
CHANGED = "It changed during the scan.", "Scan again once nothing writes to the corpus."

_SHARD_SIZE = 4 << 20
_ROW_COST = 128


def stamp_of(status: os.stat_result) -> int:
    return (status.st_mtime_ns * 0x9E3779B97F4A7C15 + status.st_ctime_ns) % (1 << 63)


def _state(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return -1, 0
    return status.st_size, stamp_of(status)


class CorpusFile(msgspec.Struct, frozen=True, gc=False):
    """A file of the corpus that was given as `corpus`. `name` is relative to that.

    A member of an archive is named `a.tar!/src/b.py`, and its `path` is made likewise. For a remote file, `corpus`
    and `path` are addresses without their secrets: open it with `streams.opened`.

    `stamp` changes when the file does. It is made of the modification and change times, or of a remote file's ETag or
    modification time. It is 0 where that cannot be known, and then no earlier result for the file may be reused.
    """

    corpus: str
    name: str
    path: str
    size: int
    folder_kind: FolderKind = "data"
    stamp: int = 0

    def has_changed(self) -> bool:
        """Whether a file on a disk is no longer the one that was listed."""
        size, stamp = _state(self.path)
        return size != self.size or self.stamp not in (0, stamp)

    def stamped(self) -> "CorpusFile":
        """With the stamp that the file has here and now, if it had none."""
        return self if self.stamp else msgspec.structs.replace(self, stamp=_state(self.path)[1])

    def member(self, name: str, size: int, folder_kind: FolderKind) -> "CorpusFile":
        return CorpusFile(self.corpus, self.name + INSIDE + name, self.path + INSIDE + name, size, folder_kind)


class PackedFiles(msgspec.Struct, frozen=True):
    """A compressed sequence of `CorpusFile`, since a corpus may have millions. Each path is `base` plus the name."""

    corpus: str
    base: str
    folder_kind: FolderKind
    count: int
    runs: tuple[bytes, ...]

    @classmethod
    def of(cls, corpus: str, base: str, files: Iterable[File], folder_kind: FolderKind = "data") -> "PackedFiles":
        rest, runs, count = iter(files), [], 0
        while run := list(islice(rest, _RUN_FILES)):
            names, sizes, stamps = zip(*run, strict=True)
            columns = names, array("q", sizes).tobytes(), array("q", stamps).tobytes()
            # zstandard's result keeps all the room that it might have needed.
            runs.append(bytes(memoryview(zstandard.compress(marshal.dumps(columns, _MARSHAL_VERSION), 1))))
            count += len(run)
        return cls(corpus, base, folder_kind, count, tuple(runs))

    def files(self) -> Iterator[File]:
        return chain.from_iterable(zip(*_unpacked_run(run), strict=True) for run in self.runs)

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[CorpusFile]:
        corpus, base, folder_kind = self.corpus, self.base, self.folder_kind
        return (CorpusFile(corpus, name, base + name, size, folder_kind, stamp) for name, size, stamp in self.files())

    @overload
    def __getitem__(self, place: int) -> CorpusFile: ...
    @overload
    def __getitem__(self, place: slice) -> list[CorpusFile]: ...
    def __getitem__(self, place: int | slice) -> CorpusFile | list[CorpusFile]:
        if isinstance(place, slice):
            return [self[each] for each in range(self.count)[place]]
        run, place = divmod(range(self.count)[place], _RUN_FILES)
        names, sizes, stamps = _unpacked_run(self.runs[run])
        return CorpusFile(
            self.corpus, names[place], self.base + names[place], sizes[place], self.folder_kind, stamps[place]
        )


def compact(sources: list[CorpusFile]) -> "tuple[CorpusFile, ...] | PackedFiles":
    """Pack files of one folder or prefix, if there are enough to gain by it."""
    if len(sources) < 16:
        return tuple(sources)
    first, files = sources[0], ((source.name, source.size, source.stamp) for source in sources)
    return PackedFiles.of(first.corpus, first.path.removesuffix(first.name), files, first.folder_kind)


@lru_cache(2)
def _unpacked_run(run: bytes) -> tuple[Sequence[str], Sequence[int], Sequence[int]]:
    names, sizes, stamps = marshal.loads(zstandard.decompress(run))
    return names, array("q", sizes), array("q", stamps)


class Shard(msgspec.Struct, frozen=True):
    """One unit of work: some whole files, or a `part` of one table, in row groups or in bytes.

    `first_row` is None where it depends on the parts before, and rows then count from this part's start.
    A part of an iterable carries its `documents`, each an id and a text. A shard of a remote corpus carries
    the corpus's `address` as it was given, credentials included: never show or store that.
    """

    sources: tuple[CorpusFile, ...] | PackedFiles
    size: int
    part: range | None = None
    first_row: int | None = 0
    documents: tuple[tuple[str, bytes], ...] = ()
    address: str = ""


class ReadOptions(msgspec.Struct, frozen=True):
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

    source: CorpusFile
    row: int | None = None
    field: str | None = None
    id: str | None = None
    repo: str | None = None
    path: str | None = None


class Unread(msgspec.Struct, frozen=True):
    source: CorpusFile
    reason: str
    remedy: str | None = None
    lacks_text: bool = False
    """It was read, and had nothing to scan."""


class Unreadable(Exception):
    """A file that cannot be read any further. The arguments are the reason and, perhaps, a remedy."""


class TableStats(msgspec.Struct):
    """What was read of one file of rows. `sizes` has the bytes scanned in each field, and `names` every field.

    A table with `hash_fields` and no `text_fields` holds only hashes. `tokens` has about how many token ids each field
    holds. The keys of `names` and `tokens` may be corpus text: show them through `labels.as_field`.
    """

    source: CorpusFile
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

    def extend(self, part: "TableStats", shift: int) -> None:
        self.rows += part.rows
        self.names |= part.names
        self.text_fields |= part.text_fields
        self.hash_fields |= part.hash_fields
        self.bad_rows += part.bad_rows
        self.first_bad_rows = [*self.first_bad_rows, *(row + shift for row in part.first_bad_rows)][:BAD_ROWS_NAMED]
        for counts, more in ((self.sizes, part.sizes), (self.tokens, part.tokens)):
            for name, count in more.items():
                counts[name] = counts.get(name, 0) + count


class ReadLedger(msgspec.Struct):
    """What was, and was not, read of one shard. `files` and `text_size` count plain files alone.

    `metadata_size` is the part of `text_size` that only describes a data set, as its README does.
    """

    tables: list[TableStats] = []
    unread: list[Unread] = []
    digests: list[tuple[CorpusFile, bytes]] = []
    files: int = 0
    text_size: int = 0
    metadata_size: int = 0

    def merge(self, shard: Shard, part: "ReadLedger") -> int:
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
    table: TableStats | None = None
    field: str = ""
    digest_size: int = 0

    @classmethod
    def of(
        cls, texts: Sequence[bytes], origin: Callable[[int], Origin], table: TableStats | None = None, field: str = ""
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


class MissingResult(msgspec.Struct, frozen=True):
    """Why a shard has no result."""

    reason: str
    remedy: str


class Document(msgspec.Struct, frozen=True):
    """One text to check against. `id` names it in the report."""

    id: str | int
    text: str | bytes


class DocumentStream:
    """`hasher` has seen the id and text of every document taken so far."""

    def __init__(self, documents: Iterable[object], source: CorpusFile) -> None:
        self._documents, self._source = documents, source
        self.hasher = blake3()

    def shards(self) -> Iterator[Shard]:
        group: list[tuple[str, bytes]] = []
        first = size = 0
        for row, document in enumerate(self._documents):
            identity, text = _checked(document, row)
            name = identity.encode()
            self.hasher.update(b"%d %d %b" % (len(name), len(text), name)).update(text)
            group.append((identity, text))
            size += len(text)
            if size + len(group) * _ROW_COST >= _SHARD_SIZE:
                yield Shard((self._source,), size, range(first, row + 1), first, tuple(group))
                group, first, size = [], row + 1, 0
        if group:
            yield Shard((self._source,), size, range(first, first + len(group)), first, tuple(group))


def document_batch(shard: Shard, table: TableStats) -> Batch:
    ids, texts = zip(*shard.documents, strict=True)
    table.rows, table.names = len(ids), {"id", "text"}

    def origin(row: int) -> Origin:
        return Origin(table.source, (shard.first_row or 0) + row, "text", ids[row])

    return Batch.of(texts, origin, table, "text")


def _checked(document: object, row: int) -> tuple[str, bytes]:
    if not isinstance(document, Document):
        raise UsageError(f"Item {row} of the corpus is a {type(document).__name__}. Give bundlekit.Document(id, text).")
    text = document.text
    if not isinstance(text, str | bytes):
        raise UsageError(f"The text of document {row} ({document.id!r}) is a {type(text).__name__}, not a string.")
    identity = str(document.id).encode(errors="backslashreplace").decode()
    return identity, text if isinstance(text, bytes) else text.encode(errors="replace")
