"""A bundle as it was read: the only thing that content checks and dedup look at."""

import hashlib
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from typing import IO

from bundlekit._integrity.listing import CONTENT_KINDS, FILE_KINDS, Entry, Listing, in_listing_order
from bundlekit._integrity.parts import part_holding
from bundlekit._integrity.store import Store
from bundlekit._integrity.treehash import tree_hashes
from bundlekit._util.caching import cached_property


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


def link_targets(entries: Mapping[str, Entry]) -> dict[str, str]:
    return {path: entry.target for path, entry in entries.items() if entry.target is not None}
