"""What was found in a folder or archive, before any of it is believed."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, dropwhile
from pathlib import Path
from typing import TYPE_CHECKING

from bundlekit._bundle.parcel import Parcel
from bundlekit._findings.delivery_codes import ARCHIVE_DUPLICATE_ENTRY, ARCHIVE_UNSAFE_PATH
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding
from bundlekit._integrity.links import link_faults
from bundlekit._integrity.listing import Entry, Listing, empty_folder, in_listing_order
from bundlekit._integrity.litter import MAC_FOLDER
from bundlekit._integrity.names import ENVELOPE, LISTING, MANIFEST, TASKS, folders_of, name_faults
from bundlekit._integrity.snapshot import link_targets
from bundlekit._integrity.store import Store
from bundlekit._task.manifest import FILES_FORMAT, PACK_FORMAT, Manifest, parse_manifest
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress

if TYPE_CHECKING:
    from bundlekit._integrity.envelope import Envelope, Signed

DOCUMENTS = (*ENVELOPE, MANIFEST)
MAX_ROOT_DEPTH = 2
"""A bundle lies at the top, in its own folder, or in one wrapper around that."""

IN_TASK = re.compile(rf"(?P<root>(?:[^/]+/){{0,{MAX_ROOT_DEPTH}}}?){TASKS}/[^/]+/")
"""The start of a member's name, if that would be inside a task were the archive a pack."""


Source = Path | Parcel


class IsPack(UsageError):
    """What was given is a pack, whose tasks are read one at a time through a `PackSource`.

    `path` is its root folder, or the archive in which `prefix` leads to that. `signed` is there if it was opened.
    """

    def __init__(self, path: Path, prefix: str | None, received: "Received") -> None:
        super().__init__(f"{path} is a pack, where one task is needed. Give a folder from its {TASKS}/.")
        self.path, self.prefix, self.documents = path, prefix, received.documents
        self.signed = received.envelope.signed if received.envelope else None

    def like(self, other: "IsPack") -> "IsPack":
        """This volume, holding on to nothing but what it shares with another of the same pack."""
        self.documents, self.signed = other.documents, other.signed
        return self.with_traceback(None)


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


@dataclass
class Received:
    """Paths are relative to the bundle's root. `entries` has litter and empty folders, but no envelope files."""

    name: str
    entries: Listing = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    documents: dict[str, bytes] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    envelope: "Envelope | None" = None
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
            self.findings.append(
                ARCHIVE_DUPLICATE_ENTRY.at(path, "It is there both as a folder and as a file or link.")
            )
        # Finder's icon file is the one name that may hold a control character.
        names = {*paths, *(re.sub(r"\r\Z", "?", path) for path in litter), *(folders - parents)}
        signed = self.envelope.signed if self.envelope else None
        # The names of a signed listing have been judged already.
        if not (
            signed
            and len(names) == len(signed.listing) + len(ENVELOPE)
            and all(map(names.__contains__, chain(signed.listing, ENVELOPE)))
        ):
            self.findings += name_faults(names)
        self.findings += link_faults(link_targets(self.entries))
        self.whole = True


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


def size_limit_of(document: str) -> str:
    return "max_document_size" if document in DOCUMENTS and document != LISTING else "max_listing_size"


def special_file(path: str) -> Finding:
    return ARCHIVE_UNSAFE_PATH.at(path, "It is a device, FIFO or socket, which a bundle may not hold.")
