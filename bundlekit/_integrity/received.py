"""What was found in a folder or archive, before any of it is believed."""

import hashlib
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from math import inf
from pathlib import Path
from typing import Protocol

import msgspec

from bundlekit._findings import delivery_codes as codes
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._integrity.archive import archive_members
from bundlekit._integrity.causes import litter_received, special_file
from bundlekit._integrity.envelope import Signed
from bundlekit._integrity.listing import (
    ENVELOPE,
    FILE_KINDS,
    LISTING,
    MANIFEST,
    MAX_PATH_BYTES,
    SIGNATURE,
    WITHHELD_FOLDER,
    Entry,
    Listing,
    empty_folder,
    folders_of,
    in_listing_order,
    link_targets,
    name_faults,
    path_fault,
    totals,
)
from bundlekit._integrity.members import (
    MAC_FOLDER,
    MEMBER_COST,
    Member,
    Tally,
    chunks_of,
    digest,
    is_litter,
    member_name,
    with_slack,
)
from bundlekit._integrity.parts import PART_LISTING
from bundlekit._integrity.snapshot import BundleOptions, Store, link_faults
from bundlekit._util.limits import enforce
from bundlekit._util.progress import Progress

DOCUMENTS = (*ENVELOPE, MANIFEST)
MAX_ROOT_DEPTH = 2
"""A bundle lies at the top, in its own folder, or in one wrapper around that."""
_MAX_NAME = 2 * MAX_PATH_BYTES
_MAX_UNCOUNTED = 2 * len(ENVELOPE)
_DOCUMENT = re.compile(
    rf"(?:[^/]*/){{0,{MAX_ROOT_DEPTH}}}?({'|'.join(map(re.escape, DOCUMENTS))}|{PART_LISTING.pattern})"
)


class StopReading(Exception):
    """The rest of the archive is not needed. What was received is then not `whole`."""


class MemberSource(Protocol):
    """Members that were taken out of an archive, such as one task of a pack."""

    name: str

    def members(self) -> Generator[Member, None, None]: ...


@dataclass
class Received:
    """Paths are relative to the bundle's root. `entries` has litter and empty folders, but no envelope files."""

    name: str
    entries: Listing = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    documents: dict[str, bytes] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    signed: Signed | None = None
    """Set by `verify` before the files are read. It bounds how much is read."""
    whole: bool = False
    """Whether it was read to its end."""
    reread: Callable[[Iterable[str]], Iterator[tuple[str, bytes]]] = lambda paths: iter(())
    """Reads some files again, if that can be done. It serves to explain a failure, never to judge."""
    root: Path | None = None
    """The folder that it was read from, if it was one."""

    def complete(self, entries: list[Entry], folders: set[str]) -> None:
        """Take in everything that was read, and judge its names."""
        listed = [entry for entry in entries if entry.path not in ENVELOPE]
        litter = [entry.path for entry in entries if entry.litter]
        paths = [entry.path for entry in entries if not entry.litter]
        above_files = folders_of(paths)
        parents = above_files | folders_of([*litter, *folders])
        self.folders = folders | parents
        proper = {folder for folder in self.folders if f"/{MAC_FOLDER}/" not in f"/{folder}/"}
        occupied = above_files | folders_of(proper)
        self.entries = in_listing_order([*map(empty_folder, proper - occupied), *listed])
        for path in folders.intersection(paths + litter) if folders else ():
            message = "It is there both as a folder and as a file or link."
            self.findings.append(codes.ARCHIVE_DUPLICATE_ENTRY.at(path, message))
        # Finder's icon file is the one name that may hold a control character.
        names = {*paths, *(re.sub(r"\r\Z", "?", path) for path in litter), *(folders - parents)}
        # The names of a signed listing have been judged already.
        if not (
            (signed := self.signed)
            and len(names) == len(signed.listing) + len(ENVELOPE)
            and all(map(names.__contains__, chain(signed.listing, ENVELOPE)))
        ):
            self.findings += name_faults(names)
        self.findings += link_faults(link_targets(self.entries))
        self.whole = True


