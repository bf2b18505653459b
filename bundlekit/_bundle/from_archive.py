"""Receiving a bundle that is an archive, in one pass, whatever the order of its members."""

import hashlib
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from math import inf
from pathlib import Path

import msgspec

from bundlekit._bundle.parcel import Parcel
from bundlekit._bundle.received import (
    DOCUMENTS,
    IN_TASK,
    MAX_ROOT_DEPTH,
    IsPack,
    Received,
    Request,
    Source,
    pack_link_faults,
    size_limit_of,
    special_file,
)
from bundlekit._findings import delivery_codes as codes
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._integrity.archive import archive_members
from bundlekit._integrity.listing import FILE_KINDS, Entry, totals
from bundlekit._integrity.litter import MAC_FOLDER, is_litter, litter_received
from bundlekit._integrity.member import Member, chunks_of, digest, member_name, prehashed
from bundlekit._integrity.names import (
    ENVELOPE,
    MANIFEST,
    MAX_PATH_BYTES,
    SIGNATURE,
    WITHHELD_FOLDER,
    folders_of,
    path_fault,
)
from bundlekit._integrity.parts import PART_LISTING
from bundlekit._integrity.store import Store
from bundlekit._integrity.tally import MEMBER_COST, Tally, with_slack
from bundlekit._util.limits import Limits, enforce
from bundlekit._util.progress import Progress

_MAX_NAME = 2 * MAX_PATH_BYTES
_MAX_UNCOUNTED = 2 * len(ENVELOPE)
_DOCUMENT = re.compile(
    rf"(?:[^/]*/){{0,{MAX_ROOT_DEPTH}}}?({'|'.join(map(re.escape, DOCUMENTS))}|{PART_LISTING.pattern})"
)


class _Enough(Exception):
    """The envelope has failed, so the rest of the archive cannot matter."""


def receive_archive(path: Source, request: Request) -> Received:
    with closing(_Reading(path, request, eager_depth=1)) as reading:
        received = reading.read()
    if reading.misled and _can_reread(path):
        with closing(_Reading(path, request, eager_depth=0)) as reading:
            return reading.read()
    return received


