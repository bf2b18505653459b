"""Open a folder or archive, and return what it is: a bundle that was read or verified, or a pack."""

import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import TypeVar, overload

import msgspec

from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.delivery_codes import ARCHIVE_UNSAFE_PATH
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding, Severity
from bundlekit._integrity.archive import CHUNK
from bundlekit._integrity.causes import special_file
from bundlekit._integrity.envelope import Signed, parse_statement
from bundlekit._integrity.folder import Excluded, content_of, described, digest_files, walk
from bundlekit._integrity.listing import (
    ENVELOPE,
    FILE_KINDS,
    MANIFEST,
    STATEMENT,
    TASKS,
    WITHHELD_FOLDER,
    Entry,
    Listing,
    is_envelope,
    link_targets,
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
)
from bundlekit._integrity.parts import (
    PART_LISTING,
    expanded,
    merge,
    part_holding,
    part_listing_path,
    signed_parts,
)
from bundlekit._integrity.received import (
    DOCUMENTS,
    MAX_ROOT_DEPTH,
    ArchiveReader,
    Received,
    StopReading,
    size_limit_of,
)
from bundlekit._integrity.snapshot import BundleOptions
from bundlekit._integrity.verify import Comparison, Reader, Trust, Verification, open_envelope, verify
from bundlekit._task.globs import excluder
from bundlekit._task.manifest import PACK_FORMAT, Manifest, parse_manifest
from bundlekit._util.files import IMPORT_DUE, IMPORT_STAGE, STAGING_NAME
from bundlekit._util.limits import Limits, enforce
from bundlekit._util.progress import Meter, Progress

Span = tuple[str, int]
"""A spool's path, and an offset in it."""
Item = tuple[MemberKind, str, int, bytes | Span]

IN_TASK = re.compile(rf"(?P<root>(?:[^/]+/){{0,{MAX_ROOT_DEPTH}}}?){TASKS}/[^/]+/")
"""The start of a member's name, if that would be inside a task were the archive a pack."""
T = TypeVar("T")
_NEVER_LITTER = 64 << 20
_TASK_FOLDER = re.compile(f"{TASKS}/[^/]+/")


@dataclass
class SpooledMembers:
    name: str
    items: list[Item] = field(default_factory=list)

    def members(self) -> Generator[Member, None, None]:
        for kind, name, size, content in self.items:
            yield Member(kind, name, size, content if isinstance(content, bytes) else _read_spooled(*content, size))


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


def _read_spooled(path: str, offset: int, size: int) -> Content:
    chunks = _chunks(path, offset, size)
    return b"".join(chunks) if size <= SMALL else chunks


def _chunks(path: str, offset: int, size: int) -> Iterator[bytes]:
    with open(path, "rb", 0) as file:
        file.seek(offset)
        while size and (chunk := file.read(min(size, CHUNK))):
            size -= len(chunk)
            yield chunk


Source = Path | SpooledMembers


@dataclass
class Pack:
    """A pack, or one volume of it, that `open_source` found. Its tasks are read through a `PackSource`."""

    path: Path
    """Its root folder, or its archive."""
    prefix: str | None
    """In an archive, what leads to the root folder."""
    documents: dict[str, bytes]
    signed: Signed | None
    """What was signed, if the request was to verify it."""

    def like(self, other: "Pack") -> "Pack":
        """This volume, sharing the memory of the listing with another volume of the same pack."""
        return replace(self, documents=other.documents, signed=other.signed)


def _pack_link_faults(entries: Listing) -> Iterator[Finding]:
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


@dataclass(frozen=True, kw_only=True)
class Request(BundleOptions):
    """How to read a bundle."""

    excluding: bool = False
    """Whether a folder is read as its vendor does, without what the manifest excludes."""
    hash_later: bool = False
    """Whether the caller will itself hash each file that has its signed size, if nothing else needs its bytes."""
    parts: Sequence[Source] = ()
    """Withheld parts, to be read with it."""
    on_signed: Callable[[Signed], None] | None = None
    """Told what was signed as soon as that is known, perhaps before the files are read."""


