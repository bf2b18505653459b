"""What was found in a folder or archive, before any of it is believed."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from bundlekit._findings.delivery_codes import ARCHIVE_DUPLICATE_ENTRY, ARCHIVE_UNSAFE_PATH
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import (
    ENVELOPE,
    LISTING,
    MANIFEST,
    Entry,
    Listing,
    empty_folder,
    folders_of,
    in_listing_order,
    link_faults,
    link_targets,
    name_faults,
)
from bundlekit._integrity.members import MAC_FOLDER

if TYPE_CHECKING:
    from bundlekit._integrity.verify import Envelope

DOCUMENTS = (*ENVELOPE, MANIFEST)

MAX_ROOT_DEPTH = 2
"""A bundle lies at the top, in its own folder, or in one wrapper around that."""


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


def size_limit_of(document: str) -> str:
    return "max_document_size" if document in DOCUMENTS and document != LISTING else "max_listing_size"


def special_file(path: str) -> Finding:
    return ARCHIVE_UNSAFE_PATH.at(path, "It is a device, FIFO or socket, which a bundle may not hold.")
