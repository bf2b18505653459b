"""Open a folder or archive, and return what it is: a bundle that was read or verified, or a pack."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import dropwhile
from pathlib import Path
from typing import TypeVar, overload

import msgspec

from bundlekit._bundle.folders import FolderReader, manifest_if_any, unwrapped
from bundlekit._bundle.request import Request
from bundlekit._bundle.spool import Source
from bundlekit._findings.delivery_codes import ARCHIVE_UNSAFE_PATH
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding, Severity
from bundlekit._integrity.envelope import Signed, parse_statement
from bundlekit._integrity.listing import (
    STATEMENT,
    TASKS,
    WITHHELD_FOLDER,
    Listing,
    link_targets,
)
from bundlekit._integrity.members import (
    MEMBER_COST,
    Member,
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
    MAX_ROOT_DEPTH,
    ArchiveReader,
    Received,
    StopReading,
)
from bundlekit._integrity.verify import Comparison, Reader, Trust, Verification, open_envelope, verify
from bundlekit._task.manifest import PACK_FORMAT
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress

IN_TASK = re.compile(rf"(?P<root>(?:[^/]+/){{0,{MAX_ROOT_DEPTH}}}?){TASKS}/[^/]+/")
"""The start of a member's name, if that would be inside a task were the archive a pack."""
T = TypeVar("T")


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
        return _read(root, FolderReader(root, request, trust is not None), request, trust)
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
    return one_bundle(_read_unverified(root, FolderReader(root, request, verifying=False), request))


def pack_in(root: Path, limits: Limits, trust: Trust | None = None) -> Pack | None:
    """The pack that a vendor's folder is, if it is one. With `trust` its statement decides, else its manifest."""
    request = Request(limits=limits, excluding=True)
    reader = FolderReader(root, request, trust is not None)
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
