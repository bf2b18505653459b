"""Remote storage of any other kind, through fsspec."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from functools import cache
from typing import Any

from bundlekit._corpus.addresses import parse, shown, without_secrets
from bundlekit._corpus.remote import RemoteEntry, RemoteHandle, RemoteStore, changed, stamp_of
from bundlekit._findings.errors import UsageError

# What file systems call the thing that changes with a file, the surest first.
_MARKS = (
    *("ETag", "etag", "generation", "md5Hash", "blob_id", "sha", "CRC"),
    *("mtime", "LastModified", "last_modified", "updated", "modificationTime", "modify", "created"),
)
_TIME, _KINDS = 32, 64
_SECOND = 10**6


class FsspecStore(RemoteStore):
    checks_reads = False  # Asking about each file would use up the calls that a hub allows.

    def __init__(self, address: str) -> None:
        self._address, link = address, parse(shown(address).rpartition("::")[2])
        self.server = f"{link.scheme}://{link.place.partition('/')[0]}"
        try:
            import fsspec

            # The last link of a chain may be a plain path.
            for part in filter(lambda part: "://" in part, shown(address).split("::")):
                fsspec.get_filesystem_class(part.partition("://")[0])
        except ImportError as error:
            remedy = "Install bundlekit[fsspec]" if error.name == "fsspec" else without_secrets(str(error), address)
            raise UsageError(f"{shown(address)}: this kind of address needs a package. {remedy}.") from None
        except ValueError:
            raise UsageError(f"{shown(address)}: this is no kind of address that fsspec knows.") from None

    def differ(self, listed: RemoteEntry, now: RemoteEntry) -> bool:
        return now.size != listed.size or _differ(now.stamp, listed.stamp)

    def describe(self, name: str) -> RemoteEntry:
        with self.reaching(name) as (files, path):
            files.invalidate_cache()
            info = files.info(path) if path.strip("/") else {"type": "directory"}
        return RemoteEntry("/") if info["type"] == "directory" else _entry(name, info)

    def list(self, folder: str) -> list[RemoteEntry]:
        with self.reaching(folder.rstrip("/")) as (files, path):
            if files.protocol == "hf":
                # The Hub lists a whole tree in one call, and counts the calls.
                skip, tree = len(files.info(path)["name"]) + 1, files.ls(path, detail=True, recursive=True)
                return [_entry(folder + info["name"][skip:], info) for info in tree if info["type"] != "directory"]
            # fsspec's own walk passes over a folder that it cannot list.
            found = files.ls(path, detail=True)
        entries = []
        for info in found:
            if info["name"].strip("/") != path.strip("/"):
                name = folder + info["name"].rstrip("/").rpartition("/")[2]
                entries.append(RemoteEntry(name + "/") if info["type"] == "directory" else _entry(name, info))
        return entries

    def open(self, file: RemoteEntry) -> RemoteHandle:
        return _File(self, file)

    @contextmanager
    def reaching(self, name: str) -> Iterator[tuple[Any, str]]:
        files, root, turn = _file_system(self._address, os.getpid())
        with turn:
            yield files, f"{root.rstrip('/')}/{name}" if name and root else root or name


class _File(RemoteHandle):
    def __init__(self, other: FsspecStore, listed: RemoteEntry) -> None:
        self._store, self._listed = other, listed

    def read(self, start: int, stop: int) -> bytes:
        with self._store.reaching(self._listed.name) as (files, path):
            data = bytes(_read(files, path, self._listed.size, start, stop))
        if len(data) != stop - start and self._store.differ(self._listed, self._store.describe(self._listed.name)):
            raise changed()
        return data


def _read(files: Any, path: str, size: int | None, start: int, stop: int) -> Any:
    """fsspec's own `cat_file` would read 5 MiB ahead, and list the file's folder again in every process."""
    from fsspec.caching import BaseCache, ReadAheadCache
    from fsspec.spec import AbstractFileSystem

    is_layered = hasattr(files, "fs") or hasattr(files, "fo")
    if files.async_impl or is_layered or type(files).cat_file is not AbstractFileSystem.cat_file:
        return files.cat_file(path, start=start, end=stop)
    folder = files._parent(path)
    files.dircache[folder] = [{"name": path, "size": size, "type": "file"}]
    try:
        with files.open(path, "rb") as file:
            if isinstance(getattr(file, "cache", None), ReadAheadCache):
                file.cache = BaseCache(0, file.cache.fetcher, file.size)
            file.seek(start)
            return file.read(stop - start)
    finally:
        files.dircache.pop(folder, None)


@cache
def _file_system(address: str, process: int) -> tuple[Any, str, AbstractContextManager[object]]:
    """One for each process. Most of them have a single connection, which threads must take turns on."""
    from fsspec.core import url_to_fs

    files, root = url_to_fs(address)
    return files, root, nullcontext() if files.async_impl else threading.Lock()


def _entry(name: str, info: dict[str, Any]) -> RemoteEntry:
    if info["type"] != "file":
        return RemoteEntry(name)
    stamps = (_stamp(kind, info[mark]) for kind, mark in enumerate(_MARKS, 1) if info.get(mark))
    return RemoteEntry(name, info.get("size"), next(stamps, 0))


def _stamp(kind: int, mark: object) -> int:
    """Encode which kind of mark the stamp comes from, since a listing and a file may offer different ones."""
    if isinstance(mark, datetime | float):
        seconds = mark.timestamp() if isinstance(mark, datetime) else mark
        return round(seconds * _SECOND) % (1 << 56) * _KINDS + _TIME + kind
    return stamp_of(str(mark).strip('"')) * _KINDS + kind


def _differ(stamp: int, other: int) -> bool:
    (one, kind), (two, other_kind) = divmod(stamp, _KINDS), divmod(other, _KINDS)
    is_coarse = kind > _TIME and not (one % _SECOND and two % _SECOND)
    return kind == other_kind and abs(one - two) > is_coarse * _SECOND
