"""Turn a shard into batches of documents, whatever the formats of its files and however they are nested."""

import binascii
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np
from blake3 import blake3

from bundlekit._corpus import fields, formats
from bundlekit._corpus.fields import with_digests
from bundlekit._corpus.jsonl import jsonl_batches, lines_starting_in
from bundlekit._corpus.labels import as_field
from bundlekit._corpus.model import (
    CHANGED,
    INSIDE,
    Advance,
    Batch,
    CorpusFile,
    Origin,
    ReadLedger,
    ReadOptions,
    Shard,
    TableStats,
    Unread,
    Unreadable,
    document_batch,
)
from bundlekit._corpus.streams import ChunkFile, decompressed, expect, opened, peek, small_contents
from bundlekit._corpus.text_formats import PlainFiles, is_plain_file, row_batches
from bundlekit._findings.errors import Refusal
from bundlekit._fingerprint.scheme import from_utf16, is_binary, is_utf16
from bundlekit._integrity.archive import plain_chunks
from bundlekit._integrity.members import Member, chunks_of, is_litter
from bundlekit._integrity.tar_reader import tar_members
from bundlekit._integrity.zip_reader import zip_members
from bundlekit._util.limits import GIB, MIB
from bundlekit._util.progress import Meter
from bundlekit._util.workers import read_ahead

MAX_LAYERS = 8
"""Each archive and each compression is a layer."""
MAX_UNPACKED = GIB
MAX_GROWTH = 200
"""A file may unpack to `MAX_UNPACKED` bytes and this many times its size, not counting its outermost compression."""
OVERLAPPED_SIZE = 16 * MIB
"""A compressed file cannot be cut into parts. From this size, a second thread unpacks it while the first scans."""

_MEMBER_COST = 512
_HEAD_SIZE = MIB // 16
_EXTRACT = "Extract it, and scan the result."

# Longer than a raw digest, which can start with any bytes.
_MIN_SIZE = 65
_PACKED = re.compile(
    rb"\x1f\x8b\x08[\0-\x1f]|\x28\xb5\x2f\xfd|\xfd7zXZ\0|BZh[1-9]1AY&SY|PK\x03\x04|7z\xbc\xaf|Rar!\x1a"
)
_STARTS = np.zeros(1 << 16, np.bool_)
_STARTS.put(np.frombuffer(b"\x1f\x8b\x28\xb5\xfd7BZPK7zRa", ">u2"), True)
_BASE64 = re.compile(rb"(?![0-9a-fA-F]{40})[A-Za-z0-9+/]{60}[A-Za-z0-9+/\r\n]*+={0,2}\s*+")
_CELL_HEAD_SIZE = 256
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a]")

RUN_SIZE = 4 * MIB
"""Runs need no overlap: of a copy that is cut in two, one side has half."""
_SPEAKERS = frozenset(
    spelling(outer + name)
    for outer in ("", "message.", "payload.")
    for name in ("role", "speaker", "sender", "author.role")
    for spelling in (str.lower, str.title, str.upper)
)
_TURN_FIELDS = ({"from", "value"}, {"step_id", "source"})
_MEAN_LINE = 120


class _TooLarge(Exception):
    """Ends the reading of the outermost file, where `Unreadable` ends that of one member."""


