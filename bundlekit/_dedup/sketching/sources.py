"""The files of a bundle, and the files in its archives."""

import hashlib
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO

from bundlekit._bundle.searching import MAX_DEPTH, MAX_UNPACKED, Allowance, UsedUp, packed_as, packed_members
from bundlekit._dedup.sketch import Digests
from bundlekit._findings.findings import encodable
from bundlekit._fingerprint.text import HEAD_SIZE, as_utf8, is_binary
from bundlekit._integrity.archive import CHUNK, plain_chunks
from bundlekit._integrity.listing import Entry
from bundlekit._integrity.members import digest, member_name
from bundlekit._integrity.snapshot import Snapshot, Store
from bundlekit._report.sections import MatchRole
from bundlekit._util.limits import MIB, Limits

MAX_TEXT_SIZE = 64 * MIB
_MEMBER_COST = 16 << 10


def is_gits(path: str) -> bool:
    """Git's own files are left out, as they are from a corpus: every clone has the same sample hooks."""
    return "/.git/" in f"/{path}"


def digests_of(content: bytes) -> Digests:
    return _digests(digest("f", "", content, True, None), [content])


def _digests(entry: Entry, chunks: Iterable[bytes]) -> Digests:
    plain = hashlib.sha1(usedforsecurity=False)
    blob = hashlib.sha1(b"blob %d\0" % entry.size, usedforsecurity=False)
    for chunk in chunks:
        plain.update(chunk)
        blob.update(chunk)
    return Digests(entry.blake3 or b"", bytes.fromhex(entry.sha256), plain.digest(), blob.digest())


@dataclass(frozen=True, slots=True)
class Source:
    """`line` is that of the file in the listing, or of the outermost archive that holds it."""

    line: int
    role: MatchRole
    entry: Entry
    snapshot: Snapshot

    def open(self) -> IO[bytes]:
        return self.snapshot.open(self.entry.path)

    def head(self) -> bytes:
        if self.entry.size <= CHUNK:
            return self.snapshot.read(self.entry.path)[:HEAD_SIZE]
        with self.open() as file:
            return file.read(HEAD_SIZE)

    def text(self) -> bytes:
        """Empty for a binary file, and for one too large to hold."""
        if self.entry.size > MAX_TEXT_SIZE or is_binary(self.head()):
            return b""
        return as_utf8(self.snapshot.read(self.entry.path))

    def digests(self) -> Digests:
        if self.entry.size <= CHUNK:
            return _digests(self.entry, [self.snapshot.read(self.entry.path)])
        with self.open() as file:
            return _digests(self.entry, plain_chunks(file))


class _MemberStore(Store):
    """Lasts as long as any probe can ask for a member's text."""

    def __del__(self) -> None:
        self.close()


class Opener:
    """Opens all the archives of a bundle, out of one allowance."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.unscanned: list[tuple[int, str | None, str]] = []
        self._store, self._allowance = _MemberStore(), Allowance(min(MAX_UNPACKED, limits.max_total_size))

    def give_up(self, source: Source, reason: str) -> None:
        self.unscanned.append((source.line, source.entry.path, reason))

    def with_members(self, source: Source, depth: int = 0) -> Iterator[Source]:
        yield source
        for member in self._members(source, depth):
            yield from self.with_members(member, depth + 1)

    def _members(self, source: Source, depth: int) -> list[Source]:
        members: list[Source] = []
        if not (packed := packed_as(source.head())):
            return members
        if packed["closed"]:
            self.give_up(source, "It is a 7-Zip, RAR or LZ4 archive, which bundlekit does not open.")
        elif depth >= MAX_DEPTH:
            self.give_up(source, f"It lies in archives nested {MAX_DEPTH} deep.")
        else:
            try:
                with source.open() as file:
                    for name, chunks in packed_members(file, packed, self.limits):
                        members += self._member(source, name, chunks)
            except UsedUp:
                self.give_up(source, f"The bundle's archives unpack to more than {self._allowance.size:,} bytes.")
            except Exception:  # Each decoder has errors of its own, and their text can quote the data.
                self.give_up(source, "It is a damaged or encrypted archive.")
        return members

    def _member(self, outer: Source, name: str, chunks: Iterable[bytes]) -> list[Source]:
        self._allowance.charge(_MEMBER_COST)
        if is_gits(name):
            return []
        entry = digest("f", _path(outer, name), self._allowance.charged(chunks), True, self._store)
        if not entry.size or entry.litter:
            return []
        if not name and self._is_tar(entry):
            entry.path = outer.entry.path
        return [replace(outer, entry=entry, snapshot=Snapshot({entry.path: entry}, self._store))]

    def _is_tar(self, entry: Entry) -> bool:
        with self._store.open(entry.sha256) as file:
            return bool((packed := packed_as(file.read(HEAD_SIZE))) and packed["tar"])


def _path(outer: Source, name: str) -> str:
    """What a compressed stream holds is named as `gunzip` would."""
    name = name or posixpath.splitext(posixpath.basename(outer.entry.path))[0]
    return f"{outer.entry.path}!/{encodable(member_name(name.encode('utf-8', 'surrogateescape')))}"
