"""The names that a bundle may hold.

Where symbolic links lead, worked out from the names alone.

PROVENANCE.files: one line for each entry of a bundle, and the bundle's identity.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import filterfalse, pairwise
from operator import attrgetter
from typing import NamedTuple
from unicodedata import is_normalized, normalize

import msgspec

from bundlekit._findings.delivery_codes import (
    ARCHIVE_DUPLICATE_ENTRY,
    ARCHIVE_UNSAFE_PATH,
    LIMIT_EXCEEDED,
    PROVENANCE_MALFORMED,
    PROVENANCE_UNSUPPORTED_VERSION,
    TREE_NOT_PORTABLE,
)
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._util.limits import Limits, enforce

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
_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*]|[. ](/|$)|(^|/)(con|prn|aux|nul|com[1-9]|lpt[1-9])([./]|$)', re.IGNORECASE)
_MAX_NAME_BYTES = 255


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
            return ARCHIVE_UNSAFE_PATH.at(path, reason)
    if _is_too_long(path):
        message = f"The path is over {MAX_PATH_BYTES:,} bytes long or {MAX_PATH_DEPTH} levels deep."
        return LIMIT_EXCEEDED.at(path, message, "Shorten it: the format fixes this limit.")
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
        yield ARCHIVE_UNSAFE_PATH.at(path, "It is no folder, yet other entries lie below it.")
    if unusual and not all(is_normalized("NFC", path) for path in filterfalse(str.isascii, paths)):
        for first, second in _twins({*paths, *folders}, lambda path: normalize("NFC", path)):
            yield ARCHIVE_DUPLICATE_ENTRY.at(second, f"The name is there in two Unicode spellings: {first!a} too.")


def portability_warnings(paths: Collection[str]) -> Iterator[Finding]:
    everything = {*paths, *folders_of(paths)}
    # Names repeat, and are far shorter than paths.
    names = {path.rpartition("/")[2] for path in everything}
    any_unfit = any(map(_NOT_ON_WINDOWS.search, names))
    for path in paths:
        if any_unfit and _NOT_ON_WINDOWS.search(path):
            yield TREE_NOT_PORTABLE.at(path, "Windows cannot hold this name.")
        elif len(path) > _MAX_NAME_BYTES // 4 and max(map(len, path.encode().split(b"/"))) > _MAX_NAME_BYTES:
            yield TREE_NOT_PORTABLE.at(path, f"Most file systems cannot hold a name of over {_MAX_NAME_BYTES} bytes.")
    spellings = Counter(map(folded, names))
    alike = {name for name in names if spellings[folded(name)] > 1}
    for first, second in _twins({path for path in everything if path.rpartition("/")[2] in alike}, folded):
        yield TREE_NOT_PORTABLE.at(
            second, f"Differs from {first} only in letter case, so Windows and macOS merge them."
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


def _twins(paths: set[str], key: Callable[[str], str]) -> Iterator[tuple[str, str]]:
    """Pairs in one folder whose names have the same `key`."""
    first_of: dict[tuple[str, str], str] = {}
    for path in sorted(paths):
        folder, _, name = path.rpartition("/")
        if (first := first_of.setdefault((folder, key(name)), path)) != path:
            yield first, path


_MAX_CHAIN = 64


class Escape(Exception):
    """A link leads outside the tree, or through too many others to tell."""


class _End(NamedTuple):
    """Where a walk ends: at `parts`, or at a link that leads into a loop. It came out of `nested` nested links."""

    parts: list[str] | None
    nested: int
    loops_at: str = ""


class LinkResolver:
    """No link may be followed through a name in `ambiguous`, since more than one target goes by it."""

    def __init__(self, targets: Mapping[str, str], ambiguous: Collection[str] = ()) -> None:
        self._targets, self._ambiguous = targets, ambiguous
        self._ends: dict[str, _End] = {}
        self._chain: list[str] = []

    def resolve(self, path: str) -> str | None:
        """The path that `path` names once every link is followed; None if the links form a loop."""
        self._chain = []
        parts = self._walk([], path).parts
        return None if parts is None else "/".join(parts)

    def require_inside(self, link: str, target: str) -> None:
        """Raises Escape unless `link` stays inside with this `target`, its own even if its name is ambiguous."""
        self._chain = [link]
        self._walk(link.split("/")[:-1], target)

    def _walk(self, start: list[str], path: str) -> _End:
        if path.startswith("/"):
            raise Escape
        parts, nested = list(start), 0
        for name in path.split("/"):
            if name == "..":
                if not parts:
                    raise Escape
                parts.pop()
            elif name not in ("", "."):
                parts.append(name)
                # No system resolves a path this long, and a chain of links can double it at each step.
                if len(parts) > MAX_PATH_BYTES:
                    raise Escape
                if (here := "/".join(parts)) in self._targets:
                    if (end := self._follow(here)).parts is None:
                        return _End(None, nested, here)
                    parts, nested = list(end.parts), max(nested, end.nested + 1)
        return _End(parts, nested)

    def _follow(self, link: str) -> _End:
        if link in self._chain:
            return _End(None, 0)
        if len(self._chain) >= _MAX_CHAIN or link in self._ambiguous:
            raise Escape
        self._chain.append(link)
        # A known end still counts with its depth, or the order in which links are asked for would decide.
        if (end := self._ends.get(link)) is None:
            end = self._ends[link] = self._walk(link.split("/")[:-1], self._targets[link])
        elif end.loops_at:
            self._follow(end.loops_at)
        if len(self._chain) + end.nested > _MAX_CHAIN:
            raise Escape
        self._chain.pop()
        return end


def _caseless(targets: Mapping[str, str]) -> LinkResolver:
    """On macOS and Windows `A` and `a` are one name, which can give a link another way out."""
    pairs = [(folded(path), folded(target)) for path, target in targets.items()]
    merged = dict(pairs)
    return LinkResolver(merged, {path for path, target in pairs if merged[path] != target})


def link_faults(targets: Mapping[str, str]) -> Iterator[Finding]:
    """Findings for the links, given as path and target, that a bundle may not hold."""
    exact, caseless = LinkResolver(targets), _caseless(targets)
    for path, target in targets.items():
        if target.startswith("/") or re.match("[A-Za-z]:", target):
            yield ARCHIVE_UNSAFE_PATH.at(path, f"The link leads to an absolute path, {target}.")
        elif not target or character_fault(target) or len(target.encode()) > MAX_PATH_BYTES:
            yield ARCHIVE_UNSAFE_PATH.at(path, f"The link's target, {target[:200]!r}, is not a name that is allowed.")
        else:
            try:
                exact.require_inside(path, target)
                caseless.require_inside(folded(path), folded(target))
            except Escape:
                hint = "Point it straight at a path in the bundle. Links named alike but for case count as a way out."
                yield ARCHIVE_UNSAFE_PATH.at(path, f"The link, to {target}, does not stay inside the bundle.", hint)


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


def link_targets(entries: Mapping[str, Entry]) -> dict[str, str]:
    return {path: entry.target for path, entry in entries.items() if entry.target is not None}
