"""Turning a shard into batches, whatever the formats of its files."""

from collections.abc import Iterator
from itertools import accumulate, chain
from typing import IO

import msgspec
import numpy as np
from blake3 import blake3

from bundlekit._container.decompress import GZIP_MAGIC, gzip_chunks, is_zstd, plain_chunks, zstd_chunks
from bundlekit._core.errors import Refusal
from bundlekit._core.limits import GIB, MIB
from bundlekit._corpus import formats
from bundlekit._corpus.documents import document_batch
from bundlekit._corpus.jsonl import jsonl_batches, lines_starting_in
from bundlekit._corpus.model import Advance, Batch, Ledger, Origin, Reading, Shard, Source, Table, Unread, Unreadable
from bundlekit._fingerprint.text import from_utf16, is_binary, is_utf16

_WINDOW_SIZE = 2 * GIB  # Public corpora are made with `zstd --long=31`.
SLICE_SIZE = 16 * MIB
SLICE_OVERLAP = MIB


class ShardReader:
    """Yields a shard's batches, and writes in `ledger` what it read and what it could not."""

    def __init__(self, shard: Shard, reading: Reading, advance: Advance) -> None:
        self.ledger = Ledger()
        self._shard, self._reading, self._advance = shard, reading, advance
        self._texts: list[tuple[Source, bytes]] = []
        self._texts_size = self._file_done = 0

    def batches(self) -> Iterator[Batch]:
        if self._shard.documents:
            yield document_batch(self._shard, self._new_table(self._shard.sources[0]))
            self._reach(self._shard.size)
            return
        for source in self._shard.sources:
            self._file_done = 0
            try:
                with open(source.path, "rb") as file:
                    yield from self._read(source, file)
            except Unreadable as error:
                self.ledger.unread.append(Unread(source, *error.args))
            except Refusal as refusal:
                remedy = refusal.finding.hint if refusal.finding.code == "limit.exceeded" else None
                self.ledger.unread.append(Unread(source, refusal.finding.message, remedy))
            except OSError as error:
                self.ledger.unread.append(Unread(source, f"It cannot be read: {error.strerror or error}."))
            self._reach(source.size if self._shard.part is None else self._shard.size)
        yield from self._flush_texts()

    def _read(self, source: Source, file: IO[bytes]) -> Iterator[Batch]:
        part = self._shard.part
        head = file.read(min(source.size + 1, MIB) if part is None else 4)
        if source.size in self._reading.hashed_sizes and not (part and part.start):
            self._hash(source, head, file)
        formats.refuse_pointer(head)
        if not head and formats.is_parquet_name(source.name):
            self._new_table(source)
        elif formats.is_parquet_name(source.name) or head.startswith(formats.PARQUET_MAGIC + b"\x15"):
            yield from self._read_parquet(source)
        elif part is None:
            yield from self._read_stream(source, head, file)
        elif head == formats.PARQUET_MAGIC:
            yield from self._read_parquet(source)
        else:
            lines = self._metered(lines_starting_in(file, part), file, part.start)
            yield from jsonl_batches(lines, self._new_table(source), self._reading)

    def _read_parquet(self, source: Source) -> Iterator[Batch]:
        from bundlekit._corpus.parquet import parquet_batches

        size = source.size if self._shard.part is None else self._shard.size
        table = self._new_table(source)
        return parquet_batches(self._shard, table, self._reading, lambda share: self._reach(int(share * size)))

    def _read_stream(self, source: Source, head: bytes, file: IO[bytes]) -> Iterator[Batch]:
        chunks = plain_chunks(file) if len(head) != source.size else iter(())
        if compressed := head.startswith(GZIP_MAGIC) or is_zstd(head):
            file.seek(0)
            limits = msgspec.structs.replace(self._reading.limits, max_window_size=_WINDOW_SIZE)
            chunks = zstd_chunks(file, limits) if is_zstd(head) else gzip_chunks(file)
            head = _gather(chunks, MIB // 16)
            if head.startswith((GZIP_MAGIC, formats.PARQUET_MAGIC + b"\x15")) or is_zstd(head):
                raise Unreadable("It holds another packed file.", "Decompress it, and scan the result.")
        formats.refuse_unknown_format(head)
        if is_utf16(head):
            chunks = from_utf16(chain([head], chunks))
            head = next(chunks, b"")
        chunks = self._metered(chain([head], chunks), file)
        may_be_rows = compressed or ".json" in source.name.lower() or source.path == source.corpus
        if formats.is_jsonl_name(source.name) or (
            may_be_rows and formats.holds_json_rows(head, one_is_enough=compressed or len(head) == MIB)
        ):
            return jsonl_batches(chunks, self._new_table(source), self._reading)
        if not compressed:
            formats.refuse_packed_name(source.name)
        return self._read_plain(source, chunks, is_text=not (is_binary(head) or formats.is_hash_list(head)))

    def _read_plain(self, source: Source, chunks: Iterator[bytes], *, is_text: bool) -> Iterator[Batch]:
        """A file is one document. A huge one is scanned in slices that overlap."""
        overlap = b""
        while text := _gather(chunks, SLICE_SIZE):
            self.ledger.text_size += len(text) * is_text
            self._texts.append((source, overlap + text))
            self._texts_size += len(text)
            overlap = text[-SLICE_OVERLAP:]
            if self._texts_size >= MIB:
                yield from self._flush_texts()
        self.ledger.files += 1

    def _flush_texts(self) -> Iterator[Batch]:
        if self._texts:
            sources, texts = zip(*self._texts, strict=True)
            self._texts, self._texts_size = [], 0
            offsets = np.array([0, *accumulate(map(len, texts))], np.int64)
            yield Batch(memoryview(b"".join(texts)), offsets, lambda document: Origin(sources[document]))

    def _hash(self, source: Source, head: bytes, file: IO[bytes]) -> None:
        hasher = blake3(head)
        if len(head) != source.size:
            for chunk in plain_chunks(file):
                hasher.update(chunk)
            file.seek(len(head))
        self.ledger.digests.append((source, hasher.digest()))

    def _new_table(self, source: Source) -> Table:
        self.ledger.tables.append(table := Table(source))
        return table

    def _metered(self, chunks: Iterator[bytes], file: IO[bytes], start: int = 0) -> Iterator[bytes]:
        for chunk in chunks:
            yield chunk
            if len(chunk) >= MIB // 16:
                self._reach(min(file.tell() - start, self._shard.size))

    def _reach(self, position: int) -> None:
        self._advance(max(0, position - self._file_done))
        self._file_done = max(position, self._file_done)


def _gather(chunks: Iterator[bytes], size: int) -> bytes:
    """At least `size` bytes, or all that are left."""
    pieces = []
    while size > 0 and (chunk := next(chunks, None)) is not None:
        pieces.append(chunk)
        size -= len(chunk)
    return b"".join(pieces)
