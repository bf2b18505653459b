"""Open a corpus file, local or remote, and read it as a stream of chunks that notices truncation.

`address` is that of the file's `Corpus` or `Shard`, and is empty for a local file.
"""

import bz2
import lzma
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import IO, TYPE_CHECKING, TypeVar, cast

import msgspec
from blake3 import blake3

from bundlekit._corpus.formats import Compression
from bundlekit._corpus.model import CorpusFile, Shard, Unread, Unreadable
from bundlekit._integrity.archive import CHUNK, Readable, plain_chunks, zstd_chunks
from bundlekit._integrity.gzip_reader import gzip_chunks
from bundlekit._util.limits import GIB, MIB, Limits, enforce
from bundlekit._util.workers import parallel_map

T = TypeVar("T")
R = TypeVar("R")

SMALL_FILE = MIB

_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)

_PLACES: dict[tuple[str, CorpusFile], str] = {}
"""Where each file's copy belongs, by its corpus's address. A fork inherits it, and a cluster's worker has none."""

_WINDOW_SIZE = 2 * GIB  # Public corpora are made with `zstd --long=31`.


def opened(source: CorpusFile, address: str) -> AbstractContextManager[IO[bytes]]:
    """Raises `OSError` or `Unreadable`, as reading and leaving the context may."""
    path = _copy_of(source, address) if address else source.path
    return _fetched(source, address) if path is None else open(path, "rb")


def _fetched(source: CorpusFile, address: str) -> AbstractContextManager[IO[bytes]]:
    from bundlekit._corpus.remote import RetryingClient, remote_file

    return cast(AbstractContextManager[IO[bytes]], remote_file(source, RetryingClient(address)))


def expect(file: IO[bytes], spans: Iterable[range]) -> None:
    """Tell a remote file which of its bytes will be read."""
    if announce := getattr(file, "expect", None):
        announce(spans)


def has_ranges(file: IO[bytes]) -> bool:
    """Whether a file that has been read from can be read in parts, each at no more than its own cost."""
    return bool(getattr(file, "has_ranges", True))


def small_contents(shard: Shard) -> Iterator[tuple[CorpusFile, bytes | Unreadable | None]]:
    """Yield each file with its bytes or its error if it is small, and with None if it is still to be opened."""
    if shard.part is not None:
        return ((source, None) for source in shard.sources)
    if not shard.address:
        return map(_with_content, shard.sources)
    from bundlekit._corpus.remote import REQUESTS

    return parallel_map(partial(_with_download, shard.address), shard.sources, REQUESTS)


def for_each(work: Callable[[T], R], items: Iterable[T], address: str) -> Iterable[R]:
    """`map`, for work that opens files before the scan. Remote ones are opened several at a time."""
    if not address:
        return map(work, items)
    from bundlekit._corpus.remote import REQUESTS, run_in_subprocess

    listed = list(items)
    return run_in_subprocess(address, partial(_in_threads, work, listed, REQUESTS)) if listed else ()


def content_digest(source: CorpusFile, address: str) -> bytes | None:
    """The file's BLAKE3, or None if it cannot be read."""
    digest = digest_or_gap(source, address)
    return digest if isinstance(digest, bytes) else None


def digest_or_gap(source: CorpusFile, address: str) -> bytes | Unread:
    hasher = blake3()
    try:
        if address:
            _keep_copy(source, address, _fetched(source, address))
        with opened(source, address) as file:
            for chunk in plain_chunks(file):
                hasher.update(chunk)
    except Unreadable as error:
        return Unread(source, *error.args)
    except OSError as error:
        return Unread(source, f"It cannot be read: {error.strerror or error}.")
    return hasher.digest()


def _in_threads(work: Callable[[T], R], items: list[T], threads: int) -> list[R]:
    return list(parallel_map(work, items, threads))


def _with_content(source: CorpusFile) -> tuple[CorpusFile, bytes | None]:
    """Read a small file in three system calls, where `open` and `read` make six."""
    if source.size >= SMALL_FILE:
        return source, None
    try:
        descriptor = os.open(source.path, _READING)
        try:
            content = os.read(descriptor, source.size + 1)
        finally:
            os.close(descriptor)
    except OSError:
        return source, None
    return source, content if len(content) == source.size else None


def _with_download(address: str, source: CorpusFile) -> tuple[CorpusFile, bytes | Unreadable | None]:
    if source.size >= SMALL_FILE:
        return source, None
    try:
        with opened(source, address) as file:
            return source, file.read()
    except Unreadable as error:
        return source, error


if TYPE_CHECKING:
    from bundlekit._corpus.shards import Corpus


@contextmanager
def keeping_copies(corpora: "Iterable[Corpus]") -> Iterator[None]:
    """Cache remote files on disk once hashed, so that `index` fetches them once. Uses half the free space at most."""
    files = [(corpus.address, source) for corpus in corpora if corpus.address for source in corpus.sources]
    if not files:
        yield
        return
    with tempfile.TemporaryDirectory(prefix="bundlekit-") as folder:
        room, places = shutil.disk_usage(folder).free // 2, {}
        for number, file in enumerate(files):
            if file[1].size <= room and file not in _PLACES:
                places[file], room = os.path.join(folder, str(number)), room - file[1].size
        _PLACES.update(places)
        try:
            yield
        finally:
            for file in places:
                _PLACES.pop(file, None)


def _copy_of(source: CorpusFile, address: str) -> str | None:
    path = _PLACES.get((address, source))
    return path if path and os.path.exists(path) else None


def _keep_copy(source: CorpusFile, address: str, remote: AbstractContextManager[IO[bytes]]) -> None:
    """Raises `Unreadable`. A full disk only costs the copy."""
    if (path := _PLACES.get((address, source))) and not os.path.exists(path):
        with suppress(OSError), tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as stage:
            with remote as file, open(partial := os.path.join(stage, "copy"), "wb") as copy:
                shutil.copyfileobj(file, copy, MIB)
            os.replace(partial, path)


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
    """Return the start of a stream, and the whole stream again. An error is raised only after the data before it."""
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
