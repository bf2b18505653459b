"""Some members of an archive, set aside to be read later, perhaps by another process.

What was found in a folder or archive, before any of it is believed.

Reading whatever was given as a bundle.

Receiving a bundle that is a folder.

Receiving a bundle that is an archive, in one pass, whatever the order of its members.
"""

import hashlib
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import dropwhile
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from bundlekit._bundle.withholding import merge, unlike_signed
from bundlekit._findings import delivery_codes as codes
from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.delivery_codes import ARCHIVE_UNSAFE_PATH
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding
from bundlekit._integrity.archive import CHUNK, archive_members
from bundlekit._integrity.envelope import parse_statement
from bundlekit._integrity.folder import Excluded, content_of, described, digest_files, walk
from bundlekit._integrity.listing import (
    ENVELOPE,
    FILE_KINDS,
    MANIFEST,
    MAX_PATH_BYTES,
    SIGNATURE,
    STATEMENT,
    TASKS,
    WITHHELD_FOLDER,
    Entry,
    Listing,
    folders_of,
    is_envelope,
    link_targets,
    path_fault,
    totals,
)
from bundlekit._integrity.members import (
    MAC_FOLDER,
    MEMBER_COST,
    SMALL,
    Content,
    Member,
    MemberKind,
    Tally,
    chunks_of,
    digest,
    is_litter,
    litter_received,
    member_name,
    prehashed,
    with_slack,
)
from bundlekit._integrity.parts import PART_LISTING
from bundlekit._integrity.received import DOCUMENTS, MAX_ROOT_DEPTH, Received, size_limit_of, special_file
from bundlekit._integrity.snapshot import Store
from bundlekit._integrity.verify import Trust, open_envelope
from bundlekit._task.globs import excluder
from bundlekit._task.manifest import FILES_FORMAT, PACK_FORMAT, Manifest, parse_manifest
from bundlekit._util.files import IMPORT_DUE, IMPORT_STAGE, STAGING_NAME
from bundlekit._util.limits import Limits, enforce
from bundlekit._util.progress import Meter, Progress

Span = tuple[str, int]
"""A spool's path, and an offset in it."""
Item = tuple[MemberKind, str, int, bytes | Span]


@dataclass
class Parcel:
    name: str
    items: list[Item] = field(default_factory=list)

    def members(self) -> Generator[Member, None, None]:
        for kind, name, size, content in self.items:
            yield Member(kind, name, size, content if isinstance(content, bytes) else _spooled(*content, size))


class Spool:
    """A file in which contents wait."""

    def __init__(self, path: Path) -> None:
        self.path, self._file, self._end = str(path), path.open("xb"), 0

    def add(self, content: Content) -> Span:
        span = self.path, self._end
        self._end += sum(map(self._file.write, chunks_of(content)))
        return span

    def close(self) -> None:
        self._file.close()

    def discard(self) -> None:
        os.unlink(self.path)


def _spooled(path: str, offset: int, size: int) -> Content:
    chunks = _chunks(path, offset, size)
    return b"".join(chunks) if size <= SMALL else chunks


def _chunks(path: str, offset: int, size: int) -> Iterator[bytes]:
    with open(path, "rb", 0) as file:
        file.seek(offset)
        while size and (chunk := file.read(min(size, CHUNK))):
            size -= len(chunk)
            yield chunk


if TYPE_CHECKING:
    from bundlekit._integrity.verify import Envelope, Signed


IN_TASK = re.compile(rf"(?P<root>(?:[^/]+/){{0,{MAX_ROOT_DEPTH}}}?){TASKS}/[^/]+/")
"""The start of a member's name, if that would be inside a task were the archive a pack."""


T = TypeVar("T")
Source = Path | Parcel


@dataclass
class Pack:
    """A pack, or one volume of it, that `open_source` found. Its tasks are read through a `PackSource`."""

    path: Path
    """Its root folder, or its archive."""
    prefix: str | None
    """In an archive, what leads to the root folder."""
    documents: dict[str, bytes]
    signed: "Signed | None"
    """What was signed, if the request was to verify it."""

    def like(self, other: "Pack") -> "Pack":
        """This volume, sharing the memory of the listing with another volume of the same pack."""
        return replace(self, documents=other.documents, signed=other.signed)


