"""Read a bundle from a folder, as its buyer does or, without what the manifest excludes, as its vendor does."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from bundlekit._bundle.request import Request
from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.causes import special_file
from bundlekit._integrity.folder import Excluded, content_of, described, digest_files, walk
from bundlekit._integrity.listing import (
    ENVELOPE,
    FILE_KINDS,
    MANIFEST,
    TASKS,
    WITHHELD_FOLDER,
    Entry,
    Listing,
    is_envelope,
)
from bundlekit._integrity.members import (
    MAC_FOLDER,
    Member,
    Tally,
    chunks_of,
    digest,
    is_litter,
)
from bundlekit._integrity.parts import (
    PART_LISTING,
)
from bundlekit._integrity.received import (
    DOCUMENTS,
    MAX_ROOT_DEPTH,
    Received,
    size_limit_of,
)
from bundlekit._task.globs import excluder
from bundlekit._task.manifest import PACK_FORMAT, Manifest, parse_manifest
from bundlekit._util.files import IMPORT_DUE, IMPORT_STAGE, STAGING_NAME
from bundlekit._util.limits import Limits, enforce
from bundlekit._util.progress import Meter

_NEVER_LITTER = 64 << 20
_TASK_FOLDER = re.compile(f"{TASKS}/[^/]+/")


def manifest_if_any(documents: Mapping[str, bytes], limits: Limits) -> Manifest | None:
    try:
        return parse_manifest(documents.get(MANIFEST), limits)
    except Refusal:
        return None


def unwrapped(folder: Path) -> Path:
    """The signed bundle that is all there is in `folder`, as after extracting an archive there; else `folder`."""
    inner = folder
    for _ in range(MAX_ROOT_DEPTH + 1):
        if any(os.path.lexists(inner / name) for name in (*ENVELOPE, WITHHELD_FOLDER)):
            return inner
        children = [child for child in inner.iterdir() if not _is_os_litter(child)]
        if len(children) != 1 or children[0].is_symlink() or not children[0].is_dir():
            break
        inner = children[0]
    return folder


def read_documents(root: Path, limits: Limits) -> dict[str, bytes]:
    documents = {}
    for name in (*DOCUMENTS, *_part_listings(root)):
        with suppress(FileNotFoundError):
            member = described(name, os.lstat(f"{root}/{name}"))
            if member.kind in FILE_KINDS:
                enforce(limits, size_limit_of(name), member.size, name)
                documents[name] = _whole(root, member)
    return documents


def _read_tree(root: Path, request: Request, received: Received) -> None:
    signed = received.signed
    manifest = manifest_if_any(received.documents, request.limits) if request.excluding else None
    store, tree_hashing = request.needs(signed)
    if manifest and not signed and not manifest.withheld:
        store = request.store_for(manifest.format)

    entries: list[Entry] = []
    folders: set[str] = set()
    excluded = _vendor_exclusions(manifest) if request.excluding else None

    def files() -> Iterator[Member]:
        tally = Tally(request.limits)
        for member in walk(root, _without_tasks(excluded) if request.pack else excluded):
            name = member.name
            if member.kind == "d":
                tally.count_folder()
                folders.add(name)
            elif member.kind == "special":
                received.findings.append(special_file(name))
            else:
                if name not in ENVELOPE:
                    tally.count_file(name, member.size)
                if name in received.documents:
                    # The bytes that were parsed are the bytes that are hashed.
                    entries.append(digest(member.kind, name, received.documents[name], tree_hashing, store))
                else:
                    yield member

    members: Iterable[Member]
    if signed and not any(entry.kind == "w" for entry in signed.listing.values()):
        # The total is known, so hashing starts while the walk goes on.
        members = _worth_hashing(files(), signed.listing, request.hash_later and not tree_hashing, entries)
        total = signed.statement.predicate.bytes - len(received.documents.get(MANIFEST, b""))
    else:
        members = list(files())
        total = sum(member.size for member in members)
    hashed = list(
        digest_files(root, members, tree_hashing, store, request.jobs, Meter(request.progress, "Hashing", total))
    )
    received.complete(entries + hashed, folders)


def _worth_hashing(
    members: Iterable[Member], listing: Listing, hash_later: bool, entries: list[Entry]
) -> Iterator[Member]:
    """The members that must be read. The others are added to `entries`."""
    signed_sizes = {entry.size for entry in listing.values() if entry.size > _NEVER_LITTER}
    for member in members:
        if member.size > _NEVER_LITTER and member.size not in signed_sizes:
            entries.append(Entry(member.kind, member.size, "", member.name))
        elif hash_later and member.kind != "l" and (same := listing.get(member.name)) and same.size == member.size:
            entries.append(Entry(member.kind, member.size, same.sha256, member.name))
        else:
            yield member


def task_folders(root: Path, documents: dict[str, bytes], limits: Limits, *, excluding: bool) -> list[str]:
    """The names of the folders in a pack's tasks/."""
    if (root / TASKS).is_symlink() or not (root / TASKS).is_dir():
        return []
    excluded = _vendor_exclusions(manifest_if_any(documents, limits) if excluding else None)
    with os.scandir(root / TASKS) as children:
        names = sorted(child.name for child in children if child.is_dir(follow_symlinks=False))
    return [name for name in names if not excluded(f"{TASKS}/{name}/")]


