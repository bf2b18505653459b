"""PROVENANCE.files, which has one line for each entry of a bundle, and the names that an entry may have."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import filterfalse, pairwise
from operator import attrgetter
from unicodedata import is_normalized, normalize

import msgspec

from bundlekit._findings import delivery_codes as codes
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._util.limits import Limits, enforce

FILES_FORMAT = "files/1"
PACK_FORMAT = "predev-pack/1"

MANIFEST = "manifest.json"
LISTING = "PROVENANCE.files"
STATEMENT = "PROVENANCE.json"
SIGNATURE = "PROVENANCE.sig"
WITHHELD_FOLDER = "PROVENANCE.withheld"
ENVELOPE = (SIGNATURE, STATEMENT, LISTING)
TASKS = "tasks"
REPO = "env/environment/repo"

MAX_PATH_BYTES = 1024
MAX_PATH_DEPTH = 64

_FAULTS = {
    re.compile("[\ud800-\udfff]"): "The name is not UTF-8.",
    re.compile(r"[\x00-\x1f\x7f-\x9f]"): "The name holds a control character.",
    re.compile(r"\\"): "The name holds a backslash, which Windows reads as a folder separator.",
    re.compile(r"^/"): "The path is absolute.",
    re.compile(r"(^|/)\.\.(/|$)"): "The path holds `..`.",
    re.compile(r"(^|/)\.?(/|$)"): "The path has an empty or `.` component.",
}
_ODD_COMPONENT = re.compile(rb"/\.?\.?/")
_PLAIN_BYTES = bytes(range(0x20, 0x7F)).replace(b"\\", b"")

HEADER = "bundlekit-files 1\n"
EMPTY_DIGEST = hashlib.sha256().hexdigest()
FILE_KINDS = ("f", "x")
CONTENT_KINDS = ("f", "x", "l")
_LINE = re.compile(r"^([fxldwb]) (0|[1-9][0-9]{0,18}) ([0-9a-f]{64}) ([^\n]+)\n", re.MULTILINE)
# The regex engine is slow on a set of characters, so the digests are checked apart, all at once.
_LINE_WITH_ANY_DIGEST = re.compile(_LINE.pattern.replace("[0-9a-f]", "."), re.MULTILINE)


def is_envelope(path: str) -> bool:
    return path.partition("/")[0] in (*ENVELOPE, WITHHELD_FOLDER)


def folded(path: str) -> str:
    """What a file system that ignores letter case and Unicode spelling makes of `path`."""
    return normalize("NFC", normalize("NFC", path).casefold())


def character_fault(text: str) -> str | None:
    """Why `text` can be neither a path nor a link's target."""
    return next((reason for pattern, reason in list(_FAULTS.items())[:4] if pattern.search(text)), None)


def path_fault(path: str) -> Finding | None:
    for pattern, reason in _FAULTS.items():
        if pattern.search(path):
            return codes.ARCHIVE_UNSAFE_PATH.at(path, reason)
    if _is_too_long(path):
        message = f"The path is over {MAX_PATH_BYTES:,} bytes long or {MAX_PATH_DEPTH} levels deep."
        return codes.LIMIT_EXCEEDED.at(path, message, "Shorten it: the format fixes this limit.")
    return None


def name_faults(paths: Collection[str]) -> Iterator[Finding]:
    """Why `paths`, the entries of one tree, cannot be a bundle."""
    joined = ("/" + "/".join(paths) + "/").encode(errors="backslashreplace")
    # One look at all the names together clears nearly every tree, at a tenth of the cost.
    unusual = joined.translate(None, _PLAIN_BYTES).decode()
    suspect = character_fault(unusual) or _ODD_COMPONENT.search(joined)
    long = (path for path in paths if len(path) >= 2 * MAX_PATH_DEPTH and _is_too_long(path))
    yield from filter(None, map(path_fault, paths if suspect else long))

    folders = folders_of(paths)
    for path in sorted(folders.intersection(paths)):
        yield codes.ARCHIVE_UNSAFE_PATH.at(path, "It is no folder, yet other entries lie below it.")
    if unusual and not all(is_normalized("NFC", path) for path in filterfalse(str.isascii, paths)):
        for first, second in name_twins({*paths, *folders}, lambda path: normalize("NFC", path)):
            yield codes.ARCHIVE_DUPLICATE_ENTRY.at(
                second, f"The name is there in two Unicode spellings: {first!a} too."
            )


def folders_of(paths: Collection[str]) -> set[str]:
    """Every folder above any of `paths`, without the root."""
    folders: set[str] = set()
    for folder in {path.rpartition("/")[0] for path in paths}:
        while folder and folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    return folders


def _is_too_long(path: str) -> bool:
    return len(path.encode()) > MAX_PATH_BYTES or path.count("/") >= MAX_PATH_DEPTH


def name_twins(paths: set[str], key: Callable[[str], str]) -> Iterator[tuple[str, str]]:
    """Pairs in one folder whose names have the same `key`."""
    first_of: dict[tuple[str, str], str] = {}
    for path in sorted(paths):
        folder, _, name = path.rpartition("/")
        if (first := first_of.setdefault((folder, key(name)), path)) != path:
            yield first, path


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
        raise Refusal(codes.PROVENANCE_UNSUPPORTED_VERSION.at(LISTING, message))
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
    return Refusal(codes.PROVENANCE_MALFORMED.at(LISTING, message))


def link_targets(entries: Mapping[str, Entry]) -> dict[str, str]:
    return {path: entry.target for path, entry in entries.items() if entry.target is not None}
