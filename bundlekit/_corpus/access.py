"""Opening a corpus's file, wherever it lies. `address` is that of its `Corpus` or `Shard`, and empty on a disk."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import IO, TypeVar, cast

from blake3 import blake3

from bundlekit._corpus.copies import copy_of, keep_copy
from bundlekit._corpus.model import Shard, Source, Unread, Unreadable
from bundlekit._integrity.archive import plain_chunks
from bundlekit._util.limits import MIB
from bundlekit._util.workers import parallel_map

T = TypeVar("T")
R = TypeVar("R")

SMALL_FILE = MIB

_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def opened(source: Source, address: str) -> AbstractContextManager[IO[bytes]]:
    """Raises `OSError` or `Unreadable`, as reading and leaving the context may."""
    path = copy_of(source, address) if address else source.path
    return _fetched(source, address) if path is None else open(path, "rb")


def _fetched(source: Source, address: str) -> AbstractContextManager[IO[bytes]]:
    from bundlekit._corpus.remote.client import Client
    from bundlekit._corpus.remote.file import remote_file

    return cast(AbstractContextManager[IO[bytes]], remote_file(source, Client(address)))


def expect(file: IO[bytes], spans: Iterable[range]) -> None:
    """Tell a remote file which of its bytes will be read."""
    if announce := getattr(file, "expect", None):
        announce(spans)


def has_ranges(file: IO[bytes]) -> bool:
    """Whether a file that has been read from can be read in parts, each at no more than its own cost."""
    return bool(getattr(file, "has_ranges", True))


def small_contents(shard: Shard) -> Iterator[tuple[Source, bytes | Unreadable | None]]:
    """Each file with all its bytes, if it is small, or with why not. With None it is still to be opened."""
    if shard.part is not None:
        return ((source, None) for source in shard.sources)
    if not shard.address:
        return map(_with_content, shard.sources)
    from bundlekit._corpus.remote.client import REQUESTS

    return parallel_map(partial(_with_download, shard.address), shard.sources, REQUESTS)


def for_each(work: Callable[[T], R], items: Iterable[T], address: str) -> Iterable[R]:
    """`map`, for work that opens files before the scan. Remote ones are opened several at a time."""
    if not address:
        return map(work, items)
    from bundlekit._corpus.remote.client import REQUESTS, aside

    listed = list(items)
    return aside(address, partial(_in_threads, work, listed, REQUESTS)) if listed else ()


def content_digest(source: Source, address: str) -> bytes | None:
    """The file's BLAKE3, or None if it cannot be read."""
    digest = digest_or_gap(source, address)
    return digest if isinstance(digest, bytes) else None


def digest_or_gap(source: Source, address: str) -> bytes | Unread:
    hasher = blake3()
    try:
        if address:
            keep_copy(source, address, _fetched(source, address))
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


def _with_content(source: Source) -> tuple[Source, bytes | None]:
    """Three system calls, where `open` and `read` make six."""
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


def _with_download(address: str, source: Source) -> tuple[Source, bytes | Unreadable | None]:
    if source.size >= SMALL_FILE:
        return source, None
    try:
        with opened(source, address) as file:
            return source, file.read()
    except Unreadable as error:
        return source, error
