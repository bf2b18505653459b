"""An index's folder. Data files are named by their content and never change; replacing the manifest commits them."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from blake3 import blake3
from zstandard import ZstdError

from bundlekit._dedup.index.catalog import Catalog, Stored, restored
from bundlekit._dedup.index.manifest import (
    CORPUS,
    DATA,
    MANIFEST,
    WRITTEN,
    Damaged,
    Manifest,
    Options,
    Part,
    new_manifest,
    read_file,
    read_manifest,
    require_alike,
)
from bundlekit._dedup.index.segment import SOURCE, Draft, sealed
from bundlekit._findings.errors import BundlekitError, UsageError
from bundlekit._integrity.members import is_litter
from bundlekit._util.files import STAGING_NAME, remove_leftovers, write_files

T = TypeVar("T")

_FIRST_LINE_SIZE = len(WRITTEN[CORPUS]) + 1
_DATA_NAME = re.compile(r"[0-9a-f]{64}")
_WINDOWS_LOCK = ".bundlekit-0000000000000000.tmp"


def is_index(path: str | Path) -> bool:
    """Either name is enough, so that an index which lost its manifest is not taken for a corpus."""
    return any(os.path.lexists(os.path.join(path, name)) for name in (MANIFEST, DATA))


def options_for(folder: Path, chosen: Mapping[str, Any]) -> Options:
    """What is not `chosen` is as the index in `folder` has it, or the default. `updating` refuses a conflict."""
    options = Options("full", chosen.get("depth", "full") == "full", None, None)
    with suppress(Damaged):
        if (manifest := read_manifest(folder)).catalog:
            options = manifest.options
    return msgspec.structs.replace(options, **chosen)


def put(folder: Path, value: msgspec.Struct, holds: str = CORPUS) -> str:
    content = f"{WRITTEN[holds]}\n".encode() + msgspec.msgpack.encode(value)
    name = blake3(content).hexdigest()
    write_files({folder / DATA / name: content})
    return name


def put_segment(folder: Path, draft: Draft) -> Part:
    sources = draft.columns[SOURCE]
    return Part(put(folder, sealed(draft)), draft.weight, (int(sources.min()), int(sources.max())))


def read_catalog(folder: Path, manifest: Manifest) -> Catalog:
    with opened(folder, manifest.catalog_file(), Stored) as stored:
        return restored(stored)


def checked(folder: Path, name: str) -> bytes:
    if not _DATA_NAME.fullmatch(name):
        raise Damaged(MANIFEST, "It names a file that is no part of an index.")
    content = read_file(folder, f"{DATA}/{name}")
    if blake3(content).hexdigest() != name:
        raise Damaged(f"{DATA}/{name}", "It was changed, cut or replaced: it does not match its checksum.")
    return content


@contextmanager
def opened(folder: Path, name: str, kind: type[T]) -> Iterator[T]:
    """A checksum shows only that a file is what its maker wrote, so faults met while using it are the file's too."""
    content = checked(folder, name)
    try:
        yield msgspec.msgpack.decode(memoryview(content)[_FIRST_LINE_SIZE:], type=kind)
    except (
        msgspec.MsgspecError,
        ZstdError,
        ValueError,
        TypeError,
        LookupError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise Damaged(f"{DATA}/{name}", f"It is no valid part of an index ({error}).") from None


def commit(folder: Path, manifest: Manifest) -> None:
    _sync(folder / DATA)
    write_files({folder / MANIFEST: manifest.encoded()})
    _sync(folder)


@contextmanager
def updating(folder: Path, options: Options, holds: str = CORPUS) -> Iterator[Manifest]:
    """Hold the index, new or old, against other writers. However the block ends, what is not committed is removed."""
    was_there = os.path.lexists(folder)
    if was_there and not folder.is_dir():
        raise UsageError(f"{folder}: this is not a folder. Give a new folder, or an index to add to.")
    with _explaining_damage(folder), _locked(folder):
        manifest = _begun(folder, options, holds)
        try:
            yield manifest
        finally:
            with suppress(OSError, Damaged):
                _tidy(folder, was_there)


@contextmanager
def _explaining_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        name, reason = error.args
        raise BundlekitError(f"{folder / name}: {reason} Nothing was changed. Index into a new folder.") from None


def _begun(folder: Path, options: Options, holds: str) -> Manifest:
    if not is_index(folder):
        if any(not STAGING_NAME.fullmatch(name) and not _is_litter(folder / name) for name in os.listdir(folder)):
            raise UsageError(f"{folder}: this folder is not an index, and is not empty. Give a new folder.")
    elif (manifest := read_manifest(folder)).catalog:
        if manifest.holds != holds:
            kind = "a corpus" if manifest.holds == CORPUS else "earlier deliveries"
            raise UsageError(f"{folder}: this is an index of {kind}. Corpora and deliveries each need their own.")
        require_alike(folder, manifest.options, options, "Leave that option out, or give a new folder.")
        for name in manifest.files():
            checked(folder, name)
        return manifest
    manifest = new_manifest(options, None, [], holds)
    write_files({folder / MANIFEST: manifest.encoded()})
    (folder / DATA).mkdir(exist_ok=True)
    return manifest


def _is_litter(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return is_litter(path.name, file.read(16))


def _tidy(folder: Path, keep_folder: bool) -> None:
    manifest = read_manifest(folder)
    used = set(manifest.files())
    remove_leftovers(folder, [folder / MANIFEST])
    for path in (folder / DATA).iterdir():
        if path.name not in used and (_DATA_NAME.fullmatch(path.name) or STAGING_NAME.fullmatch(path.name)):
            path.unlink()
    if not manifest.catalog:
        (folder / DATA).rmdir()
        (folder / MANIFEST).unlink()
        if not keep_folder:
            folder.rmdir()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system lets go of the lock when its holder dies, so none is ever stale."""
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        if sys.platform == "win32":
            descriptor = os.open(folder / _WINDOWS_LOCK, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
        else:
            descriptor = os.open(folder, os.O_RDONLY)
        try:
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(descriptor, fcntl.LOCK_EX)
            # A first build that failed takes its folder away from under those who wait.
            if os.fstat(descriptor).st_nlink:
                yield
                return
        finally:
            os.close(descriptor)


def _sync(folder: Path) -> None:
    # Not every system can flush a folder.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
