"""Withheld parts: folders that are signed through a salted listing of their own, and can be delivered later."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from bundlekit._findings.delivery_codes import (
    ARCHIVE_DUPLICATE_ENTRY,
    PROVENANCE_MALFORMED,
    PROVENANCE_UNSUPPORTED_VERSION,
    TREE_FILE_MODIFIED,
)
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._integrity.causes import text_change
from bundlekit._integrity.listing import (
    HEADER,
    LISTING,
    WITHHELD_FOLDER,
    Entry,
    Listing,
    encode_listing,
    in_listing_order,
    parse_listing,
)
from bundlekit._util.limits import Limits

if TYPE_CHECKING:
    from bundlekit._integrity.received import Received

SALT_SIZE = 32
PART_LISTING = re.compile(re.escape(WITHHELD_FOLDER) + r"/[0-9a-f]{32}")

_FIRST_LINE = re.compile(rb"bundlekit-part ([1-9][0-9]{0,8}) ([0-9a-f]{64})\r?\n")


def part_listing_path(folder: str) -> str:
    return f"{WITHHELD_FOLDER}/{hashlib.sha256(folder.encode()).hexdigest()[:32]}"


def part_holding(path: str, folders: Iterable[str]) -> str | None:
    return next((folder for folder in folders if path == folder or path.startswith(folder + "/")), None)


def parts_touching(path: str, folders: Iterable[str]) -> list[str]:
    """Those that hold `path`, or lie below it."""
    return [each for each in folders if f"{path}/".startswith(f"{each}/") or each.startswith(f"{path}/")]


def salts_in(documents: Mapping[str, bytes]) -> list[bytes]:
    """Of every part's listing that is at hand, even one whose folder is no longer withheld."""
    listings = (document for path, document in documents.items() if path.startswith(WITHHELD_FOLDER))
    return [salt for document in listings if (salt := salt_of(document))]


def encode_part(salt: bytes, entries: Listing) -> bytes:
    return b"bundlekit-part 1 %b\n" % salt.hex().encode() + encode_listing(entries)[len(HEADER) :]


def salt_of(document: bytes) -> bytes | None:
    first = _FIRST_LINE.match(document.removeprefix(b"\xef\xbb\xbf"))
    return bytes.fromhex(first[2].decode()) if first else None


def parse_part(document: bytes, folder: str, limits: Limits) -> Listing:
    """Raises a Refusal."""
    path, first = part_listing_path(folder), _FIRST_LINE.match(document)
    if first and first[1] != b"1":
        message = f"The part's listing is of version {int(first[1])}; this bundlekit reads version 1."
        raise Refusal(PROVENANCE_UNSUPPORTED_VERSION.at(path, message))
    if not first or b"\r" in first[0]:
        raise Refusal(PROVENANCE_MALFORMED.at(path, "Its first line is not `bundlekit-part 1` and 32 bytes of salt."))
    listing = parse_listing(HEADER.encode() + document[first.end() :], limits)
    if not listing or any(entry.kind in "wb" or not name.startswith(folder + "/") for name, entry in listing.items()):
        raise Refusal(
            PROVENANCE_MALFORMED.at(path, f"It must list files, links and folders below {folder}, and no more.")
        )
    return listing


def merge(received: "Received", part: "Received") -> None:
    """Add what was given with --with, as if both had been extracted into one folder."""
    received.findings += part.findings
    entries = {path: entry for path, entry in received.entries.items() if entry.kind != "d"}
    for path, entry in part.entries.items():
        first = entries.setdefault(path, entry) if entry.kind != "d" else entry
        if (first.sha256, first.target) != (entry.sha256, entry.target) and not (first.litter and entry.litter):
            message = f"The bundle and the part {part.name} both hold it, with different bytes."
            received.findings.append(ARCHIVE_DUPLICATE_ENTRY.at(path, message))
    received.documents = part.documents | received.documents
    reread_own, in_part = received.reread, part.entries.keys() - received.entries.keys()
    received.reread = lambda paths: iter(
        [*reread_own(path for path in paths if path not in in_part), *part.reread(in_part.intersection(paths))]
    )
    whole = received.whole and part.whole
    received.complete(list(entries.values()), received.folders | part.folders)
    received.whole = whole


def expanded(listing: Listing, received: "Received", limits: Limits) -> tuple[Listing, list[Finding]]:
    """The signed listing with each part that arrived in place of its mark. A wrong part is dropped from `received`."""
    marks = [entry for entry in listing.values() if entry.kind == "w"]
    if not marks:
        return listing, []
    entries, findings = dict(listing), []
    for mark in marks:
        path = part_listing_path(mark.path)
        if (document := received.documents.get(path)) is None:
            continue
        del entries[mark.path]
        try:
            entries |= _listing_of(mark, document, limits)
            entries[path] = Entry("f", len(document), mark.sha256, path)
        except Refusal as refusal:
            findings.append(refusal.finding)
            for name in [name for name in received.entries if part_holding(name, (mark.path, path))]:
                del received.entries[name]
    return in_listing_order(entries.values()), findings


def _listing_of(mark: Entry, document: bytes, limits: Limits) -> Listing:
    if hashlib.sha256(document).hexdigest() != mark.sha256:
        cause = text_change(document, mark.sha256) or "It was changed, or belongs to another bundle or version."
        message = f"The part's listing, {part_listing_path(mark.path)}, is not the signed one. {cause}"
        raise Refusal(TREE_FILE_MODIFIED.at(mark.path, message, "Ask the vendor for the part that goes with this id."))
    return parse_part(document, mark.path, limits)


def signed_parts(documents: Mapping[str, bytes], limits: Limits) -> Listing:
    """The lines for parts in the listing that a bundle carries."""
    try:
        listing = parse_listing(documents.get(LISTING, b""), limits)
    except Refusal:
        return {}
    return {path: entry for path, entry in listing.items() if entry.kind == "w"}