@dataclass(frozen=True, kw_only=True)
class Request:
    """How to read a bundle."""

    limits: Limits
    jobs: int = 1
    progress: Progress | None = None
    open_envelope: "Callable[[Mapping[str, bytes]], Envelope] | None" = None
    store: Store | None = None
    store_plain: bool = True
    """Whether to keep the contents of a files/1 bundle too, which no check reads."""
    excluding: bool = False
    """Whether a folder is read as its vendor does, without what the manifest excludes."""
    hash_later: bool = False
    """Whether the caller will itself hash each file that has its signed size, if nothing else needs its bytes."""
    parts: Sequence[Source] = ()
    """Withheld parts, to be read with it."""
    pack: bool = False
    """Whether it is a pack, of which only its own files are read."""
    in_pack: bool = False
    """Whether it is a pack's task, which can have no wrapper and cannot be a pack."""

    def stops_at(self, received: "Received") -> bool:
        """Whether the documents read so far show a pack, where none was expected."""
        if self.pack or self.in_pack:
            return False
        if received.envelope:
            return bool(received.envelope.signed and received.envelope.signed.statement.predicate.format == PACK_FORMAT)
        manifest = manifest_if_any(received.documents, self.limits)
        return bool(manifest and manifest.format == PACK_FORMAT)

    def store_for(self, declared_format: str | None) -> Store | None:
        # A pack's tasks are compared with each other, whatever their format.
        return self.store if self.store_plain or self.in_pack or declared_format != FILES_FORMAT else None

    def needs(self, signed: "Signed | None") -> tuple[Store | None, bool]:
        """Where contents go, and whether their BLAKE3 digests are wanted."""
        if signed is None:
            return self.store, True
        store = self.store_for(signed.statement.predicate.format)
        return store, bool(store or signed.statement.predicate.repo_tree_hash)


def pack_link_faults(entries: Listing) -> Iterator[Finding]:
    """A pack's own links are judged without its tasks, through whose links a later `..` could lead anywhere."""
    for path, target in link_targets(entries).items():
        if TASKS in (path, path.rpartition("/")[0]):
            yield ARCHIVE_UNSAFE_PATH.at(path, "It is a link, where a pack needs a real folder.", "Copy the folder in.")
        elif ".." in dropwhile({"..", ".", ""}.__contains__, target.split("/")):
            yield ARCHIVE_UNSAFE_PATH.at(path, "In a pack's own links, `..` may come only at the start of the target.")


def manifest_if_any(documents: Mapping[str, bytes], limits: Limits) -> Manifest | None:
    try:
        return parse_manifest(documents.get(MANIFEST), limits)
    except Refusal:
        return None


def one_bundle(found: T | Pack) -> T:
    """For callers that cannot use a pack."""
    if isinstance(found, Pack):
        raise UsageError(f"{found.path} is a pack, where one task is needed. Give a folder from its {TASKS}/.")
    return found


def receive(source: Source, request: Request) -> Received:
    """As `open_source`, where a pack is a usage error."""
    return one_bundle(open_source(source, request))


def open_source(source: Source, request: Request) -> Received | Pack:
    """Read a bundle with its withheld parts. A pack is only identified, unless the request is for its own files."""
    received = _receive_one(source, request)
    if isinstance(received, Pack):
        return received
    # If the envelope does not hold, that is the answer: it may be a pack's, and no part can be judged without it.
    if received.whole and (received.envelope is None or received.envelope.signed):
        store, _ = request.needs(received.envelope.signed if received.envelope else None)
        as_part = replace(request, open_envelope=None, store=store, store_plain=True, excluding=False, hash_later=False)
        own = received.entries
        for part in request.parts:
            arrived = one_bundle(_receive_one(part, as_part))
            if not (request.in_pack or request.pack) and _is_of_a_pack(arrived):
                raise UsageError(
                    f"{arrived.name} holds the withheld parts of a pack, and {received.name} is one bundle. "
                    "Give it with the pack: `bundlekit unpack PACK DEST --task ID --with PART`."
                )
            merge(received, arrived)
        if request.parts and received.whole and received.envelope is None:
            # A folder is read as its vendor does, who may have changed a part and not yet signed again.
            is_folder = isinstance(source, Path) and source.is_dir()
            received.findings += unlike_signed(received, own, request.limits, "warning" if is_folder else "error")
    return received


def _is_of_a_pack(part: Received) -> bool:
    holders = {path.rpartition(f"{WITHHELD_FOLDER}/")[0] for path in part.entries if PART_LISTING.search(path)}
    return bool(holders) and all(holder.startswith(f"{TASKS}/") for holder in holders)


