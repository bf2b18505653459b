"""An index's folder. Data files are named by their content and never change; replacing the manifest commits them."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from blake3 import blake3
from zstandard import ZstdError

from bundlekit._corpus.formats import is_index
from bundlekit._dedup import index_segment
from bundlekit._dedup.index_catalog import Catalog, StoredCatalog, decode_catalog
from bundlekit._dedup.index_segment import SOURCE, SegmentData, encode_segment
from bundlekit._findings.errors import BundlekitError, UsageError
from bundlekit._fingerprint import minhash, scheme
from bundlekit._integrity.members import is_litter
from bundlekit._report.sections import Depth
from bundlekit._util.files import STAGING_NAME, remove_leftovers, write_files
from bundlekit._util.limits import GIB

MANIFEST = "bundlekit-index.json"
DATA = "bundlekit-index.d"
CORPUS, BUNDLES = "corpus", "bundles"
FORMATS = ("bundlekit-index/1", "bundlekit-index/2")
WRITTEN = {BUNDLES: FORMATS[0], CORPUS: FORMATS[1]}

_ENDING = re.compile(rb',\n  "checksum": "blake3:([0-9a-f]{64})"\n}\n')
_ENDING_SIZE = 92
_FORMAT = re.compile(rb'"format":\s*"(bundlekit-index/[\w.]{1,20})"')

T = TypeVar("T")
_FIRST_LINE_SIZE = len(WRITTEN[CORPUS]) + 1
_DATA_NAME = re.compile(r"[0-9a-f]{64}")
_WINDOWS_LOCK = ".bundlekit-0000000000000000.tmp"


class DamagedIndex(Exception):
    """An index that cannot be used. The arguments are the file and the reason."""


class Method(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How texts became numbers. Numbers made in unlike ways cannot be compared."""

    scheme: str
    shingle: int
    window: int
    key_bits: list[int]
    minhash_scheme: str
    minhash_seed: int
    minhash_permutations: int
    minhash_bits: int


METHOD = Method(
    scheme.SCHEME,
    scheme.SHINGLE,
    scheme.WINDOW,
    [bits for _, bits in index_segment.KEY_BITS],
    minhash.SCHEME,
    minhash.SEED,
    minhash.PERMUTATIONS,
    8,
)


class IndexOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What the builder chose."""

    depth: Depth
    renamed: bool
    text_field: str | None
    id_field: str | None
    repo_field: str | None = None
    path_field: str | None = None


class Part(msgspec.Struct, frozen=True):
    """A segment's file, and the least and greatest of its sources."""

    file: str
    weight: Annotated[int, msgspec.Meta(ge=0)]
    sources: tuple[int, int]


class IndexManifest(msgspec.Struct, frozen=True):
    """`catalog` is null until the first build ends."""

    format: str
    holds: str
    options: IndexOptions
    method: Method
    catalog: str | None
    segments: list[Part]

    def encoded(self) -> bytes:
        body = msgspec.json.format(msgspec.json.encode(self), indent=2).removesuffix(b"\n}")
        return body + b',\n  "checksum": "blake3:%s"\n}\n' % blake3(body).hexdigest().encode()

    def catalog_file(self) -> str:
        if self.catalog is None:
            raise DamagedIndex(MANIFEST, "The index's first build has not ended.")
        return self.catalog

    def files(self) -> list[str]:
        return [*filter(None, [self.catalog]), *(part.file for part in self.segments)]


def new_manifest(
    options: IndexOptions, catalog: str | None, segments: list[Part], holds: str = CORPUS
) -> IndexManifest:
    return IndexManifest(WRITTEN[holds], holds, options, METHOD, catalog, segments)


