"""The fingerprint file: sketches with no path, position or text, as formats/fingerprint-file-1.md describes it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from blake3 import blake3

from bundlekit._dedup.sketch import SKETCH, Apart, Digests, Folder, Probe, Sketch
from bundlekit._findings.delivery_codes import PROVENANCE_MALFORMED, PROVENANCE_UNSUPPORTED_VERSION
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import encodable
from bundlekit._fingerprint.arrays import Hashes
from bundlekit._fingerprint.scheme import SCHEME
from bundlekit._integrity.listing import TASKS
from bundlekit._report.report import BundleInfo
from bundlekit._report.sections import MatchRole
from bundlekit._task.manifest import PACK_FORMAT
from bundlekit._util.limits import Limits, enforce

MAGIC = b"bundlekit-fingerprint "
FIRST_LINE = MAGIC + b"1\n"

_CHECKSUM_SIZE = 32
_DIGEST_SIZES = (32, 32, 20, 20)
_VALUE = np.dtype("<u8")
_TASK_LABEL = re.compile(f"{TASKS}/([^/]+)")

Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 53)]
Line = Annotated[int, msgspec.Meta(ge=2, le=1 << 53)]


class _Probe(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    entry: Line
    role: MatchRole
    size: Count
    apart: Apart | None
    has_digests: bool
    fingerprints: Count
    blind: Count


class _Folder(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    tree_hash: str
    first_entry: Line
    last_entry: Line
    files: Count


class _Sketch(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    label: str | None
    bundle: BundleInfo
    renamed: bool
    probes: list[_Probe]
    folders: list[_Folder]
    unscanned: list[Line]
    withheld: list[Line] = []


class _Versions(msgspec.Struct):
    """Read first, since another version may describe its sketches otherwise."""

    scheme: str
    sketch: str


class _Header(_Versions, forbid_unknown_fields=True):
    sketches: Annotated[list[_Sketch], msgspec.Meta(min_length=1)]


@dataclass(frozen=True)
class FingerprintFile:
    sketches: list[Sketch]
    digest: str


def is_fingerprint_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def encode_fingerprints(sketches: list[Sketch]) -> bytes:
    header = _Header(SCHEME, SKETCH, [_described(sketch) for sketch in sketches])
    pieces = [FIRST_LINE, msgspec.json.encode(header), b"\n"]
    for probe in (probe for sketch in sketches for probe in sketch.probes):
        pieces += msgspec.structs.astuple(probe.digests) if probe.digests else ()
        pieces += [values.astype(_VALUE).tobytes() for values in (probe.fingerprints, probe.blind)]
    body = b"".join(pieces)
    return body + blake3(body).digest()


def digest_of(document: bytes) -> str:
    return "blake3:" + blake3(document).hexdigest()


def read_fingerprint_file(path: Path, limits: Limits) -> FingerprintFile:
    """Raises a Refusal."""
    name = encodable(str(path))
    enforce(limits, "max_file_size", path.stat().st_size, name)
    with path.open("rb") as file:
        first_line = file.readline(64)
        if (version := re.fullmatch(MAGIC + rb"([0-9]+)\n", first_line)) and first_line != FIRST_LINE:
            message = f"It is a fingerprint file of version {int(version[1])}; this bundlekit reads version 1."
            raise Refusal(PROVENANCE_UNSUPPORTED_VERSION.at(name, message))
        document = first_line + file.read() if first_line == FIRST_LINE else first_line
    try:
        return FingerprintFile(_decoded(document, name), digest_of(document))
    except (ValueError, RecursionError) as error:
        hint = "Copy it again as a binary file, or have `bundlekit fingerprint` make it anew."
        raise Refusal(PROVENANCE_MALFORMED.at(name, f"It is no sound fingerprint file: {error}.", hint)) from None


def _described(sketch: Sketch) -> _Sketch:
    probes = [
        _Probe(p.entry, p.role, p.size, p.apart, p.digests is not None, len(p.fingerprints), len(p.blind))
        for p in sketch.probes
    ]
    folders = [_Folder(each.tree_hash, each.first_entry, each.last_entry, each.files) for each in sketch.folders]
    unscanned = [entry for entry, _, _ in sketch.unscanned]
    return _Sketch(sketch.label, sketch.info, sketch.renamed, probes, folders, unscanned, sketch.withheld)


def _decoded(document: bytes, name: str) -> list[Sketch]:
    if not document.startswith(FIRST_LINE):
        converted = document.startswith(FIRST_LINE.replace(b"\n", b"\r\n"))
        raise ValueError("its line endings were converted to CRLF" if converted else "its first line is wrong")
    body = memoryview(document)[:-_CHECKSUM_SIZE]
    if blake3(body).digest() != document[-_CHECKSUM_SIZE:]:
        raise ValueError("it fails its checksum, so it was cut short or changed")
    end = document.index(b"\n", len(FIRST_LINE))
    header = _header(document[len(FIRST_LINE) : end], name)
    data = _Data(body[end + 1 :])
    sketches = [_sketch(described, data) for described in header.sketches]
    if data.rest:
        raise ValueError("it holds more than its header declares")
    return _as_pack(sketches) if sketches[0].info.format == PACK_FORMAT else sketches


def _header(line: bytes, name: str) -> _Header:
    versions = msgspec.json.decode(line, type=_Versions)
    for theirs, ours in ((versions.scheme, SCHEME), (versions.sketch, SKETCH)):
        if theirs != ours:
            message = f"Its fingerprints are of the scheme {theirs[:80]}, unlike this bundlekit's {ours}."
            raise Refusal(PROVENANCE_UNSUPPORTED_VERSION.at(name, message))
    header = msgspec.json.decode(line, type=_Header)
    # With a key twice, for one, another reader could scan for something else than what was confirmed.
    if msgspec.json.encode(header) != line:
        raise ValueError("its header is not in the one form that the format allows")
    return header


def _as_pack(sketches: list[Sketch]) -> list[Sketch]:
    own, *tasks = sketches
    names = [found[1] for task in tasks if (found := _TASK_LABEL.fullmatch(task.label or ""))]
    if own.label is not None or not tasks or len(set(names)) != len(tasks):
        raise ValueError("it does not name each task of its pack once")
    return [msgspec.structs.replace(own, is_pack=True), *map(Sketch.of_task, tasks, names)]


class _Data:
    def __init__(self, rest: memoryview) -> None:
        self.rest = rest

    def take(self, size: int) -> memoryview:
        if size > len(self.rest):
            raise ValueError("it holds less than its header declares")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def values(self, count: int) -> Hashes:
        values = np.frombuffer(self.take(count * _VALUE.itemsize), _VALUE).astype(np.uint64)
        if (values[1:] <= values[:-1]).any():
            raise ValueError("its fingerprints are not in ascending order")
        return values


def _sketch(described: _Sketch, data: _Data) -> Sketch:
    return Sketch(
        label=described.label,
        info=described.bundle,
        probes=list(_probes(described, data)),
        folders=[Folder(**msgspec.structs.asdict(folder)) for folder in described.folders],
        unscanned=[
            (entry, None, "It could not be looked into when it was fingerprinted.") for entry in described.unscanned
        ],
        renamed=described.renamed,
        withheld=described.withheld,
    )


def _probes(described: _Sketch, data: _Data) -> Iterator[Probe]:
    for probe in described.probes:
        digests = Digests(*(bytes(data.take(size)) for size in _DIGEST_SIZES)) if probe.has_digests else None
        yield Probe(
            entry=probe.entry,
            role=probe.role,
            size=probe.size,
            apart=probe.apart,
            digests=digests,
            fingerprints=data.values(probe.fingerprints),
            blind=data.values(probe.blind),
        )