@overload
def open_source(source: Source, request: Request) -> Received | Pack: ...
@overload
def open_source(source: Source, request: Request, trust: Trust) -> Verification | Pack: ...
def open_source(source: Source, request: Request, trust: Trust | None = None) -> Received | Verification | Pack:
    """Read a folder or archive with its withheld parts, and with `trust` also verify it.

    A pack is only identified, unless the request is for its own files.
    """
    if isinstance(source, Path) and source.is_dir():
        root = source if request.in_pack or request.pack else unwrapped(source)
        return _read(root, _FolderReader(root, request, trust is not None), request, trust)
    with closing(_TaskOrPackReader(source, request, trust, eager_depth=1)) as reader:
        found = _read(source, reader, request, trust)
    if reader.misled and reader.can_reread:
        with closing(_TaskOrPackReader(source, request, trust, eager_depth=0)) as reader:
            found = _read(source, reader, request, trust)
    return reader.pack or found


def one_bundle(found: T | Pack) -> T:
    """For callers that cannot use a pack."""
    if isinstance(found, Pack):
        raise UsageError(f"{found.path} is a pack, where one task is needed. Give a folder from its {TASKS}/.")
    return found


def receive(source: Source, request: Request) -> Received:
    """As `open_source`, where a pack is a usage error."""
    return one_bundle(open_source(source, request))


def receive_folder(root: Path, request: Request) -> Received:
    """Read exactly this folder, without looking for a bundle inside it."""
    request = replace(request, parts=())
    return one_bundle(_read_unverified(root, _FolderReader(root, request, verifying=False), request))


def pack_in(root: Path, limits: Limits, trust: Trust | None = None) -> Pack | None:
    """The pack that a vendor's folder is, if it is one. With `trust` its statement decides, else its manifest."""
    request = Request(limits=limits, excluding=True)
    reader = _FolderReader(root, request, trust is not None)
    if reader.read_envelope() and _is_pack(reader.received, request, trust):
        return _pack(root, reader)
    return None


def _read(source: Source, reader: Reader, request: Request, trust: Trust | None) -> Received | Verification | Pack:
    if trust is None:
        return _read_unverified(source, reader, request)
    result = verify(reader, trust, request, _parts(reader.received, request), request.on_signed)
    if result.is_pack:
        return _pack(source, reader)
    if request.pack and (faults := list(_pack_link_faults(result.received.entries))):
        result.received.findings += faults
        result.files = None
    return result


def _read_unverified(source: Source, reader: Reader, request: Request) -> Received | Pack:
    received = reader.received
    if not reader.read_envelope():
        return received
    if _is_pack(received, request, None):
        return _pack(source, reader)
    reader.read_files()
    if not received.whole:
        return received
    if isinstance(reader, ArchiveReader) and _is_pack(received, request, None):  # Its root may have proved another.
        return _pack(source, reader)
    if request.pack:
        received.findings += _pack_link_faults(received.entries)
    own = received.entries
    for part in _parts(received, request):
        merge(received, part)
    if request.parts and received.whole:
        # A folder is read as its vendor does, who may have changed a part and not yet signed again.
        received.findings += _wrong_parts(received, own, request.limits, "warning" if received.root else "error")
    return received


def _is_pack(received: Received, request: Request, trust: Trust | None) -> bool:
    """Whether the documents show a pack, where none was expected. With `trust`, its envelope must hold too."""
    if request.pack or request.in_pack:
        return False
    if trust is None:
        manifest = manifest_if_any(received.documents, request.limits)
        return bool(manifest and manifest.format == PACK_FORMAT)
    with suppress(Refusal):
        # This first look only saves opening the envelope of every other bundle twice.
        if parse_statement(received.documents.get(STATEMENT, b""), request.limits).predicate.format == PACK_FORMAT:
            received.signed = open_envelope(received.documents, trust, request.limits).signed
            return received.signed is not None
    return False