class _Reading:
    """The first whole envelope within `eager_depth` folders of the top is taken for the bundle's, and acted on."""

    def __init__(self, path: Source, request: Request, *, eager_depth: int) -> None:
        self._path, self._request = path, request
        self._received = Received(path.name, reread=self._reread)
        self._entries: dict[str, Entry] = {}
        self._folders: set[str] = set()
        self._origins: dict[str, str] = {}
        self._faults: list[Finding] = []
        self._documents = Store()
        self._kept: set[str] = set()
        self._part_listings: set[str] = set()
        self._tally = Tally(request.limits)
        self._store, self._tree_hashing = request.needs(None)
        self._eager_depth = -1 if request.in_pack else eager_depth
        self._uncounted = _MAX_UNCOUNTED
        self._root: str | None = None  # with a final slash, unless empty
        self._allowance: float = inf
        self._withheld: tuple[str, ...] = ()
        self._may_be_pack = isinstance(path, Path) and path.is_file()
        self.misled = False

    def close(self) -> None:
        self._documents.close()

    def read(self) -> Received:
        try:
            members = self._members(self._request.progress)
            with closing(members), closing(prehashed(members, self._request.jobs)) as hashed:
                for member in hashed:
                    self._add(member)
            self._finish()
        except Refusal as refusal:
            self._faults.append(refusal.finding)
        except _Enough:
            pass
        root = self._root or ""
        self._received.findings += [
            msgspec.structs.replace(fault, path=fault.path.removeprefix(root)) for fault in self._faults
        ]
        return self._received

    def _members(self, progress: Progress | None = None) -> Generator[Member, None, None]:
        if isinstance(self._path, Parcel):
            return self._path.members()
        return archive_members(self._path, self._request.limits, progress)

    def _add(self, member: Member) -> None:
        name = member.name
        if self._may_be_pack and self._root is None and IN_TASK.match(name):
            self._may_be_pack = False
            with closing(_PackSearch(self._path, self._request)) as search:
                search.read()
        if len(name) > _MAX_NAME and (fault := path_fault(name[: _MAX_NAME + 1])):
            raise Refusal(fault)
        if member.kind in ("l", "hard link") and isinstance(member.content, bytes) and len(member.content) > _MAX_NAME:
            raise Refusal(codes.ARCHIVE_UNSAFE_PATH.at(name, f"The link's target is over {MAX_PATH_BYTES:,} bytes."))
        document = _document_name(name)
        if self._root and self._request.open_envelope and name in ENVELOPE and member.kind != "d":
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
        limits = self._request.limits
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
            self._entries[name] = digest(
                member.kind, name, member.content, self._tree_hashing, self._store, member.sha256
            )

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
        limits, name, content = self._request.limits, member.name, member.content
        folder = name.removesuffix(document)
        if folder == self._root or (document in ENVELOPE and self._root is None and folder.count("/") <= 1):
            enforce(limits, size_limit_of(document), member.size, document)
        if member.size <= getattr(limits, size_limit_of(document)):
            content = b"".join(chunks_of(content))
            member.sha256 = member.sha256 or hashlib.sha256(content).hexdigest()
            self._kept.add(member.sha256)
            self._documents.put(member.sha256, content)
        self._entries[name] = digest(member.kind, name, content, self._tree_hashing, self._store, member.sha256)
        needed = ENVELOPE if self._request.open_envelope else DOCUMENTS
        if folder.count("/") <= self._eager_depth and all(folder + each in self._entries for each in needed):
            self._eager_depth = -1
            self._open(folder)
            self._root = self._root if self._request.open_envelope else None

    def _open(self, root: str) -> None:
        self._root = root
        self._received.name = root.rstrip("/").rpartition("/")[2] or self._path.name
        self._received.documents = self._documents_in(root)
        if self._request.open_envelope:
            self._received.envelope = self._request.open_envelope(self._received.documents)
            signed = self._received.envelope.signed
            self._store, self._tree_hashing = self._request.needs(signed)
            listing = signed.listing if signed else {}
            self._allowance = with_slack(totals(listing)[1], len(listing))
            # The size of a withheld part is not public.
            if parts := [path for path, entry in listing.items() if entry.kind == "w"]:
                self._withheld = tuple(f"{root}{path}/" for path in (*parts, WITHHELD_FOLDER))
        if isinstance(self._path, Path) and self._request.stops_at(self._received):
            raise IsPack(self._path, root, self._received)

    def _spend(self, member: Member) -> None:
        if self._root is None or member.name.startswith(self._withheld):
            return
        self._allowance -= member.size + MEMBER_COST
        if self._allowance >= 0:
            return
        if not (self._received.envelope and (signed := self._received.envelope.signed)):
            raise _Enough
        entry = signed.listing.get(member.name[len(self._root) :]) if member.name.startswith(self._root) else None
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
        if root != self._root:
            if self._root is not None:
                raise self._misled()
            self._open(root)
        self._received.documents = self._documents_in(root)
        self._folders -= {"", root.rstrip("/")}
        inside = [entry for name, entry in self._entries.items() if name.startswith(root)]
        if root:
            self._faults += self._beside(root, self._entries if len(inside) < len(self._entries) else ())
        start = len(root)
        for entry in inside:
            entry.path = entry.path[start:]
        self._received.complete(inside, {name[len(root) :] for name in self._folders if name.startswith(root)})
        self._faults += pack_link_faults(self._received.entries) if self._request.pack else ()

    def _misled(self) -> Refusal:
        self.misled = True
        message = "Another bundle's envelope comes before this one's."
        return Refusal(codes.ARCHIVE_UNRECOGNIZED.at("", message, "Verify it from a file, not a pipe."))

    def _find_root(self) -> str:
        if self._request.in_pack:
            return f"{self._path.name}/"
        candidates = [name for name in self._entries if "PROVENANCE." in name]
        found = [(name, document) for name in candidates if (document := _document_name(name)) not in ("", MANIFEST)]
        marked = {name.removesuffix(document) for name, document in found}
        if marked:
            return min(marked, key=lambda folder: (folder.count("/"), folder))
        deep = [name for name in self._entries if name.endswith("/" + SIGNATURE)]
        if self._request.open_envelope and len(deep) == 1 and not any(map(_document_name, self._entries)):
            message = f"Its only envelope is at {deep[0]}, inside more than one wrapper folder."
            raise Refusal(codes.PROVENANCE_MISSING.at("", message, "Archive it from its parent folder: `tar -C`."))
        tops = {"".join(name.partition("/")[:2]) for name, entry in self._entries.items() if not entry.litter}
        return top if len(tops) == 1 and (top := tops.pop()).endswith("/") else ""

    def _beside(self, root: str, names: Iterable[str]) -> Iterator[Finding]:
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
                enforce(self._request.limits, size_limit_of(name), entry.size, name)
                if entry.sha256 in self._kept:
                    documents[name] = self._documents.read(entry.sha256)
                else:
                    documents.update(self._reread([name]))
        return documents

    def _reread(self, paths: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        wanted: dict[str, list[str]] = {}
        for path in paths:
            name = (self._root or "") + path
            wanted.setdefault(self._origins.get(name, name), []).append(path)
        if not (wanted and _can_reread(self._path)):
            return
        with suppress(Refusal), closing(self._members()) as members:
            for member in members:
                if member.name in wanted and member.size == self._entries[member.name].size:
                    content = b"".join(chunks_of(member.content))
                    if hashlib.sha256(content).hexdigest() == self._entries[member.name].sha256:
                        yield from ((path, content) for path in wanted.pop(member.name))
                if not wanted:
                    return


class _PackSearch(_Reading):
    """Raises IsPack for a pack whose envelope comes late. Its tasks are passed over, as together they fit no limit."""

    def __init__(self, path: Source, request: Request) -> None:
        super().__init__(path, replace(request, store=None, jobs=1), eager_depth=1)
        self._may_be_pack = False

    def _members(self, progress: Progress | None = None) -> Generator[Member, None, None]:
        limits, passed = self._request.limits, 0
        # A task that is past a limit must not hide the pack, so only the greater of it and the default counts here.
        most_file = max(limits.max_file_size, Limits().max_file_size)
        most = max(limits.max_total_size, Limits().max_total_size)
        with closing(super()._members(progress)) as members:
            for member in members:
                if not (IN_TASK.match(member.name) or (member.kind == "d" and IN_TASK.match(member.name + "/"))):
                    yield member
                elif member.size > most_file or (passed := passed + member.size + MEMBER_COST) > most:
                    return

    def _open(self, root: str) -> None:
        super()._open(root)
        raise _Enough


def _document_name(name: str) -> str:
    """The document that `name` would be if the bundle's root were its folder, or nothing."""
    found = ("PROVENANCE." in name or name.endswith(MANIFEST)) and _DOCUMENT.fullmatch(name)
    return found[1] if found else ""


def _can_reread(source: Source) -> bool:
    return isinstance(source, Parcel) or source.is_file()
