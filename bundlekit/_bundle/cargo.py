"""A checked folder on its way to disk and into an archive."""

import errno
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from bundlekit._findings.delivery_codes import TREE_FILE_MODIFIED
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.folder import metered, with_contents
from bundlekit._integrity.listing import Entry, Listing
from bundlekit._integrity.member import Content, Member, MemberKind, chunks_of
from bundlekit._integrity.names import ENVELOPE, MANIFEST, WITHHELD_FOLDER
from bundlekit._util.atomic import Staging, remove_leftovers
from bundlekit._util.progress import Meter

_LISTINGS = f"{WITHHELD_FOLDER}/"


@dataclass
class Cargo:
    """`documents` are the envelope, the parts' listings and any file that signing rewrote. All else is in `root`."""

    root: Path
    public: list[Entry]
    withheld: list[Entry]
    documents: dict[str, bytes]
    changed: list[str] = field(default_factory=list)
    """The documents that are not yet on disk as they should be."""
    obsolete: list[str] = field(default_factory=list)
    arrived_as: dict[str, str] = field(default_factory=dict)

    def size(self) -> int:
        return sum(entry.size for entry in (*self.public, *self.withheld))

    def take_aboard(self) -> None:
        """Move every file into `documents`, so that `members` reads no more. One that has changed is left to that."""
        meter = Meter(None, "", None)
        with suppress(Refusal):
            self.documents = self.documents | {
                member.name.removeprefix("/"): b"".join(chunks_of(member.content))
                for withheld in (False, True)
                for member in self.members("", meter, withheld=withheld)
            }

    def stage(self, staging: Staging) -> list[Path]:
        """Stage the changed documents, and name them."""
        for name in self.changed:
            staging.create(self.root / name, new_folder=name.startswith(_LISTINGS)).write(self.documents[name])
        return [self.root / name for name in self.changed]

    def drop_obsolete(self) -> None:
        """Also what a killed run left, with which the folder would not verify."""
        remove_leftovers(self.root)
        if not os.path.islink(self.root / WITHHELD_FOLDER):
            remove_leftovers(self.root / WITHHELD_FOLDER)
        for name in self.obsolete:
            (self.root / name).unlink(missing_ok=True)
            with suppress(OSError):
                (self.root / WITHHELD_FOLDER).rmdir()

    def members(self, top: str, meter: Meter, jobs: int = 1, *, withheld: bool = False) -> Iterator[Member]:
        """The public or the withheld half, under the folder `top`. Raises a Refusal for a file that has changed."""
        first = sorted(name for name in self.documents if name.startswith(_LISTINGS)) if withheld else ENVELOPE
        for name in first:
            yield Member("f", f"{top}/{name}", len(self.documents[name]), self.documents[name])
        entries = sorted(self.withheld if withheld else self.public, key=lambda entry: entry.path != MANIFEST)
        for entry, content in zip(entries, self._contents(entries, jobs), strict=True):
            yield Member(cast(MemberKind, entry.kind), f"{top}/{entry.path}", entry.size, metered(content, meter))

    def _contents(self, entries: list[Entry], jobs: int) -> Iterator[Content]:
        if all(entry.path in self.documents for entry in entries):
            yield from (self.documents[entry.path] for entry in entries)
            return
        on_disk = (
            Member("d", "")
            if each.path in self.documents
            else Member(cast(MemberKind, each.kind), self.arrived_as.get(each.path, each.path), each.size)
            for each in entries
        )
        with _noticing_removal(self.root):
            for entry, member in zip(entries, with_contents(self.root, on_disk, jobs), strict=True):
                if entry.path in self.documents:
                    member.content = self.documents[entry.path]
                elif not isinstance(member.content, bytes):
                    member.content = _unchanged(member.content, entry, self.root)
                elif entry.kind != "d" and member.sha256 != entry.sha256:
                    raise _changed(entry.path)
                yield member.content


def cargo_of(root: Path, listing: Listing, public: Listing, documents: dict[str, bytes]) -> Cargo:
    """`listing` has all that is at hand, and `public` what the signed listing names."""
    hidden = [entry for path, entry in listing.items() if path not in public]
    open_ = [entry for path, entry in listing.items() if path in public] if hidden else list(listing.values())
    return Cargo(root, open_, hidden, documents)


def _unchanged(chunks: Iterator[bytes], entry: Entry, root: Path) -> Iterator[bytes]:
    sha256 = hashlib.sha256()
    with _noticing_removal(root):
        for chunk in chunks:
            sha256.update(chunk)
            yield chunk
    if sha256.hexdigest() != entry.sha256:
        raise _changed(entry.path)


@contextmanager
def _noticing_removal(root: Path) -> Iterator[None]:
    """A file that has gone, or become something else, has changed too."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EINVAL):
            raise
        raise _changed(os.path.relpath(error.filename, root) if isinstance(error.filename, str) else "") from None


def _changed(path: str) -> Refusal:
    hint = "Stop whatever is writing to the folder, and pack again."
    return Refusal(TREE_FILE_MODIFIED.at(path, "It changed while it was being packed.", hint))
