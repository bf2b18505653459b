"""Verified bundles, kept in a private folder from which any thread or process can read them back.

A pack's tasks are verified in workers, and 96,000 of them do not fit in memory, so each becomes one file: a MAC, the
size of the index, the index, then the contents. The MAC's key is never written down and the index has each content's
digest, so what is read back is what was verified, whatever has happened to the folder since.
"""

import hashlib
import hmac
import io
import os
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import msgspec

from bundlekit._findings.errors import BundlekitError
from bundlekit._integrity.listing import FILE_KINDS, Entry
from bundlekit._integrity.snapshot import Snapshot
from bundlekit._integrity.store import Store

_MAC_SIZE, _LENGTH_SIZE = 32, 8


class _Index(msgspec.Struct, array_like=True):
    entries: list[Entry]
    absent: list[str]
    spans: dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Shelf:
    folder: Path
    key: bytes = field(default_factory=lambda: os.urandom(32), repr=False)

    def put(self, name: str, snapshot: Snapshot) -> None:
        distinct = {entry.sha256: entry for entry in snapshot.entries.values() if entry.kind in FILE_KINDS}
        spans, end = {}, 0
        for digest, entry in distinct.items():
            spans[digest] = end, entry.size
            end += entry.size
        index = msgspec.msgpack.encode(_Index(list(snapshot.entries.values()), list(snapshot.absent), spans))
        # Two workers may be given the same task, if a volume is given twice.
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            file.write(self._mac(name, index) + len(index).to_bytes(_LENGTH_SIZE) + index)
            for entry in distinct.values():
                with snapshot.open(entry.path) as content:
                    shutil.copyfileobj(content, file)
        os.replace(file.name, self._path(name))

    def get(self, name: str) -> Snapshot:
        path = self._path(name)
        with _opened(path) as file:
            mac, size = file.read(_MAC_SIZE), int.from_bytes(file.read(_LENGTH_SIZE))
            encoded = file.read(min(size, os.fstat(file.fileno()).st_size))
        if not hmac.compare_digest(mac, self._mac(name, encoded)):
            raise _spoilt(path)
        index = msgspec.msgpack.decode(encoded, type=_Index)
        store = _Shelved(path, _MAC_SIZE + _LENGTH_SIZE + size, index.spans)
        return Snapshot({entry.path: entry for entry in index.entries}, store, index.absent)

    def _path(self, name: str) -> Path:
        return self.folder / hashlib.sha256(name.encode()).hexdigest()

    def _mac(self, name: str, index: bytes) -> bytes:
        return hmac.digest(self.key, name.encode() + b"\0" + index, "sha256")


class _Shelved(Store):
    """Each read opens the file anew, since forked readers would share one position in it."""

    def __init__(self, path: Path, start: int, spans: dict[str, tuple[int, int]]) -> None:
        super().__init__()
        self._path, self._start, self._spans = path, start, spans

    def read(self, digest: str) -> bytes:
        offset, size = self._spans[digest]
        with _opened(self._path) as file:
            file.seek(self._start + offset)
            content = file.read(size)
        if hashlib.sha256(content).hexdigest() != digest:
            raise _spoilt(self._path)
        return content

    def open(self, digest: str) -> IO[bytes]:
        return io.BytesIO(self.read(digest))


def _opened(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except FileNotFoundError:
        raise _spoilt(path) from None


def _spoilt(path: Path) -> BundlekitError:
    return BundlekitError(
        f"{path.parent}: the private copy of the bundle was changed or removed, perhaps by closing the bundle in the "
        "process that opened it. Open the bundle again."
    )
