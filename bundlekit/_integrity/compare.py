"""What was received, against what was signed."""

from collections.abc import Iterator
from operator import attrgetter, eq
from unicodedata import normalize

import msgspec

from bundlekit._bundle.received import Received
from bundlekit._findings import delivery_codes as codes
from bundlekit._findings.findings import Finding
from bundlekit._integrity.differences import explain_changes, explain_strays
from bundlekit._integrity.links import link_faults
from bundlekit._integrity.listing import FILE_KINDS, Entry, Listing
from bundlekit._integrity.litter import litter_received
from bundlekit._integrity.names import WITHHELD_FOLDER, folders_of
from bundlekit._integrity.snapshot import link_targets

_line_of = attrgetter("path", "kind", "size", "sha256")


def _are_alike(one: Listing, other: Listing) -> bool:
    """Whether they have the same lines in the same order, which takes no look-up by path."""
    return len(one) == len(other) and all(map(eq, map(_line_of, one.values()), map(_line_of, other.values())))


class Comparison:
    """`matched` has each signed entry that arrived, in its signed form. `arrived_as` has those now spelt otherwise."""

    def __init__(self, listing: Listing, received: Received) -> None:
        self.matched: Listing = {}
        self.arrived_as: dict[str, str] = {}
        self.findings: list[Finding] = []
        self._changed: list[tuple[Entry, Entry]] = []
        self._missing: list[Entry] = []
        if _are_alike(listing, received.entries):
            self.matched = dict(received.entries)
            return
        self._folders = {normalize("NFC", folder) for folder in received.folders}

        extras = {path: entry for path, entry in received.entries.items() if path not in listing}
        respelt = {normalize("NFC", path): path for path in extras}
        for path, signed in listing.items():
            seen = received.entries.get(path)
            if seen is None and (spelling := respelt.get(normalize("NFC", path))) in extras:
                seen = extras.pop(spelling)
                self.arrived_as[path] = spelling
                self.findings.append(codes.TREE_NAME_NORMALIZED.at(path, "The name arrived in another Unicode form."))
            if seen and seen.sha256 == signed.sha256 and seen.kind == signed.kind and seen.size == signed.size:
                self.matched[path] = seen if seen.path == path else msgspec.structs.replace(seen, path=path)
            else:
                self._differs(signed, seen)

        if self.arrived_as:
            # `unpack` writes the signed spellings, under which a link may lead elsewhere.
            self.findings += link_faults(link_targets(self.matched))
        self.findings += explain_changes(self._changed, received)
        self.findings += explain_strays(self._missing, list(self._unexpected(extras, listing)))

    def _differs(self, signed: Entry, seen: Entry | None) -> None:
        path = signed.path
        if signed.kind == "w" and (seen is None or seen.kind == "d"):
            self.findings.append(codes.TREE_WITHHELD.at(path, "This part is withheld, so it was not checked."))
        elif signed.kind == "b" and seen is None:
            pass  # A pack's tasks are read, and accounted for, apart.
        elif signed.kind == "d" and seen is None:
            self.matched[path] = signed
            if normalize("NFC", path) not in self._folders:
                self.findings.append(codes.TREE_FOLDER_LOST.at(path, "The empty folder was lost."))
        elif seen is None:
            self._missing.append(signed)
        elif (seen.sha256, seen.size) == (signed.sha256, signed.size) and {seen.kind, signed.kind} == set(FILE_KINDS):
            self.matched[path] = msgspec.structs.replace(seen, path=path, kind=signed.kind)
            change = "lost" if signed.kind == "x" else "gained"
            self.findings.append(codes.TREE_MODE_CHANGED.at(path, f"It has {change} its executable bit."))
        else:
            self._changed.append((signed, seen))

    def _unexpected(self, extras: Listing, listing: Listing) -> Iterator[Entry]:
        signed_folders = {normalize("NFC", folder) for folder in folders_of(listing)} if extras else set()
        for path, entry in extras.items():
            if entry.litter:
                self.findings.append(litter_received(path))
            elif entry.kind != "d" or not (normalize("NFC", path) in signed_folders or path == WITHHELD_FOLDER):
                yield entry
