"""The names that a bundle may hold."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import filterfalse
from unicodedata import is_normalized, normalize

from bundlekit._findings.delivery_codes import (
    ARCHIVE_DUPLICATE_ENTRY,
    ARCHIVE_UNSAFE_PATH,
    LIMIT_EXCEEDED,
    TREE_NOT_PORTABLE,
)
from bundlekit._findings.findings import Finding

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