def _pack(source: Source, reader: Reader) -> Pack:
    assert isinstance(source, Path), "members are set aside only from a pack that was found already"
    received = reader.received
    if isinstance(reader, ArchiveReader):
        return Pack(source, reader.root, received.documents, received.signed)
    return Pack(source, None, received.documents, received.signed)


def _parts(received: Received, request: Request) -> Iterator[Received]:
    """The withheld parts, each read when it is asked for, which is after the bundle."""
    store, _ = request.needs(received.signed)
    as_part = replace(request, store=store, store_plain=True, excluding=False, hash_later=False, parts=())
    for source in request.parts:
        part = receive(source, as_part)
        if not (request.in_pack or request.pack) and _is_of_a_pack(part):
            raise UsageError(
                f"{part.name} holds the withheld parts of a pack, and {received.name} is one bundle. "
                "Give it with the pack: `bundlekit unpack PACK DEST --task ID --with PART`."
            )
        yield part


def _is_of_a_pack(part: Received) -> bool:
    holders = {path.rpartition(f"{WITHHELD_FOLDER}/")[0] for path in part.entries if PART_LISTING.search(path)}
    return bool(holders) and all(holder.startswith(f"{TASKS}/") for holder in holders)


def unwrapped(folder: Path) -> Path:
    """The signed bundle that is all there is in `folder`, as after extracting an archive there; else `folder`."""
    inner = folder
    for _ in range(MAX_ROOT_DEPTH + 1):
        if any(os.path.lexists(inner / name) for name in (*ENVELOPE, WITHHELD_FOLDER)):
            return inner
        children = [child for child in inner.iterdir() if not _is_os_litter(child)]
        if len(children) != 1 or children[0].is_symlink() or not children[0].is_dir():
            break
        inner = children[0]
    return folder


def read_documents(root: Path, limits: Limits) -> dict[str, bytes]:
    documents = {}
    for name in (*DOCUMENTS, *_part_listings(root)):
        with suppress(FileNotFoundError):
            member = described(name, os.lstat(f"{root}/{name}"))
            if member.kind in FILE_KINDS:
                enforce(limits, size_limit_of(name), member.size, name)
                documents[name] = _whole(root, member)
    return documents


def _read_tree(root: Path, request: Request, received: Received) -> None:
    signed = received.signed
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
    folder = f"{root}/{WITHHELD_FOLDER}"
    names = os.listdir(folder) if os.path.isdir(folder) and not os.path.islink(folder) else []
    return sorted(filter(PART_LISTING.fullmatch, (f"{WITHHELD_FOLDER}/{name}" for name in names)))


def manifest_in(root: Path, limits: Limits) -> Manifest | None:
    """None if it is absent or faulty, which reading the folder reports."""
    with suppress(OSError):
        member = described(MANIFEST, os.lstat(f"{root}/{MANIFEST}"))
        if member.kind in FILE_KINDS and member.size <= limits.max_document_size:
            return manifest_if_any({MANIFEST: _whole(root, member)}, limits)
    return None


def signing_exclusions(root: Path, limits: Limits) -> tuple[Excluded, bool]:
    """What signing leaves out of this folder, and whether it is a pack."""
    manifest = manifest_in(root, limits)
    try:
        return _vendor_exclusions(manifest), bool(manifest and manifest.format == PACK_FORMAT)
    except Refusal:  # Reading the folder reports the bad pattern.
        return _vendor_exclusions(None), False


def _vendor_exclusions(manifest: Manifest | None) -> Excluded:
    matches = excluder(manifest.exclude) if manifest and manifest.exclude else None

    def excluded(path: str) -> bool:
        # A staging name is what a killed command can leave behind, as a file or a folder.
        if ".bundlekit-" in path and STAGING_NAME.fullmatch(path.removesuffix("/").rpartition("/")[2]):
            return True
        return matches is not None and path != MANIFEST and not is_envelope(path) and matches(path)

    return excluded