class ShardReader:
    """Yields a shard's batches, and writes in `ledger` what it read and what it could not."""

    def __init__(self, shard: Shard, reading: ReadOptions, advance: Advance) -> None:
        self.ledger = ReadLedger()
        self._shard, self._reading, self._advance = shard, reading, advance
        self._plain, self._runs = PlainFiles(self.ledger), _RowJoiner()
        self._member_digests: list[tuple[CorpusFile, bytes]] = []
        self._file_done = self._allowance = 0

    def batches(self) -> Iterator[Batch]:
        unreported = 0
        for source, content in small_contents(self._shard):
            gaps = len(self.ledger.unread)
            if isinstance(content, bytes) and _is_ordinary(source, content):
                unreported += source.size
                if source.size in self._reading.hashed_sizes:
                    self.ledger.digests.append((source, blake3(content).digest()))
                if self._plain.take(source, content, is_metadata=formats.is_metadata(source.name)):
                    yield from self._plain.flush()
                    self._advance(unreported)
                    unreported = 0
            else:
                yield from self._source_batches(source, content)
            # A file that is cut between two rows ends like a whole one. Reading a remote file checks this itself.
            if not (self._shard.address or self._shard.documents) and source.has_changed():
                self.ledger.unread[gaps:] = [Unread(source, *CHANGED)]
        yield from self._plain.flush()
        if unreported:
            self._advance(unreported)

    def _source_batches(self, source: CorpusFile, content: bytes | Unreadable | None) -> Iterator[Batch]:
        self._file_done, self._allowance = 0, MAX_UNPACKED + MAX_GROWTH * source.size
        try:
            yield from self._in_order(self._with_cells(self._guarded(source, self._read_file(source, content)), 0))
        except _TooLarge:
            reason = f"It unpacks to more than {MAX_UNPACKED // MIB:,} MiB and {MAX_GROWTH} times its size."
            self.ledger.unread.append(Unread(source, reason, _EXTRACT))
            yield from self._runs.flush()
        self.ledger.digests += self._member_digests
        self._member_digests.clear()
        self._reach(source.size if self._shard.part is None else self._shard.size)

    def _in_order(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Flush waiting plain files before each later batch, so that ties go by name, as in an index."""
        for batch in batches:
            yield from self._plain.flush()
            yield batch
            yield from self._runs.add(batch)
        for batch in self._runs.flush():
            yield from self._plain.flush()
            yield batch

    def _with_cells(self, batches: Iterator[Batch], layers: int) -> Iterator[Batch]:
        for batch in batches:
            yield batch
            if batch.table and not batch.digest_size:
                for document, content in _files_in(batch):
                    yield from self._with_cells(self._read_cell(batch, document, content, layers + 1), layers + 1)

    def _read_cell(self, batch: Batch, document: int, content: bytes, layers: int) -> Iterator[Batch]:
        """Read the file in a cell. Its documents get the origin of the cell's row."""
        origin = batch.origin(document)
        inner = ShardReader(Shard((), 0), self._reading, self._advance)
        inner._allowance = self._allowance + MAX_GROWTH * len(content)
        source = origin.source.member("cell", len(content), "tree")
        found = inner._guarded(source, inner._read_lazily(source, content, iter([content]), layers))
        for each in chain(found, inner._plain.flush()):
            if not each.digest_size:
                yield Batch(each.data, each.offsets, lambda _: origin, batch.table, batch.field)
        self._allowance = inner._allowance
        for gap in inner.ledger.unread[:1]:
            reason = f"A cell of {as_field(batch.field)} holds a file that was not read in full. {gap.reason}"
            self.ledger.unread.append(Unread(origin.source, reason, gap.remedy))

    def _guarded(self, source: CorpusFile, batches: Iterator[Batch]) -> Iterator[Batch]:
        try:
            yield from batches
        except Unreadable as error:
            self.ledger.unread.append(Unread(source, *error.args))
        except Refusal as refusal:
            found = refusal.finding
            remedy = {"limit.exceeded": found.hint, "archive.truncated": None}.get(found.code, _EXTRACT)
            self.ledger.unread.append(Unread(source, found.message, remedy))
        except OSError as error:
            self.ledger.unread.append(Unread(source, f"It cannot be read: {error.strerror or error}."))

    def _read_file(self, source: CorpusFile, content: bytes | Unreadable | None) -> Iterator[Batch]:
        part = self._shard.part
        if isinstance(content, Unreadable):
            raise content
        if self._shard.documents:
            yield document_batch(self._shard, self._new_table(source))
            return
        with opened(source, self._shard.address) if content is None else BytesIO(content) as file:
            if part is not None:
                yield from self._read_part(source, part, file)
                return
            head = file.read(min(source.size + 1, MIB))
            if source.size in self._reading.hashed_sizes:
                self._hash(source, head, file)
            chunks = chain([head], plain_chunks(file)) if len(head) != source.size else iter([head])
            batches = self._read(source, head, chunks, 0, file)
            yield from self._metered(batches, file) if source.size > MIB else batches

    def _read_part(self, source: CorpusFile, part: range, file: IO[bytes]) -> Iterator[Batch]:
        if file.seek(0, os.SEEK_END) != source.size:
            raise Unreadable(*CHANGED)
        if source.size in self._reading.hashed_sizes and not part.start:
            file.seek(0)
            self._hash(source, b"", file)
        if self._shard.first_row is not None:
            yield from self._read_parquet(source, file, is_copy=False)
            return
        expect(file, [range(part.start - 1, part.stop + _HEAD_SIZE)])
        table = self._new_table(source)
        batches = jsonl_batches(lines_starting_in(file, part), table, self._reading)
        yield from self._metered(with_digests(batches, table), file, part.start)

    def _read(
        self, source: CorpusFile, head: bytes, chunks: Iterator[bytes], layers: int, file: IO[bytes] | None = None
    ) -> Iterator[Batch]:
        """`chunks` has all the content, `head` included. So has `file`, if it lies on the disk as it is."""
        formats.refuse_pointer(head)
        formats.refuse_own_file(head)
        if not layers and (
            source.folder_kind == "data" or (source.folder_kind == "mixed" and formats.is_jsonl_name(source.name))
        ):
            formats.refuse_server_error(head)
        compression, packing = formats.compression_of(head), formats.packing_of(source.name, head)
        if not (head and (compression or packing)):
            return self._read_text(source, head, chunks, is_unpacked=layers > 0 and file is None)
        if layers >= MAX_LAYERS:
            raise Unreadable(f"It lies under more than {MAX_LAYERS} layers of archives and compression.", _EXTRACT)
        if compression:
            if file:
                file.seek(0)
            chunks = decompressed(compression, file or ChunkFile(chunks), self._reading.limits)
            if file and source.size > OVERLAPPED_SIZE:
                chunks = read_ahead(chunks)
            return self._read(source, *peek(self._charged(chunks) if layers else chunks, _HEAD_SIZE), layers + 1)
        if packing == "tar":
            return self._read_archive(source, tar_members(filter(None, chunks)), layers + 1)
        if packing == "parquet" and file:
            return self._read_parquet(source, file, is_copy=False)
        return self._read_seekable(source, packing, chunks, layers + 1, file)

    def _read_text(
        self, source: CorpusFile, head: bytes, chunks: Iterator[bytes], *, is_unpacked: bool
    ) -> Iterator[Batch]:
        formats.refuse_unknown_format(head)
        if is_utf16(head):
            head, chunks = peek(from_utf16(chunks), _HEAD_SIZE)
        may_be_rows = source.path == source.corpus or (is_unpacked and INSIDE not in source.name)
        syntax = formats.syntax_of(source.name, head, may_be_rows=may_be_rows)
        if syntax and not is_plain_file(source, syntax, head):
            return row_batches(source, syntax, chunks, self._reading, self.ledger, self._plain)
        binary = is_binary(head)
        if not syntax and source.folder_kind != "tree":
            self._refuse_what_is_no_text(source, head, binary=binary, is_unpacked=is_unpacked)
        is_text = not (binary or syntax == "hashes" or head.startswith(b"%PDF-") or formats.is_address_list(head))
        is_metadata = source.path != source.corpus and (
            formats.is_metadata(source.name) or (INSIDE in source.name and fields.is_label_member(source.name, head))
        )
        return self._plain.read(source, chunks, is_text=is_text, is_metadata=is_metadata)

    def _refuse_what_is_no_text(self, source: CorpusFile, head: bytes, *, binary: bool, is_unpacked: bool) -> None:
        if not head and formats.is_shard_name(source.name):
            self._new_table(source)
        elif binary or not is_unpacked:
            formats.refuse_packed_name(source.name)
        is_data = source.folder_kind == "data" and INSIDE not in source.name
        if fields.is_token_file(source.name, head, is_among_data=is_data):
            raise Unreadable("It is binary data such as token ids. The tokens were not read.", fields.TOKENS_REMEDY)
        what = formats.asset_kind(source.name, head, is_binary=binary)
        if is_data and what and not fields.is_embedding_file(head):
            raise Unreadable(f"It is {what}, which dedup does not read.", formats.CONVERT)

    def _read_seekable(
        self,
        source: CorpusFile,
        packing: formats.Packing | None,
        chunks: Iterator[bytes],
        layers: int,
        file: IO[bytes] | None,
    ) -> Iterator[Batch]:
        with self._seekable(chunks, file) as whole:
            if packing == "zip":
                yield from self._read_archive(source, zip_members(whole, Meter(None, "", None)), layers)
            elif packing == "parquet":
                yield from self._read_parquet(source, whole, is_copy=True)
            else:
                from bundlekit._corpus.arrow import ipc_batches

                table = self._new_table(source)
                yield from with_digests(ipc_batches(whole, table, self._reading), table)

    def _read_parquet(self, source: CorpusFile, file: IO[bytes], *, is_copy: bool) -> Iterator[Batch]:
        from bundlekit._corpus.parquet import parquet_batches

        size = 0 if is_copy else source.size if self._shard.part is None else self._shard.size
        table = self._new_table(source)
        batches = parquet_batches(self._shard, table, self._reading, lambda share: self._reach(int(share * size)), file)
        return with_digests(batches, table)

    def _read_archive(self, archive: CorpusFile, members: Iterator[Member], layers: int) -> Iterator[Batch]:
        before, code = self._found(), 0
        for member in members:
            self._charge(member.size + _MEMBER_COST)
            if member.kind not in ("f", "x") or "/.git/" in f"/{member.name}":
                continue
            code += code < formats.TREE_FILES and formats.is_code(member.name)
            is_tree = archive.folder_kind == "tree" or code == formats.TREE_FILES
            source = archive.member(member.name, member.size, "tree" if is_tree else "mixed" if code else "data")
            yield from self._guarded(source, self._read_member(source, member, layers))
        if self._found() == before and archive.folder_kind == "data" and INSIDE not in archive.name:
            self.ledger.unread.append(Unread(archive, "No member of the archive holds text.", lacks_text=True))

    def _read_member(self, source: CorpusFile, member: Member, layers: int) -> Iterator[Batch]:
        chunks, hasher = iter(chunks_of(member.content)), blake3()
        if is_hashed := member.size in self._reading.hashed_sizes:
            chunks = (chunk for chunk in chunks if hasher.update(chunk))
        head, whole = peek(chunks, _HEAD_SIZE)
        if is_litter(member.name, head):
            return
        yield from self._guarded(source, self._read_lazily(source, head, whole, layers))
        if is_hashed:
            for _ in chunks:
                pass
            self._member_digests.append((source, hasher.digest()))

    def _read_lazily(self, source: CorpusFile, head: bytes, chunks: Iterator[bytes], layers: int) -> Iterator[Batch]:
        yield from self._read(source, head, chunks, layers)

    def _found(self) -> tuple[int, int, int]:
        return self.ledger.text_size - self.ledger.metadata_size, len(self.ledger.tables), len(self.ledger.unread)

    @contextmanager
    def _seekable(self, chunks: Iterator[bytes], file: IO[bytes] | None) -> Iterator[IO[bytes]]:
        if file:
            yield file
            return
        with SpooledTemporaryFile(16 * MIB) as copy:
            for chunk in self._charged(chunks):
                copy.write(chunk)
            yield copy

    def _charged(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._charge(len(chunk))
            yield chunk

    def _charge(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise _TooLarge

    def _hash(self, source: CorpusFile, head: bytes, file: IO[bytes]) -> None:
        hasher = blake3(head)
        if len(head) != source.size:
            for chunk in plain_chunks(file):
                hasher.update(chunk)
            file.seek(len(head))
        self.ledger.digests.append((source, hasher.digest()))

    def _new_table(self, source: CorpusFile) -> TableStats:
        self.ledger.tables.append(table := TableStats(source))
        return table

    def _metered(self, batches: Iterator[Batch], file: IO[bytes], start: int = 0) -> Iterator[Batch]:
        for batch in batches:
            yield batch
            self._reach(min(file.tell() - start, self._shard.size))

    def _reach(self, position: int) -> None:
        if position > self._file_done:
            self._advance(position - self._file_done)
            self._file_done = position


def _is_ordinary(source: CorpusFile, content: bytes) -> bool:
    """Whether `_read` would take the file for one text. A folder of millions of such files is read without it."""
    return source.path != source.corpus and not formats.is_shard(source.name) and formats.is_ordinary_text(content)


def _files_in(batch: Batch) -> Iterator[tuple[int, bytes]]:
    """Yield the number and content of each cell that holds a compressed, archived or base64 file.

    A column counts as base64 if its longest cell does.
    """
    offsets = batch.offsets
    lengths = offsets[1:] - offsets[:-1]
    if not len(lengths) or lengths[longest := int(lengths.argmax())] < _MIN_SIZE:
        return
    # Every pair of bytes, so that one step looks up how each cell starts.
    pairs = np.ndarray(len(batch.data) - 1, ">u2", batch.data, strides=(1,))
    is_long = lengths >= _MIN_SIZE
    for document in (_STARTS[pairs[offsets[:-1] * is_long]] & is_long).nonzero()[0].tolist():
        if _PACKED.match(cell := batch.text(document)):
            yield document, bytes(cell)
    if _BASE64.fullmatch(batch.text(longest)[:_CELL_HEAD_SIZE]):
        for document in is_long.nonzero()[0].tolist():
            if content := _decoded(batch.text(document)):
                yield document, content


def _decoded(cell: memoryview) -> bytes | None:
    """Pictures, keys and the like are left as they are."""
    with suppress(binascii.Error):
        if _BASE64.fullmatch(cell):
            content = binascii.a2b_base64(cell)
            if _PACKED.match(content) or not _CONTROL.search(content, 0, _CELL_HEAD_SIZE):
                return content
    return None


class _RowJoiner:
    """Joins rows that are pieces of one text, such as a message or a line each, so that the whole is scanned too."""

    def __init__(self) -> None:
        self._table: TableStats | None = None
        self._runs: dict[str, tuple[Origin, list[bytes]]] = {}
        self._rows: Counter[str] = Counter()
        self._size = 0

    def add(self, batch: Batch) -> Iterator[Batch]:
        """Yields the runs that this batch ends."""
        if not batch.table or batch.digest_size or not _holds_pieces(batch, batch.table):
            return
        if batch.table is not self._table or self._size >= RUN_SIZE:
            yield from self.flush()
        if batch.field not in self._runs:
            first = batch.origin(0)
            self._runs[batch.field] = Origin(first.source, first.row, first.field), []
        data = np.frombuffer(batch.data, np.uint8)[batch.offsets[0] : batch.offsets[-1]]
        self._runs[batch.field][1].append(np.insert(data, batch.offsets[1:] - batch.offsets[0], ord("\n")).tobytes())
        self._table, self._size = batch.table, self._size + len(data) + len(batch.offsets)
        self._rows[batch.field] += len(batch.offsets) - 1

    def flush(self) -> Iterator[Batch]:
        if not self._runs:
            return
        runs = [run for field, run in self._runs.items() if self._rows[field] > 1]
        self._runs, self._rows, self._size = {}, Counter(), 0
        if runs:
            yield Batch.of([b"".join(pieces) for _, pieces in runs], lambda run: runs[run][0])


def _holds_pieces(batch: Batch, table: TableStats) -> bool:
    start, end, rows = int(batch.offsets[0]), int(batch.offsets[-1]), len(batch.offsets) - 1
    if start == end:
        return False
    if not _SPEAKERS.isdisjoint(table.names) or any(names <= table.names for names in _TURN_FIELDS):
        return not fields.is_label(batch.field, table.names)
    # A row that has an id or anything else beside its text is a document of its own.
    if len(table.names) > 1 or end - start > _MEAN_LINE * rows or not fields.is_text_name(batch.field):
        return False
    line_ends = np.flatnonzero(np.frombuffer(batch.data, np.uint8)[start:end] == ord("\n")) + start + 1
    return bool(np.isin(line_ends, batch.offsets).all())
