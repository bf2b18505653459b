"""The file-tree hash: a BLAKE3 Merkle hash over names and contents alone.

A private copy of the bytes that were hashed, so that nothing can change between the check and the use.

A bundle as it was read: the only thing that content checks and dedup look at.
"""

import hashlib
import io
import os
import tempfile
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING
from unicodedata import normalize

from blake3 import blake3

from bundlekit._findings.errors import writing_in
from bundlekit._integrity.listing import CONTENT_KINDS, FILE_KINDS, Entry, Listing, in_listing_order
from bundlekit._integrity.parts import part_holding
from bundlekit._util.workers import cached_property

_HEADER = b"bundlekit-tree 1\n"


def tree_hashes(leaves: Iterable[tuple[str, bool, bytes]]) -> dict[str, str]:
    """Hash every folder that holds a leaf, from each leaf's path, whether it is a link, and its BLAKE3 digest.

    The root is "". Modes, empty folders and Unicode spelling play no part, since transport changes them.
    """
    children: defaultdict[str, list[tuple[bytes, bytes]]] = defaultdict(list, {"": []})
    for path, is_link, digest in leaves:
        folder, _, name = path.rpartition("/")
        children[folder].append((_name_bytes(name), (b"l" if is_link else b"f") + digest))
    for folder in list(children):
        while (folder := folder.rpartition("/")[0]) not in children:
            children[folder] = []

    hashes = {}
    for folder in sorted(children, key=len, reverse=True):
        records = b"".join(node + name + b"\0" for name, node in sorted(children[folder]))
        digest = blake3(_HEADER + records).digest()
        hashes[folder] = "blake3:" + digest.hex()
        if folder:
            parent, _, name = folder.rpartition("/")
            children[parent].append((_name_bytes(name), b"d" + digest))
    return hashes


def _name_bytes(name: str) -> bytes:
    return normalize("NFC", name).encode("utf-8", "surrogateescape")


if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_IN_MEMORY = 48 << 20
_CHUNK = 1 << 20


class Store:
    """Contents by SHA-256: in memory while small, beyond that in one unnamed file under `folder`."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._held: dict[str, bytes] = {}
        self._held_size = 0
        self._spilled: dict[str, tuple[int, int]] = {}
        self._file: IO[bytes] | None = None
        self._end = 0
        self._lock = threading.Lock()

    def put(self, digest: str, content: bytes) -> None:
        if digest in self._held or digest in self._spilled:
            return
        if self._held_size + len(content) <= _IN_MEMORY:
            self._held[digest] = content
            self._held_size += len(content)
        else:
            self._append(content)
            self.name_last(digest, len(content))

    def tee(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Keep content whose digest is not known yet. `name_last` completes it."""
        for chunk in chunks:
            self._append(chunk)
            yield chunk

    def name_last(self, digest: str, size: int) -> None:
        self._spilled.setdefault(digest, (self._end - size, size))

    def read(self, digest: str) -> bytes:
        return self._held[digest] if digest in self._held else self.read_spilled(*self._spilled[digest])

    def open(self, digest: str) -> IO[bytes]:
        if digest in self._held:
            return io.BytesIO(self._held[digest])
        return io.BufferedReader(_Span(self, *self._spilled[digest]), _CHUNK)

    def read_spilled(self, offset: int, size: int) -> bytes:
        if not (size and self._file):
            return b""
        if hasattr(os, "pread"):
            self.flush()
            return _read_at(self._file.fileno(), offset, size)
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def flush(self) -> None:
        """Call this before a fork, or both processes would write what is pending."""
        if self._file:
            with writing_in(self._folder or tempfile.gettempdir()):
                self._file.flush()

    def close(self) -> None:
        self._held.clear()
        self._spilled.clear()
        if self._file:
            # Closing flushes, which fails again on a full disk.
            with suppress(OSError):
                self._file.close()

    def _append(self, chunk: bytes) -> None:
        with self._lock, writing_in(self._folder or tempfile.gettempdir()):
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            if self._file.tell() != self._end:
                self._file.seek(self._end)
            self._end += self._file.write(chunk)


def _read_at(descriptor: int, offset: int, size: int) -> bytes:
    """This leaves the file's position alone, which a forked process shares."""
    data = os.pread(descriptor, size, offset)
    while len(data) < size and (more := os.pread(descriptor, size - len(data), offset + len(data))):
        data += more
    return data


class _Span(io.RawIOBase):
    """One spilled content, as a file of its own."""

    def __init__(self, store: Store, start: int, size: int) -> None:
        self._store, self._start, self._size, self._position = store, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        wanted = max(0, min(len(view), self._size - self._position))
        data = self._store.read_spilled(self._start + self._position, wanted)
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


class Snapshot:
    """`entries` are in listing order. Each file and link has its `blake3`, and each link its `target`."""

    def __init__(self, entries: Listing, store: Store, absent: Sequence[str] = (), salts: Sequence[bytes] = ()) -> None:
        self.entries = entries
        self.absent = absent
        """The withheld folders that are not at hand."""
        self.salts = salts
        """Those of the withheld parts that are at hand."""
        self.store = store
        self._paths = list(entries)

    def without(self, folders: Sequence[str]) -> "Snapshot":
        """As it would be read if these withheld parts were not at hand."""
        entries = {path: entry for path, entry in self.entries.items() if not part_holding(path, folders)}
        return Snapshot(entries, self.store, sorted({*self.absent, *folders}))

    def holding(self, entries: Iterable[Entry], contents: Iterable[bytes]) -> "Snapshot":
        """One with other entries. `contents` are the bytes of those that this one does not have."""
        for content in contents:
            self.store.put(hashlib.sha256(content).hexdigest(), content)
        return Snapshot(in_listing_order(entries), self.store)

    def lacks(self, path: str) -> bool:
        """Whether `path` is, or would lie in, a withheld part that is not at hand."""
        return bool(self.absent and part_holding(path, self.absent))

    def is_file(self, path: str) -> bool:
        return path in self.entries and self.entries[path].kind in FILE_KINDS

    def exists(self, path: str) -> bool:
        return path in self.entries or bool(self._span(path))

    def under(self, folder: str) -> list[Entry]:
        """The entries below `folder`, at any depth. The root is ""."""
        return [self.entries[self._paths[index]] for index in self._span(folder)]

    def files(self, folder: str = "") -> list[Entry]:
        return [entry for entry in self.under(folder) if entry.kind in FILE_KINDS]

    def children(self, folder: str) -> list[str]:
        """The names directly in `folder`."""
        start = len(folder) + bool(folder)
        return list(dict.fromkeys(entry.path[start:].partition("/")[0] for entry in self.under(folder)))

    def read(self, path: str) -> bytes:
        return self.store.read(self.entries[path].sha256)

    def open(self, path: str) -> IO[bytes]:
        return self.store.open(self.entries[path].sha256)

    def prepare_for_fork(self) -> None:
        self.store.flush()

    @cached_property
    def tree_hashes(self) -> dict[str, str]:
        """The file-tree hash of every folder that holds a file or link."""
        return folder_hashes(self.entries.values())

    def _span(self, folder: str) -> range:
        if not folder:
            return range(len(self._paths))
        # "0" is the character after "/".
        return range(bisect_left(self._paths, folder + "/"), bisect_left(self._paths, folder + "0"))


def folder_hashes(entries: Iterable[Entry]) -> dict[str, str]:
    return tree_hashes(
        (entry.path, entry.kind == "l", entry.blake3 or b"") for entry in entries if entry.kind in CONTENT_KINDS
    )
