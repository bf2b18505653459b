"""Receiving a bundle that is a folder."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from bundlekit._bundle.received import (
    DOCUMENTS,
    MAX_ROOT_DEPTH,
    IsPack,
    Received,
    Request,
    manifest_if_any,
    pack_link_faults,
    size_limit_of,
    special_file,
)
from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.folder import Excluded, content_of, described, digest_files, walk
from bundlekit._integrity.listing import FILE_KINDS, Entry, Listing
from bundlekit._integrity.litter import MAC_FOLDER, is_litter
from bundlekit._integrity.member import Member, chunks_of, digest
from bundlekit._integrity.names import ENVELOPE, MANIFEST, TASKS, WITHHELD_FOLDER, is_envelope
from bundlekit._integrity.parts import PART_LISTING
from bundlekit._integrity.tally import Tally
from bundlekit._task.globs import excluder
from bundlekit._task.manifest import Manifest
from bundlekit._util.atomic import IMPORT_DUE, IMPORT_STAGE, STAGING_NAME
from bundlekit._util.limits import Limits, enforce
from bundlekit._util.progress import Meter

_NEVER_LITTER = 64 << 20
_TASK_FOLDER = re.compile(f"{TASKS}/[^/]+/")


def receive_folder(root: Path, request: Request) -> Received:
    name = root.name if request.in_pack else root.resolve().name
    received = Received(name, reread=partial(_reread, root), root=root)
    try:
        received.documents = read_documents(root, request.limits)
        if request.excluding and os.path.lexists(root / IMPORT_DUE):
            message = "An import stopped half way, or is still running. Some of the task's files are in this folder."
            raise Refusal(LAYOUT_INVALID.at(IMPORT_STAGE, message, "Keep it, and run `bundlekit import` again."))
        if request.open_envelope:
            received.envelope = request.open_envelope(received.documents)
            if not received.envelope.signed:
                return received
        if request.stops_at(received):
            raise IsPack(root, None, received)
        _read_tree(root, request, received)
    except Refusal as refusal:
        received.findings.append(refusal.finding)
    return received


def unwrapped(folder: Path) -> Path:
    """The signed bundle that is all there is in `folder`, as after extracting an archive there; else `folder`."""
    inner = folder
    for _ in range(MAX_ROOT_DEPTH + 1):
        if any(os.path.lexists(inner / name) for name in (*ENVELOPE, WITHHELD_FOLDER)):
            return inner
        children = [child for child in inner.iterdir() if not _is_clutter(child)]
        if len(children) != 1 or children[0].is_symlink() or not children[0].is_dir():
            break
        inner = children[0]
    return folder


def read_documents(root: Path, limits: Limits) -> dict[str, bytes]:
    documents = {}
    for name in (*DOCUMENTS, *_part_listings(root)):
        with suppress(FileNotFoundError):
            member = described(name, os.lstat(root / name))
            if member.kind in FILE_KINDS:
                enforce(limits, size_limit_of(name), member.size, name)
                documents[name] = _whole(root, member)
    return documents


def _read_tree(root: Path, request: Request, received: Received) -> None:
    signed = received.envelope.signed if received.envelope else None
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
    received.findings += pack_link_faults(received.entries) if request.pack else ()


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
    folder = root / WITHHELD_FOLDER
    names = os.listdir(folder) if folder.is_dir() and not folder.is_symlink() else []
    return sorted(filter(PART_LISTING.fullmatch, (f"{WITHHELD_FOLDER}/{name}" for name in names)))


def _vendor_exclusions(manifest: Manifest | None) -> Excluded:
    matches = excluder(manifest.exclude) if manifest and manifest.exclude else None

    def excluded(path: str) -> bool:
        # A staging name is what a killed command can leave behind, as a file or a folder.
        if ".bundlekit-" in path and STAGING_NAME.fullmatch(path.removesuffix("/").rpartition("/")[2]):
            return True
        return matches is not None and path != MANIFEST and not is_envelope(path) and matches(path)

    return excluded


def _is_clutter(path: Path) -> bool:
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
