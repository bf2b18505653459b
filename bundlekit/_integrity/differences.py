"""Findings for changed, missing and extra files, each with its likely cause."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator

from bundlekit._bundle.received import Received
from bundlekit._findings.delivery_codes import TREE_FILE_MISSING, TREE_FILE_MODIFIED, TREE_FILE_UNEXPECTED
from bundlekit._findings.findings import Finding
from bundlekit._integrity.causes import text_change
from bundlekit._integrity.listing import FILE_KINDS, Entry
from bundlekit._integrity.names import folders_of
from bundlekit._util.units import counted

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


def explain_changes(changed: list[tuple[Entry, Entry]], received: Received) -> Iterator[Finding]:
    """`changed` pairs each signed entry with what arrived in its place."""
    examined = {
        seen.path: signed
        for signed, seen in changed
        if {signed.kind, seen.kind} <= set(FILE_KINDS) and seen.size != signed.size and seen.size <= _MAX_EXAMINED
    }
    causes = {path: _cause_in(content, examined[path]) for path, content in received.reread(examined)}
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
