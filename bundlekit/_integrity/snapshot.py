"""A tree as it was read: a private copy of the hashed bytes, its tree hash, and where its links lead."""

import hashlib
import io
import os
import re
import tempfile
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple
from unicodedata import normalize

from blake3 import blake3

from bundlekit._findings.delivery_codes import (
    ARCHIVE_UNSAFE_PATH,
)
from bundlekit._findings.errors import writing_in
from bundlekit._findings.findings import Finding
from bundlekit._integrity.envelope import Signed
from bundlekit._integrity.listing import (
    CONTENT_KINDS,
    FILE_KINDS,
    FILES_FORMAT,
    MAX_PATH_BYTES,
    Entry,
    Listing,
    character_fault,
    folded,
    in_listing_order,
)
from bundlekit._integrity.parts import part_holding
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.workers import cached_property

_HEADER = b"bundlekit-tree 1\n"

_IN_MEMORY = 48 << 20
_CHUNK = 1 << 20
_MAX_CHAIN = 64
_PLAIN_PATH = re.compile(r"[^./][^/]*+(?:/[^./][^/]*+){0,63}")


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


class Escape(Exception):
    """A link leads outside the tree, or through too many others to tell."""


class _End(NamedTuple):
    """Where a walk ends: at `parts`, or at a link that leads into a loop. It came out of `nested` nested links."""

    parts: list[str] | None
    nested: int
    loops_at: str = ""


class LinkResolver:
    """No link may be followed through a name in `ambiguous`, since more than one target goes by it."""

    def __init__(self, targets: Mapping[str, str], ambiguous: Collection[str] = ()) -> None:
        self._targets, self._ambiguous = targets, ambiguous
        self._ends: dict[str, _End] = {}
        self._chain: list[str] = []

    def resolve(self, path: str) -> str | None:
        """The path that `path` names once every link is followed; None if the links form a loop."""
        if not self._targets and _PLAIN_PATH.fullmatch(path):
            return path
        self._chain = []
        parts = self._walk([], path).parts
        return None if parts is None else "/".join(parts)

    def require_inside(self, link: str, target: str) -> None:
        """Raises Escape unless `link` stays inside with this `target`, its own even if its name is ambiguous."""
        self._chain = [link]
        self._walk(link.split("/")[:-1], target)

    def _walk(self, start: list[str], path: str) -> _End:
        if path.startswith("/"):
            raise Escape
        parts, nested = list(start), 0
        for name in path.split("/"):
            if name == "..":
                if not parts:
                    raise Escape
                parts.pop()
            elif name not in ("", "."):
                parts.append(name)
                # No system resolves a path this long, and a chain of links can double it at each step.
                if len(parts) > MAX_PATH_BYTES:
                    raise Escape
                if (here := "/".join(parts)) in self._targets:
                    if (end := self._follow(here)).parts is None:
                        return _End(None, nested, here)
                    parts, nested = list(end.parts), max(nested, end.nested + 1)
        return _End(parts, nested)

    def _follow(self, link: str) -> _End:
        if link in self._chain:
            return _End(None, 0)
        if len(self._chain) >= _MAX_CHAIN or link in self._ambiguous:
            raise Escape
        self._chain.append(link)
        # A known end still counts with its depth, or the order in which links are asked for would decide.
        if (end := self._ends.get(link)) is None:
            end = self._ends[link] = self._walk(link.split("/")[:-1], self._targets[link])
        elif end.loops_at:
            self._follow(end.loops_at)
        if len(self._chain) + end.nested > _MAX_CHAIN:
            raise Escape
        self._chain.pop()
        return end


def _caseless(targets: Mapping[str, str]) -> LinkResolver:
    """On macOS and Windows `A` and `a` are one name, which can give a link another way out."""
    pairs = [(folded(path), folded(target)) for path, target in targets.items()]
    merged = dict(pairs)
    return LinkResolver(merged, {path for path, target in pairs if merged[path] != target})


def link_faults(targets: Mapping[str, str]) -> Iterator[Finding]:
    """Findings for the links, given as path and target, that a bundle may not hold."""
    exact, caseless = LinkResolver(targets), _caseless(targets)
    for path, target in targets.items():
        if target.startswith("/") or re.match("[A-Za-z]:", target):
            yield ARCHIVE_UNSAFE_PATH.at(path, f"The link leads to an absolute path, {target}.")
        elif not target or character_fault(target) or len(target.encode()) > MAX_PATH_BYTES:
            yield ARCHIVE_UNSAFE_PATH.at(path, f"The link's target, {target[:200]!r}, is not a name that is allowed.")
        else:
            try:
                exact.require_inside(path, target)
                caseless.require_inside(folded(path), folded(target))
            except Escape:
                hint = "Point it straight at a path in the bundle. Links named alike but for case count as a way out."
                yield ARCHIVE_UNSAFE_PATH.at(path, f"The link, to {target}, does not stay inside the bundle.", hint)


@dataclass(frozen=True, kw_only=True)
class BundleOptions:
    """The limits for reading a bundle, and where its contents are kept."""

    limits: Limits
    jobs: int = 1
    progress: Progress | None = None
    store: Store | None = None
    store_plain: bool = True
    """Whether to keep the contents of a files/1 bundle too, which no check reads."""
    pack: bool = False
    """Whether it is a pack, of which only its own files are read."""
    in_pack: bool = False
    """Whether it is a pack's task, which can have no wrapper and cannot be a pack."""

    def store_for(self, declared_format: str | None) -> Store | None:
        # A pack's tasks are compared with each other, whatever their format.
        return self.store if self.store_plain or self.in_pack or declared_format != FILES_FORMAT else None

    def needs(self, signed: Signed | None) -> tuple[Store | None, bool]:
        """Where contents go, and whether their BLAKE3 digests are wanted."""
        if signed is None:
            return self.store, True
        store = self.store_for(signed.statement.predicate.format)
        return store, bool(store or signed.statement.predicate.repo_tree_hash)