def _without_tasks(excluded: Excluded | None) -> Excluded:
    return lambda path: bool(_TASK_FOLDER.fullmatch(path) or (excluded and excluded(path)))


def _part_listings(root: Path) -> list[str]:
    folder = f"{root}/{WITHHELD_FOLDER}"
    names = os.listdir(folder) if os.path.isdir(folder) and not os.path.islink(folder) else []
    return sorted(filter(PART_LISTING.fullmatch, (f"{WITHHELD_FOLDER}/{name}" for name in names)))


def manifest_in(root: Path, limits: Limits) -> Manifest | None:
    """None if it is absent or faulty, which reading the folder reports."""
    with suppress(OSError):
        member = described(MANIFEST, os.lstat(f"{root}/{MANIFEST}"))
        if member.kind in FILE_KINDS and member.size <= limits.max_document_size:
            return manifest_if_any({MANIFEST: _whole(root, member)}, limits)
    return None


def signing_exclusions(root: Path, limits: Limits) -> tuple[Excluded, bool]:
    """What signing leaves out of this folder, and whether it is a pack."""
    manifest = manifest_in(root, limits)
    try:
        return _vendor_exclusions(manifest), bool(manifest and manifest.format == PACK_FORMAT)
    except Refusal:  # Reading the folder reports the bad pattern.
        return _vendor_exclusions(None), False


def _vendor_exclusions(manifest: Manifest | None) -> Excluded:
    matches = excluder(manifest.exclude) if manifest and manifest.exclude else None

    def excluded(path: str) -> bool:
        # A staging name is what a killed command can leave behind, as a file or a folder.
        if ".bundlekit-" in path and STAGING_NAME.fullmatch(path.removesuffix("/").rpartition("/")[2]):
            return True
        return matches is not None and path != MANIFEST and not is_envelope(path) and matches(path)

    return excluded


def _is_os_litter(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return path.name == MAC_FOLDER
    with path.open("rb") as file:
        return is_litter(path.name, file.read(16))


def _whole(root: Path, member: Member) -> bytes:
    return b"".join(chunks_of(content_of(f"{root}/{member.name}", member.kind, member.size)))


def _reread(root: Path, paths: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    for path in paths:
        with suppress(OSError):
            yield path, _whole(root, described(path, os.lstat(root / path)))


class FolderReader:
    def __init__(self, root: Path, request: Request, verifying: bool) -> None:
        self._root, self._request, self._verifying = root, request, verifying
        name = root.name if request.in_pack else root.resolve().name
        self.received = Received(name, reread=partial(_reread, root), root=root)

    def read_envelope(self) -> bool:
        try:
            self.received.documents = read_documents(self._root, self._request.limits)
        except Refusal as refusal:
            self.received.findings.append(refusal.finding)
            return False
        if self._request.excluding and os.path.lexists(f"{self._root}/{IMPORT_DUE}"):
            message = "An import stopped half way, or is still running. Some of the task's files are in this folder."
            hint = "Keep it, and run `bundlekit import` again."
            self.received.findings.append(LAYOUT_INVALID.at(IMPORT_STAGE, message, hint))
            return False
        return True

    def read_files(self) -> None:
        if self._verifying and not self.received.signed:
            return
        try:
            _read_tree(self._root, self._request, self.received)
        except Refusal as refusal:
            self.received.findings.append(refusal.finding)
