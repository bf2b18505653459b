"""Streams of chunks: looking ahead in them, and decompressing them so that a cut is noticed."""

import bz2
import lzma
from collections.abc import Callable, Iterator

import msgspec

from bundlekit._corpus.formats import Compression
from bundlekit._corpus.model import Unreadable
from bundlekit._integrity.archive import CHUNK, Readable, gzip_chunks, zstd_chunks
from bundlekit._util.limits import GIB, Limits, enforce

_WINDOW_SIZE = 2 * GIB  # Public corpora are made with `zstd --long=31`.


class ChunkFile:
    """Chunks, read like a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def read(self, size: int, /) -> bytes:
        if len(self._rest) < size:
            self._rest = memoryview(bytes(self._rest) + gather(self._chunks, size - len(self._rest)))
        data, self._rest = self._rest[:size], self._rest[size:]
        return bytes(data)


def gather(chunks: Iterator[bytes], size: int) -> bytes:
    """At least `size` bytes, or all that are left."""
    pieces = []
    while size > 0 and (chunk := next(chunks, None)) is not None:
        pieces.append(chunk)
        size -= len(chunk)
    return b"".join(pieces)


def peek(chunks: Iterator[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """The start of a stream, and all of it again. Damage waits its turn, so that what precedes it is scanned."""
    pieces: list[bytes] = []
    fault = None
    try:
        while size > 0 and (chunk := next(chunks, None)) is not None:
            pieces.append(chunk)
            size -= len(chunk)
    except Exception as error:
        if not any(pieces):
            raise
        fault = error
    head = b"".join(pieces)

    def again() -> Iterator[bytes]:
        yield head
        if fault:
            raise fault
        yield from chunks

    return head, again()


def whole_lines(chunks: Iterator[bytes], limits: Limits) -> Iterator[bytes]:
    pending: list[bytes | memoryview] = []
    size = 0
    for chunk in chunks:
        end = chunk.rfind(b"\n") + 1
        enforce(limits, "max_line_size", size + (chunk.find(b"\n") if end else len(chunk)))
        if len(chunk) > limits.max_line_size:
            enforce(limits, "max_line_size", max(map(len, chunk.split(b"\n"))))
        if end:
            lines = b"".join([*pending, memoryview(chunk)[:end]])
            pending, size = [], 0
            yield lines
        pending.append(chunk[end:])
        size += len(chunk) - end
    lines, pending = b"".join(pending), []
    yield lines


def decompressed(compression: Compression, stream: Readable, limits: Limits) -> Iterator[bytes]:
    if compression == "gzip":
        return gzip_chunks(stream)
    if compression == "zstd":
        return zstd_chunks(stream, msgspec.structs.replace(limits, max_window_size=_WINDOW_SIZE))
    if compression == "xz":
        return _joined_streams(stream, "xz", lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ, _WINDOW_SIZE))
    return _joined_streams(stream, "bzip2", bz2.BZ2Decompressor)


def _joined_streams(
    stream: Readable, name: str, start: Callable[[], lzma.LZMADecompressor | bz2.BZ2Decompressor]
) -> Iterator[bytes]:
    # lzma.open and bz2.open pass over a later stream whose start is damaged.
    pending = b""
    while pending or (pending := stream.read(CHUNK // 4)):
        if not (pending := pending.lstrip(b"\0")):
            continue
        decoder = start()
        while not decoder.eof:
            if decoder.needs_input and not (pending := pending or stream.read(CHUNK // 4)):
                raise Unreadable(f"The {name} stream stops early, as after an interrupted download.")
            try:
                chunk, pending = decoder.decompress(pending, CHUNK), b""
            except (lzma.LZMAError, OSError) as error:
                raise Unreadable(f"The {name} stream is damaged ({error}).") from None
            if chunk:
                yield chunk
        pending = decoder.unused_data