def _receive_one(source: Source, request: Request) -> Received | Pack:
    if isinstance(source, Path) and source.is_dir():
        return _open_folder(source if request.in_pack or request.pack else unwrapped(source), request)
    return receive_archive(source, request)


_NEVER_LITTER = 64 << 20
_TASK_FOLDER = re.compile(f"{TASKS}/[^/]+/")


def receive_folder(root: Path, request: Request) -> Received:
    """Read exactly this folder, without looking for a bundle inside it."""
    return one_bundle(_open_folder(root, request))


def pack_in(root: Path, limits: Limits, trust: Trust | None = None) -> Pack | None:
    """The pack that a vendor's folder is, if it is one. No task is read.

    With `trust` the signed statement decides, and otherwise the manifest.
    """
    with suppress(Refusal):
        documents = read_documents(root, limits)
        if trust is None:
            manifest = manifest_if_any(documents, limits)
            declared = manifest.format if manifest else None
        else:
            declared = parse_statement(documents.get(STATEMENT, b""), limits).predicate.format
        if declared == PACK_FORMAT:
            opener = partial(open_envelope, trust=trust, limits=limits) if trust else None
            found = _open_folder(root, Request(limits=limits, excluding=True, open_envelope=opener))
            return found if isinstance(found, Pack) else None
    return None


def _pack(path: Path, prefix: str | None, received: Received) -> Pack:
    return Pack(path, prefix, received.documents, received.envelope.signed if received.envelope else None)


def _open_folder(root: Path, request: Request) -> Received | Pack:
    name = root.name if request.in_pack else root.resolve().name
    received = Received(name, reread=partial(_reread, root), root=root)
    try:
        received.documents = read_documents(root, request.limits)
        if request.excluding and os.path.lexists(root / IMPORT_DUE):
            message = "An import stopped half way, or is still running. Some of the task's files are in this folder."
            raise Refusal(LAYOUT_INVALID.at(IMPORT_STAGE, message, "Keep it, and run `bundlekit import` again."))
        if request.open_envelope:
            received.envelope = request.open_envelope(received.documents)
            if not received.envelope.signed:
                return received
        if request.stops_at(received):
            return _pack(root, None, received)
        _read_tree(root, request, received)
    except Refusal as refusal:
        received.findings.append(refusal.finding)
    return received


def unwrapped(folder: Path) -> Path:
    """The signed bundle that is all there is in `folder`, as after extracting an archive there; else `folder`."""
    inner = folder
    for _ in range(MAX_ROOT_DEPTH + 1):
        if any(os.path.lexists(inner / name) for name in (*ENVELOPE, WITHHELD_FOLDER)):
            return inner
        children = [child for child in inner.iterdir() if not _is_clutter(child)]
        if len(children) != 1 or children[0].is_symlink() or not children[0].is_dir():
            break
        inner = children[0]
    return folder


def read_documents(root: Path, limits: Limits) -> dict[str, bytes]:
    documents = {}
    for name in (*DOCUMENTS, *_part_listings(root)):
        with suppress(FileNotFoundError):
            member = described(name, os.lstat(root / name))
            if member.kind in FILE_KINDS:
                enforce(limits, size_limit_of(name), member.size, name)
                documents[name] = _whole(root, member)
    return documents


def _read_tree(root: Path, request: Request, received: Received) -> None:
    signed = received.envelope.signed if received.envelope else None
    manifest = manifest_if_any(received.documents, request.limits) if request.excluding else None
    store, tree_hashing = request.needs(signed)
    if manifest and not signed and not manifest.withheld:
        store = request.store_for(manifest.format)

    entries: list[Entry] = []
    folders: set[str] = set()
    excluded = _vendor_exclusions(manifest) if request.excluding else None

    def files() -> Iterator[Member]:
        tally = Tally(request.limits)
        for member in walk(root, _without_tasks(excluded) if request.pack else excluded):
            name = member.name
            if member.kind == "d":
                tally.count_folder()
                folders.add(name)
            elif member.kind == "special":
                received.findings.append(special_file(name))
            else:
                if name not in ENVELOPE:
                    tally.count_file(name, member.size)
                if name in received.documents:
                    # The bytes that were parsed are the bytes that are hashed.
                    entries.append(digest(member.kind, name, received.documents[name], tree_hashing, store))
                else:
                    yield member

    members: Iterable[Member]
    if signed and not any(entry.kind == "w" for entry in signed.listing.values()):
        # The total is known, so hashing starts while the walk goes on.
        members = _worth_hashing(files(), signed.listing, request.hash_later and not tree_hashing, entries)
        total = signed.statement.predicate.bytes - len(received.documents.get(MANIFEST, b""))
    else:
        members = list(files())
        total = sum(member.size for member in members)
    hashed = list(
        digest_files(root, members, tree_hashing, store, request.jobs, Meter(request.progress, "Hashing", total))
    )
    received.complete(entries + hashed, folders)
    received.findings += pack_link_faults(received.entries) if request.pack else ()