class ArchiveReader:
    """Hashes an archive's members in one pass, whatever their order, pausing once it has the envelope.

    The first whole envelope within `eager_depth` folders of the top is taken for the bundle's. If that proves wrong,
    reading fails and `misled` is set.
    """

    def __init__(
        self, source: Path | MemberSource, options: BundleOptions, verifying: bool, eager_depth: int = 1
    ) -> None:
        self.source, self.options, self._verifying = source, options, verifying
        self.received = Received(source.name, reread=self._reread)
        self.root: str | None = None  # with a final slash, unless empty
        self.misled = False
        self.can_reread = not isinstance(source, Path) or source.is_file()
        self._stream = self.members(options.progress)
        self._entries: dict[str, Entry] = {}
        self._folders: set[str] = set()
        self._origins: dict[str, str] = {}  # of hard links
        self._faults: list[Finding] = []
        self._documents, self._kept, self._part_listings = Store(), set[str](), set[str]()
        self._tally = Tally(options.limits)
        self._store, self._tree_hashing = options.needs(None)
        self._eager_depth = -1 if options.in_pack else eager_depth
        self._uncounted = _MAX_UNCOUNTED
        self._allowance: float = inf
        self._withheld: tuple[str, ...] = ()

    def close(self) -> None:
        self._stream.close()
        self._documents.close()

    def members(self, progress: Progress | None = None) -> Generator[Member, None, None]:
        if isinstance(self.source, Path):
            yield from archive_members(self.source, self.options.limits, progress)
        else:
            yield from self.source.members()

    def read_envelope(self) -> bool:
        with self._reporting():
            for member in self._stream:
                self._add(member)
                if self.root is not None:
                    return True
            self._take_root(self._find_root())
            return True
        return False

    def read_files(self) -> None:
        if self._verifying:
            self._store, self._tree_hashing = self.options.needs(self.received.signed)
            listing = self.received.signed.listing if self.received.signed else {}
            self._allowance = with_slack(totals(listing)[1], len(listing))
            # The size of a withheld part is not public.
            if parts := [path for path, entry in listing.items() if entry.kind == "w"]:
                self._withheld = tuple(f"{self.root}{path}/" for path in (*parts, WITHHELD_FOLDER))
        else:
            self.root = None  # Nothing was judged by it, so it can be chosen anew at the end.
        with self._reporting():
            for member in self._stream:
                self._add(member)
            self._finish()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Turn a Refusal into a finding. Once reading is over, give the findings paths from the bundle's root."""
        try:
            yield
            if not self.received.whole:
                return
        except Refusal as refusal:
            self._faults.append(refusal.finding)
        except StopReading:
            pass
        for fault in self._faults:
            self.received.findings.append(msgspec.structs.replace(fault, path=fault.path.removeprefix(self.root or "")))

    def _add(self, member: Member) -> None:
        name = member.name
        if len(name) > _MAX_NAME and (fault := path_fault(name[: _MAX_NAME + 1])):
            raise Refusal(fault)
        if member.kind in ("l", "hard link") and isinstance(member.content, bytes) and len(member.content) > _MAX_NAME:
            raise Refusal(codes.ARCHIVE_UNSAFE_PATH.at(name, f"The link's target is over {MAX_PATH_BYTES:,} bytes."))
        document = _document_name(name)
        if self.root and self._verifying and name in ENVELOPE and member.kind != "d":
            raise self._misled()
        if member.kind == "d":
            self._spend(member)
            self._tally.count_folder()
            self._folders.add(name)
            return
        if document and document not in DOCUMENTS:
            self._part_listings.add(name)
        if name in self._entries:
            self._faults.append(codes.ARCHIVE_DUPLICATE_ENTRY.at(name, "The archive holds this path twice."))
        limits = self.options.limits
        fits = document in ENVELOPE and member.size <= max(limits.max_listing_size, limits.max_document_size)
        if fits and self._uncounted:
            self._uncounted -= 1  # The envelope is no entry, but which one is the bundle's may not be known yet.
        else:
            self._tally.count_file(name, member.size)
        self._spend(member)

        if member.kind == "special":
            self._faults.append(special_file(name))
        elif member.kind == "hard link":
            self._add_hard_link(name, member_name(b"".join(chunks_of(member.content))))
        elif document and member.kind != "l":
            self._add_document(member, document)
        else:
            self._entries[name] = digest(member.kind, name, member.content, self._tree_hashing, self._store)

    def _add_hard_link(self, name: str, target: str) -> None:
        if (original := self._entries.get(target)) is None:
            message = f"It is a hard link to {target}, which is not an earlier member of the archive."
            self._faults.append(codes.ARCHIVE_UNSAFE_PATH.at(name, message))
            return
        same_name = name.rpartition("/")[2] == target.rpartition("/")[2]
        litter = (original.litter and same_name) or (not original.size and is_litter(name, b""))
        self._entries[name] = msgspec.structs.replace(original, path=name, litter=litter)
        self._origins[name] = self._origins.get(target, target)

    def _add_document(self, member: Member, document: str) -> None:
        limits, name, content = self.options.limits, member.name, member.content
        folder = name.removesuffix(document)
        if folder == self.root or (document in ENVELOPE and self.root is None and folder.count("/") <= 1):
            enforce(limits, size_limit_of(document), member.size, document)
        if member.size <= getattr(limits, size_limit_of(document)):
            content = b"".join(chunks_of(content))
            self._kept.add(sha256 := hashlib.sha256(content).hexdigest())
            self._documents.put(sha256, content)
        self._entries[name] = digest(member.kind, name, content, self._tree_hashing, self._store)
        needed = ENVELOPE if self._verifying else DOCUMENTS
        if folder.count("/") <= self._eager_depth and all(folder + each in self._entries for each in needed):
            self._eager_depth = -1
            self._take_root(folder)

    def _take_root(self, root: str) -> None:
        self.root = root
        self.received.name = root.rstrip("/").rpartition("/")[2] or self.source.name
        self.received.documents = self._documents_in(root)

    def _spend(self, member: Member) -> None:
        """Stop once the archive holds far more than was signed."""
        if self.root is None or member.name.startswith(self._withheld):
            return
        self._allowance -= member.size + MEMBER_COST
        if self._allowance >= 0:
            return
        if not (signed := self.received.signed):
            raise StopReading  # The envelope has failed, so the rest cannot matter.
        entry = signed.listing.get(member.name[len(self.root) :]) if member.name.startswith(self.root) else None
        stopped = "The archive holds far more than was signed, so the rest was not read."
        if member.name in self._entries or member.name in self._folders:
            raise Refusal(codes.ARCHIVE_DUPLICATE_ENTRY.at(member.name, f"It is there twice. {stopped}"))
        if entry and (entry.size == member.size or member.kind in ("l", "hard link")):
            return
        if entry:
            message = f"It has {member.size:,} bytes, where {entry.size:,} were signed. {stopped}"
            raise Refusal(codes.TREE_FILE_MODIFIED.at(member.name, message))
        raise Refusal(codes.TREE_FILE_UNEXPECTED.at(member.name, f"It was not signed. {stopped}"))

    def _finish(self) -> None:
        root = self._find_root()
        if root != self.root:
            if self.root is not None:
                raise self._misled()
            self._take_root(root)
        self.received.documents = self._documents_in(root)
        self._folders -= {"", root.rstrip("/")}
        inside = [entry for name, entry in self._entries.items() if name.startswith(root)]
        if root:
            self._faults += self._outside(root, self._entries if len(inside) < len(self._entries) else ())
        for entry in inside:
            entry.path = entry.path.removeprefix(root)
        self.received.complete(inside, {name[len(root) :] for name in self._folders if name.startswith(root)})

    def _misled(self) -> Refusal:
        self.misled = True
        message = "Another bundle's envelope comes before this one's."
        return Refusal(codes.ARCHIVE_UNRECOGNIZED.at("", message, "Verify it from a file, not a pipe."))

    def _find_root(self) -> str:
        if self.options.in_pack:
            return f"{self.source.name}/"
        candidates = [name for name in self._entries if "PROVENANCE." in name]
        found = [(name, document) for name in candidates if (document := _document_name(name)) not in ("", MANIFEST)]
        marked = {name.removesuffix(document) for name, document in found}
        if marked:
            return min(marked, key=lambda folder: (folder.count("/"), folder))
        deep = [name for name in self._entries if name.endswith("/" + SIGNATURE)]
        if self._verifying and len(deep) == 1 and not any(map(_document_name, self._entries)):
            message = f"Its only envelope is at {deep[0]}, inside more than one wrapper folder."
            raise Refusal(codes.PROVENANCE_MISSING.at("", message, "Archive it from its parent folder: `tar -C`."))
        tops = {"".join(name.partition("/")[:2]) for name, entry in self._entries.items() if not entry.litter}
        return top if len(tops) == 1 and (top := tops.pop()).endswith("/") else ""

    def _outside(self, root: str, names: Iterable[str]) -> Iterator[Finding]:
        """Findings for the root's own name, and for whatever lies outside it."""
        if fault := path_fault(root.removesuffix("/")):
            yield fault
        above = folders_of([root])
        for name in sorted(name for name in (*names, *self._folders - above) if not name.startswith(root)):
            litter = name in self._entries and self._entries[name].litter
            if fault := path_fault(name.removesuffix("\r") if litter else name):
                yield fault
            elif name in above:
                yield codes.ARCHIVE_UNSAFE_PATH.at(name, "It is no folder, yet the bundle lies below it.")
            elif litter:
                yield litter_received(name)
            elif name in self._entries or MAC_FOLDER not in name.split("/"):
                yield codes.TREE_FILE_UNEXPECTED.at(name, f"It lies outside the bundle's folder, {root}")

    def _documents_in(self, root: str) -> dict[str, bytes]:
        documents = {}
        for name in (*DOCUMENTS, *sorted(name[len(root) :] for name in self._part_listings if name.startswith(root))):
            if (entry := self._entries.get(root + name)) and entry.kind in FILE_KINDS:
                enforce(self.options.limits, size_limit_of(name), entry.size, name)
                if entry.sha256 in self._kept:
                    documents[name] = self._documents.read(entry.sha256)
                else:
                    documents.update(self._reread([name]))
        return documents

    def _reread(self, paths: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        wanted: dict[str, list[str]] = {}
        for path in paths:
            name = (self.root or "") + path
            wanted.setdefault(self._origins.get(name, name), []).append(path)
        if not (wanted and self.can_reread):
            return
        with suppress(Refusal), closing(self.members()) as members:
            for member in members:
                if member.name in wanted and member.size == self._entries[member.name].size:
                    content = b"".join(chunks_of(member.content))
                    if hashlib.sha256(content).hexdigest() == self._entries[member.name].sha256:
                        yield from ((path, content) for path in wanted.pop(member.name))
                if not wanted:
                    return


def _document_name(name: str) -> str:
    """The document that `name` would be if the bundle's root were its folder, or nothing."""
    found = ("PROVENANCE." in name or name.endswith(MANIFEST)) and _DOCUMENT.fullmatch(name)
    return found[1] if found else ""


def size_limit_of(document: str) -> str:
    return "max_document_size" if document in DOCUMENTS and document != LISTING else "max_listing_size"
