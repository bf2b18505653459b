"""The one file of an index that is ever replaced. It names every other, with every parameter."""

import re
from pathlib import Path
from typing import Annotated

import msgspec
from blake3 import blake3

from bundlekit._dedup.index import inverted
from bundlekit._findings.errors import UsageError
from bundlekit._fingerprint import minhash, scheme
from bundlekit._report.sections import Depth
from bundlekit._util.limits import GIB

MANIFEST = "bundlekit-index.json"
DATA = "bundlekit-index.d"
CORPUS, BUNDLES = "corpus", "bundles"
FORMATS = ("bundlekit-index/1", "bundlekit-index/2")
WRITTEN = {BUNDLES: FORMATS[0], CORPUS: FORMATS[1]}

_ENDING = re.compile(rb',\n  "checksum": "blake3:([0-9a-f]{64})"\n}\n')
_ENDING_SIZE = 92
_FORMAT = re.compile(rb'"format":\s*"(bundlekit-index/[\w.]{1,20})"')


class Damaged(Exception):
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
    [bits for _, bits in inverted.KEY_BITS],
    minhash.SCHEME,
    minhash.SEED,
    minhash.PERMUTATIONS,
    8,
)


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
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


class Manifest(msgspec.Struct, frozen=True):
    """`catalog` is null until the first build ends."""

    format: str
    holds: str
    options: Options
    method: Method
    catalog: str | None
    segments: list[Part]

    def encoded(self) -> bytes:
        body = msgspec.json.format(msgspec.json.encode(self), indent=2).removesuffix(b"\n}")
        return body + b',\n  "checksum": "blake3:%s"\n}\n' % blake3(body).hexdigest().encode()

    def catalog_file(self) -> str:
        if self.catalog is None:
            raise Damaged(MANIFEST, "The index's first build has not ended.")
        return self.catalog

    def files(self) -> list[str]:
        return [*filter(None, [self.catalog]), *(part.file for part in self.segments)]


def new_manifest(options: Options, catalog: str | None, segments: list[Part], holds: str = CORPUS) -> Manifest:
    return Manifest(WRITTEN[holds], holds, options, METHOD, catalog, segments)


def read_manifest(folder: Path) -> Manifest:
    content = read_file(folder, MANIFEST)
    if (named := _FORMAT.search(content[:256])) and (version := named[1].decode()) not in FORMATS:
        raise Damaged(
            MANIFEST, f"Its format is {version}, and this version of bundlekit reads none after {FORMATS[-1]}."
        )
    ending = _ENDING.fullmatch(content[-_ENDING_SIZE:])
    if not ending or ending[1].decode() != blake3(content[:-_ENDING_SIZE]).hexdigest():
        cause = "Its line endings were changed, as by git on Windows" if b"\r\n" in content else "It was changed or cut"
        raise Damaged(MANIFEST, f"{cause}: it does not match its checksum.")
    try:
        manifest = msgspec.json.decode(content, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(MANIFEST, f"It is not valid: {error}.") from None
    if manifest.holds not in WRITTEN or manifest.format not in (FORMATS[0], WRITTEN[manifest.holds]):
        raise Damaged(MANIFEST, f"It is a {manifest.format} of {manifest.holds}, which this version cannot read.")
    require_alike(folder, manifest.method, METHOD, "Build the index again with this version of bundlekit.")
    return manifest


def require_alike(folder: Path, stored: msgspec.Struct, wanted: msgspec.Struct, remedy: str) -> None:
    ours = msgspec.structs.asdict(wanted)
    differences = [
        f"{name} {_shown(value)}, not {_shown(ours[name])}"
        for name, value in msgspec.structs.asdict(stored).items()
        if value != ours[name]
    ]
    if differences:
        raise UsageError(f"{folder}: the index was built with {'; '.join(differences)}. {remedy}")


def read_file(folder: Path, name: str) -> bytes:
    path = folder / name
    try:
        if not path.is_file():
            raise Damaged(name, "It is missing.")
        if path.stat().st_size > GIB:
            raise Damaged(name, "It is larger than any file of an index.")
        return path.read_bytes()
    except OSError as error:
        raise Damaged(name, f"It cannot be read: {error.strerror}.") from None


def _shown(value: object) -> str:
    return msgspec.json.encode(value).decode()