def _worth_hashing(
    members: Iterable[Member], listing: Listing, hash_later: bool, entries: list[Entry]
) -> Iterator[Member]:
    """The members that must be read. The others are added to `entries`."""
    signed_sizes = {entry.size for entry in listing.values() if entry.size > _NEVER_LITTER}
    for member in members:
        if member.size > _NEVER_LITTER and member.size not in signed_sizes:
            entries.append(Entry(member.kind, member.size, "", member.name))
        elif hash_later and member.kind != "l" and (same := listing.get(member.name)) and same.size == member.size:
            entries.append(Entry(member.kind, member.size, same.sha256, member.name))
        else:
            yield member


def task_folders(root: Path, documents: dict[str, bytes], limits: Limits, *, excluding: bool) -> list[str]:
    """The names of the folders in a pack's tasks/."""
    if (root / TASKS).is_symlink() or not (root / TASKS).is_dir():
        return []
    excluded = _vendor_exclusions(manifest_if_any(documents, limits) if excluding else None)
    with os.scandir(root / TASKS) as children:
        names = sorted(child.name for child in children if child.is_dir(follow_symlinks=False))
    return [name for name in names if not excluded(f"{TASKS}/{name}/")]


def _without_tasks(excluded: Excluded | None) -> Excluded:
    return lambda path: bool(_TASK_FOLDER.fullmatch(path) or (excluded and excluded(path)))


def _part_listings(root: Path) -> list[str]:
    folder = root / WITHHELD_FOLDER
    names = os.listdir(folder) if folder.is_dir() and not folder.is_symlink() else []
    return sorted(filter(PART_LISTING.fullmatch, (f"{WITHHELD_FOLDER}/{name}" for name in names)))


def _vendor_exclusions(manifest: Manifest | None) -> Excluded:
    matches = excluder(manifest.exclude) if manifest and manifest.exclude else None

    def excluded(path: str) -> bool:
        # A staging name is what a killed command can leave behind, as a file or a folder.
        if ".bundlekit-" in path and STAGING_NAME.fullmatch(path.removesuffix("/").rpartition("/")[2]):
            return True
        return matches is not None and path != MANIFEST and not is_envelope(path) and matches(path)

    return excluded


def _is_clutter(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return path.name == MAC_FOLDER
    with path.open("rb") as file:
        return is_litter(path.name, file.read(16))


def _whole(root: Path, member: Member) -> bytes:
    return b"".join(chunks_of(content_of(f"{root}/{member.name}", member.kind, member.size)))


def _reread(root: Path, paths: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    for path in paths:
        with suppress(OSError):
            yield path, _whole(root, described(path, os.lstat(root / path)))


_MAX_NAME = 2 * MAX_PATH_BYTES
_MAX_UNCOUNTED = 2 * len(ENVELOPE)
_DOCUMENT = re.compile(
    rf"(?:[^/]*/){{0,{MAX_ROOT_DEPTH}}}?({'|'.join(map(re.escape, DOCUMENTS))}|{PART_LISTING.pattern})"
)


class _Enough(Exception):
    """The envelope has failed, so the rest of the archive cannot matter."""


def receive_archive(path: Source, request: Request) -> Received | Pack:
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
        self._pack: Pack | None = None

    def close(self) -> None:
        self._documents.close()

    def read(self) -> Received | Pack:
        try:
            members = self._members(self._request.progress)
            with closing(members), closing(prehashed(members, self._request.jobs)) as hashed:
                for member in hashed:
                    self._add(member)
            self._finish()
        except Refusal as refusal:
            self._faults.append(refusal.finding)
        except _Enough:
            if self._pack:
                return self._pack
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
                if isinstance(found := search.read(), Pack):
                    self._pack = found
                    raise _Enough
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
            self._pack = _pack(self._path, root, self._received)
            raise _Enough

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
    """Finds a pack whose envelope comes late. Its tasks are passed over, as together they fit no limit."""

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