def read_manifest(folder: Path) -> IndexManifest:
    content = _read_file(folder, MANIFEST)
    if (named := _FORMAT.search(content[:256])) and (version := named[1].decode()) not in FORMATS:
        raise DamagedIndex(
            MANIFEST, f"Its format is {version}, and this version of bundlekit reads none after {FORMATS[-1]}."
        )
    ending = _ENDING.fullmatch(content[-_ENDING_SIZE:])
    if not ending or ending[1].decode() != blake3(content[:-_ENDING_SIZE]).hexdigest():
        cause = "Its line endings were changed, as by git on Windows" if b"\r\n" in content else "It was changed or cut"
        raise DamagedIndex(MANIFEST, f"{cause}: it does not match its checksum.")
    try:
        manifest = msgspec.json.decode(content, type=IndexManifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedIndex(MANIFEST, f"It is not valid: {error}.") from None
    if manifest.holds not in WRITTEN or manifest.format not in (FORMATS[0], WRITTEN[manifest.holds]):
        raise DamagedIndex(MANIFEST, f"It is a {manifest.format} of {manifest.holds}, which this version cannot read.")
    _require_alike(folder, manifest.method, METHOD, "Build the index again with this version of bundlekit.")
    return manifest


def _require_alike(folder: Path, stored: msgspec.Struct, wanted: msgspec.Struct, remedy: str) -> None:
    ours = msgspec.structs.asdict(wanted)
    differences = [
        f"{name} {_shown(value)}, not {_shown(ours[name])}"
        for name, value in msgspec.structs.asdict(stored).items()
        if value != ours[name]
    ]
    if differences:
        raise UsageError(f"{folder}: the index was built with {'; '.join(differences)}. {remedy}")


def _read_file(folder: Path, name: str) -> bytes:
    path = folder / name
    try:
        if not path.is_file():
            raise DamagedIndex(name, "It is missing.")
        if path.stat().st_size > GIB:
            raise DamagedIndex(name, "It is larger than any file of an index.")
        return path.read_bytes()
    except OSError as error:
        raise DamagedIndex(name, f"It cannot be read: {error.strerror}.") from None


def _shown(value: object) -> str:
    return msgspec.json.encode(value).decode()


def options_for(folder: Path, chosen: Mapping[str, Any]) -> IndexOptions:
    """What is not `chosen` is as the index in `folder` has it, or the default. `updating` refuses a conflict."""
    options = IndexOptions("full", chosen.get("depth", "full") == "full", None, None)
    with suppress(DamagedIndex):
        if (manifest := read_manifest(folder)).catalog:
            options = manifest.options
    return msgspec.structs.replace(options, **chosen)


def put(folder: Path, value: msgspec.Struct, holds: str = CORPUS) -> str:
    content = f"{WRITTEN[holds]}\n".encode() + msgspec.msgpack.encode(value)
    name = blake3(content).hexdigest()
    write_files({folder / DATA / name: content})
    return name


def put_segment(folder: Path, segment_data: SegmentData) -> Part:
    sources = segment_data.columns[SOURCE]
    return Part(
        put(folder, encode_segment(segment_data)), segment_data.weight, (int(sources.min()), int(sources.max()))
    )


def read_catalog(folder: Path, manifest: IndexManifest) -> Catalog:
    with opened(folder, manifest.catalog_file(), StoredCatalog) as stored:
        return decode_catalog(stored)


def checked(folder: Path, name: str) -> bytes:
    if not _DATA_NAME.fullmatch(name):
        raise DamagedIndex(MANIFEST, "It names a file that is no part of an index.")
    content = _read_file(folder, f"{DATA}/{name}")
    if blake3(content).hexdigest() != name:
        raise DamagedIndex(f"{DATA}/{name}", "It was changed, cut or replaced: it does not match its checksum.")
    return content


@contextmanager
def opened(folder: Path, name: str, kind: type[T]) -> Iterator[T]:
    """Decode a data file. Errors while using it count as damage too: a checksum does not show that it is valid."""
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
        raise DamagedIndex(f"{DATA}/{name}", f"It is no valid part of an index ({error}).") from None


def commit(folder: Path, manifest: IndexManifest) -> None:
    _sync(folder / DATA)
    write_files({folder / MANIFEST: manifest.encoded()})
    _sync(folder)


@contextmanager
def updating(folder: Path, options: IndexOptions, holds: str = CORPUS) -> Iterator[IndexManifest]:
    """Hold the index, new or old, against other writers. However the block ends, what is not committed is removed."""
    was_there = os.path.lexists(folder)
    if was_there and not folder.is_dir():
        raise UsageError(f"{folder}: this is not a folder. Give a new folder, or an index to add to.")
    with _explaining_damage(folder), _locked(folder):
        manifest = _begun(folder, options, holds)
        try:
            yield manifest
        finally:
            with suppress(OSError, DamagedIndex):
                _tidy(folder, was_there)


@contextmanager
def _explaining_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except DamagedIndex as error:
        name, reason = error.args
        raise BundlekitError(f"{folder / name}: {reason} Nothing was changed. Index into a new folder.") from None


def _begun(folder: Path, options: IndexOptions, holds: str) -> IndexManifest:
    if not is_index(folder):
        if any(not STAGING_NAME.fullmatch(name) and not _is_litter(folder / name) for name in os.listdir(folder)):
            raise UsageError(f"{folder}: this folder is not an index, and is not empty. Give a new folder.")
    elif (manifest := read_manifest(folder)).catalog:
        if manifest.holds != holds:
            kind = "a corpus" if manifest.holds == CORPUS else "earlier deliveries"
            raise UsageError(f"{folder}: this is an index of {kind}. Corpora and deliveries each need their own.")
        _require_alike(folder, manifest.options, options, "Leave that option out, or give a new folder.")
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
