"""Withheld parts: folders that are signed through a salted listing of their own, and can be delivered later."""

import hashlib
import re
from collections.abc import Iterable, Mapping

from bundlekit._findings.delivery_codes import PROVENANCE_MALFORMED, PROVENANCE_UNSUPPORTED_VERSION
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.listing import HEADER, WITHHELD_FOLDER, Listing, encode_listing, parse_listing
from bundlekit._util.limits import Limits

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
