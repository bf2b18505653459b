"""A private copy of the bytes that were hashed, so that nothing can change between the check and the use."""

import io
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from bundlekit._findings.errors import writing_in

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