def _is_os_litter(path: Path) -> bool:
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


class _FolderReader:
    def __init__(self, root: Path, request: Request, verifying: bool) -> None:
        self._root, self._request, self._verifying = root, request, verifying
        name = root.name if request.in_pack else root.resolve().name
        self.received = Received(name, reread=partial(_reread, root), root=root)

    def read_envelope(self) -> bool:
        try:
            self.received.documents = read_documents(self._root, self._request.limits)
        except Refusal as refusal:
            self.received.findings.append(refusal.finding)
            return False
        if self._request.excluding and os.path.lexists(f"{self._root}/{IMPORT_DUE}"):
            message = "An import stopped half way, or is still running. Some of the task's files are in this folder."
            hint = "Keep it, and run `bundlekit import` again."
            self.received.findings.append(LAYOUT_INVALID.at(IMPORT_STAGE, message, hint))
            return False
        return True

    def read_files(self) -> None:
        if self._verifying and not self.received.signed:
            return
        try:
            _read_tree(self._root, self._request, self.received)
        except Refusal as refusal:
            self.received.findings.append(refusal.finding)


class _TaskOrPackReader(ArchiveReader):
    """If what may be a pack's task comes before any envelope, this looks ahead for the pack's envelope."""

    def __init__(self, source: Source, request: Request, trust: Trust | None, eager_depth: int) -> None:
        super().__init__(source, request, trust is not None, eager_depth)
        self._request, self._trust = request, trust
        self._may_be_pack = isinstance(source, Path) and self.can_reread
        self.pack: Pack | None = None

    def members(self, progress: Progress | None = None) -> Generator[Member, None, None]:
        with closing(super().members(progress)) as members:
            for member in members:
                if self.root is None and self._may_be_pack and IN_TASK.match(member.name):
                    self._may_be_pack = False
                    self._look_for_pack()
                yield member

    def _look_for_pack(self) -> None:
        assert isinstance(self.source, Path)
        request = replace(self._request, store=None)
        with closing(_PackSearch(self.source, request, self._trust is not None)) as search:
            if search.read_envelope() and _is_pack(search.received, request, self._trust):
                self.pack = Pack(self.source, search.root, search.received.documents, search.received.signed)
                raise StopReading


class _PackSearch(ArchiveReader):
    """Passes over a pack's tasks, which together would fit no limit."""

    def members(self, progress: Progress | None = None) -> Generator[Member, None, None]:
        limits, passed = self.options.limits, 0
        # A task that is past a limit must not hide the pack, so only the greater of it and the default counts here.
        most_file = max(limits.max_file_size, Limits().max_file_size)
        most = max(limits.max_total_size, Limits().max_total_size)
        with closing(super().members(progress)) as members:
            for member in members:
                if not (IN_TASK.match(member.name) or (member.kind == "d" and IN_TASK.match(member.name + "/"))):
                    yield member
                elif member.size > most_file or (passed := passed + member.size + MEMBER_COST) > most:
                    return


def _wrong_parts(received: Received, own: Listing, limits: Limits, severity: Severity) -> list[Finding]:
    """Where no signature is checked, parts that are not among the bundle's `own` entries must still be its parts."""
    marks = {
        folder: mark
        for folder, mark in signed_parts(received.documents, limits).items()
        if not any(path.startswith(f"{folder}/") for path in own)
    }
    places = [*marks, *map(part_listing_path, marks)]
    given = replace(
        received, entries={path: each for path, each in received.entries.items() if part_holding(path, places)}
    )
    expected, findings = expanded(marks, given, limits)
    findings += Comparison(expected, given).findings
    return [msgspec.structs.replace(each, severity=severity) for each in findings if each.severity == "error"]
