"""How bytes most likely came to differ from the signed ones.

Findings for changed, missing and extra files, each with its likely cause.
"""

import hashlib
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from bundlekit._findings.delivery_codes import TREE_FILE_MISSING, TREE_FILE_MODIFIED, TREE_FILE_UNEXPECTED
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import FILE_KINDS, Entry, folders_of
from bundlekit._util.units import counted

LFS_POINTER = b"version https://git-lfs.github.com/spec/"
LFS_CAUSE = "It is a Git LFS pointer, not the file itself: run `git lfs pull`"

_CRLF = "line endings (CRLF), as after a Git checkout with core.autocrlf or an editor on Windows"
_BOM = "an added byte-order mark (BOM), as after saving in Notepad"


def text_change(content: bytes, signed_sha256: str) -> str | None:
    """A sentence on the change that, once undone, gives the signed bytes back."""
    for original, change in _undoings(content):
        if original != content and hashlib.sha256(original).hexdigest() == signed_sha256:
            return f"Differs from the signed file only in {change}."
    return None


def _undoings(content: bytes) -> Iterator[tuple[bytes, str]]:
    unix = content.replace(b"\r\n", b"\n")
    yield unix, _CRLF
    yield unix.replace(b"\n", b"\r\n"), "line endings (LF where CRLF was signed), as after a commit to Git"
    yield content.removeprefix(BOM_UTF8), _BOM
    yield unix.removeprefix(BOM_UTF8), f"{_BOM}, and in {_CRLF}"
    yield BOM_UTF8 + content, "a lost byte-order mark (BOM), as after saving in an editor"
    yield content.removesuffix(b"\n"), "an added final newline, as after saving in an editor"
    yield content + b"\n", "a lost final newline: it is 1 byte short"


_MAX_EXAMINED = 16 << 20
_KINDS = {"f": "a file", "x": "a file", "l": "a link", "d": "an empty folder", "w": "a withheld part", "b": "a task"}
_FLATTENED = "The link was flattened, as by zip without -y, cp -L or a checkout on Windows."
_UNPACK = "Verify the archive that you received, or unpack it again with `bundlekit unpack`."
_TOOL_FOLDERS = {
    "__pycache__": "Python wrote it when code or tests were run in the folder (__pycache__).",
    ".pytest_cache": "pytest wrote it when tests were run in the folder.",
    "node_modules": "A package manager wrote it when packages were installed in the folder (node_modules).",
    ".venv": "It belongs to a virtual environment that was made in the folder.",
    ".git": "It belongs to a Git repository that the folder was put in or cloned from.",
}


def explain_changes(
    changed: list[tuple[Entry, Entry]], reread: Callable[[Iterable[str]], Iterator[tuple[str, bytes]]]
) -> Iterator[Finding]:
    """`changed` pairs each signed entry with what arrived in its place."""
    examined = {
        seen.path: signed
        for signed, seen in changed
        if {signed.kind, seen.kind} <= set(FILE_KINDS) and seen.size != signed.size and seen.size <= _MAX_EXAMINED
    }
    causes = {path: _cause_in(content, examined[path]) for path, content in reread(examined)}
    for signed, seen in changed:
        if seen.lfs_pointer:
            message = "It is a Git LFS pointer in place of the signed content."
            yield TREE_FILE_MODIFIED.at(signed.path, message, f"Run `git lfs pull`. Or: {_UNPACK}")
        elif cause := causes.get(seen.path):
            yield TREE_FILE_MODIFIED.at(signed.path, cause, _UNPACK)
        else:
            yield TREE_FILE_MODIFIED.at(signed.path, _outward_change(signed, seen))


def explain_strays(missing: list[Entry], extras: list[Entry]) -> Iterator[Finding]:
    by_content = defaultdict(list)
    for extra in reversed(extras):
        if extra.size:
            by_content[extra.sha256].append(extra.path)
    extra_folders = folders_of([extra.path for extra in extras])
    old_names = {}
    for entry in missing:
        if by_content[entry.sha256]:
            old_names[new_name := by_content[entry.sha256].pop()] = entry.path
            message = f"It is missing, and seems to have been renamed to {new_name}."
        elif entry.kind == "l":
            flattened = entry.path in extra_folders
            message = _FLATTENED if flattened else "The link is missing. Object stores and some copy tools drop links."
        elif "/." in "/" + entry.path:
            message = "It is missing. `cp dir/*`, `zip *` and some upload tools drop dotfiles."
        else:
            message = "It is missing."
        yield TREE_FILE_MISSING.at(entry.path, message)
    for extra in extras:
        yield _unexpected(extra, old_names.get(extra.path))


def _cause_in(content: bytes, signed: Entry) -> str | None:
    if cause := text_change(content, signed.sha256):
        return cause
    if hashlib.sha256(content[: signed.size]).hexdigest() == signed.sha256:
        return f"It is the signed file with {counted(len(content) - signed.size, 'byte')} appended."
    return None


def _outward_change(signed: Entry, seen: Entry) -> str:
    if _KINDS[signed.kind] != _KINDS[seen.kind]:
        change = f"It was signed as {_KINDS[signed.kind]} and is now {_KINDS[seen.kind]}."
        return f"{change} {_FLATTENED}" if signed.kind == "l" else change
    if seen.kind == "l":
        return f"The link now leads elsewhere, to {seen.target}."
    if seen.size < signed.size:
        short = counted(signed.size - seen.size, "byte")
        return f"It is {short} shorter than the signed {signed.size:,}: edited, or truncated by an interrupted copy."
    if seen.size > signed.size:
        return f"Its content differs, and it is {counted(seen.size - signed.size, 'byte')} longer than was signed."
    return "Its content differs from what was signed, though its size is the same."


def _unexpected(extra: Entry, old_name: str | None) -> Finding:
    parts = extra.path.split("/")
    if old_name:
        return TREE_FILE_UNEXPECTED.at(extra.path, f"It was not signed under this name, but as {old_name}: renamed.")
    if cause := next((_TOOL_FOLDERS[part] for part in parts if part in _TOOL_FOLDERS), None):
        return TREE_FILE_UNEXPECTED.at(extra.path, f"It was not signed. {cause}", f"Remove it. Or: {_UNPACK}")
    if parts[-1] in (".DS_Store", "Thumbs.db") or parts[-1].startswith("._"):
        return TREE_FILE_UNEXPECTED.at(extra.path, "It was not signed. It is named like litter, but is something else.")
    return TREE_FILE_UNEXPECTED.at(extra.path, f"It is {_KINDS[extra.kind]} that was not signed.")
