"""PROVENANCE.files: one line for each entry of a bundle, and the bundle's identity."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from operator import attrgetter

import msgspec

from bundlekit._findings.delivery_codes import PROVENANCE_MALFORMED, PROVENANCE_UNSUPPORTED_VERSION
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.names import LISTING, is_envelope, name_faults
from bundlekit._util.limits import Limits, enforce

HEADER = "bundlekit-files 1\n"
EMPTY_DIGEST = hashlib.sha256().hexdigest()
FILE_KINDS = ("f", "x")
CONTENT_KINDS = ("f", "x", "l")

_LINE = re.compile(r"^([fxldwb]) (0|[1-9][0-9]{0,18}) ([0-9a-f]{64}) ([^\n]+)\n", re.MULTILINE)
# The regex engine is slow on a set of characters, so the digests are checked apart, all at once.
_LINE_WITH_ANY_DIGEST = re.compile(_LINE.pattern.replace("[0-9a-f]", "."), re.MULTILINE)


class Entry(msgspec.Struct, gc=False):
    """A line of a listing. One that was read from real bytes also holds what else was learnt from them."""

    kind: str
    size: int
    sha256: str
    path: str
    blake3: bytes | None = None
    target: str | None = None
    litter: bool = False
    lfs_pointer: bool = False


Listing = dict[str, Entry]


def empty_folder(path: str) -> Entry:
    return Entry("d", 0, EMPTY_DIGEST, path)


def in_listing_order(entries: Iterable[Entry]) -> Listing:
    # Strings sort by code point, which is the order of their UTF-8 bytes.
    return {entry.path: entry for entry in sorted(entries, key=attrgetter("path"))}


def encode_listing(listing: Listing) -> bytes:
    lines = (f"{entry.kind} {entry.size} {entry.sha256} {entry.path}\n" for entry in listing.values())
    return (HEADER + "".join(lines)).encode()


def content_root(document: bytes) -> str:
    return hashlib.sha256(document).hexdigest()


def bundle_id(document: bytes) -> str:
    return "sha256:" + content_root(document)


def totals(listing: Mapping[str, Entry]) -> tuple[int, int]:
    """The count and the bytes of the files and links."""
    sizes = [entry.size for entry in listing.values() if entry.kind in CONTENT_KINDS]
    return len(sizes), sum(sizes)


def parse_listing(document: bytes, limits: Limits) -> Listing:
    """Read a listing. A tree has exactly one, so every other spelling of it is refused."""
    enforce(limits, "max_entries", document.count(b"\n") - 1, LISTING)
    entries = _entries(_body(document))
    for before, entry in pairwise(entries):
        if before.path >= entry.path:
            raise _malformed(f"{entry.path} is {'listed twice' if before.path == entry.path else 'out of order'}.")
    for entry in entries:
        if entry.size > limits.max_file_size:
            enforce(limits, "max_file_size", entry.size, entry.path)
        if entry.kind not in CONTENT_KINDS and (entry.size or (entry.kind == "d" and entry.sha256 != EMPTY_DIGEST)):
            raise _malformed(f"{entry.path} has the wrong size or digest for an entry of kind {entry.kind}.")
        if entry.path.startswith("PROVENANCE.") and is_envelope(entry.path):
            raise _malformed(f"It lists {entry.path}, a name that belongs to the envelope.")
    listing = {entry.path: entry for entry in entries}
    enforce(limits, "max_total_size", totals(listing)[1], LISTING)
    for fault in name_faults(listing):
        raise Refusal(fault)
    return listing


def _body(document: bytes) -> str:
    try:
        text = document.decode()
    except UnicodeDecodeError:
        raise _malformed("It is not UTF-8.") from None
    if text.startswith(HEADER):
        return text[len(HEADER) :]
    if newer := re.match(r"bundlekit-files ([1-9][0-9]{0,8})\n", text):
        message = f"The listing is of version {newer[1]}; this bundlekit reads version 1."
        raise Refusal(PROVENANCE_UNSUPPORTED_VERSION.at(LISTING, message))
    raise _malformed(f"Its first line is not `{HEADER.strip()}`.")


def _entries(body: str) -> list[Entry]:
    entries = [Entry(kind, int(size), digest, path) for kind, size, digest, path in _LINE_WITH_ANY_DIGEST.findall(body)]
    not_hex = "".join(map(attrgetter("sha256"), entries)).encode().translate(None, b"0123456789abcdef")
    if not_hex or len(entries) != body.count("\n") or (body and not body.endswith("\n")):
        lines = body.split("\n")
        number = next((n for n, line in enumerate(lines, 2) if not _LINE.match(line + "\n")), len(lines) + 1)
        raise _malformed(f"Line {number} is not `<kind> <size> <sha256> <path>` ended by LF.")
    return entries


def _malformed(message: str) -> Refusal:
    return Refusal(PROVENANCE_MALFORMED.at(LISTING, message))
