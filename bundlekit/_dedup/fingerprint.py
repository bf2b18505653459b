"""The public `fingerprint`, and the file that it writes (formats/fingerprint-file-1.md)."""

import posixpath
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np
from blake3 import blake3
from msgspec.structs import replace

from bundlekit._bundle.load import Loaded, read_one
from bundlekit._bundle.request import Request
from bundlekit._dedup.query import SKETCH, Apart, Digests, Folder, Probe, Sketch
from bundlekit._findings.content_codes import DEDUP_NOT_SCANNED
from bundlekit._findings.delivery_codes import (
    PACK_VOLUME_MISSING,
    PROVENANCE_MALFORMED,
    PROVENANCE_MISMATCH,
    PROVENANCE_UNSUPPORTED_VERSION,
    TREE_WITHHELD,
)
from bundlekit._findings.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._findings.findings import encodable, has_error
from bundlekit._fingerprint.arrays import Hashes
from bundlekit._fingerprint.scheme import SCHEME
from bundlekit._integrity.listing import TASKS
from bundlekit._report.report import BundleInfo, Check, Report, conclude, judged
from bundlekit._report.sections import ApartMatch, Match, MatchRole
from bundlekit._task.manifest import PACK_FORMAT
from bundlekit._util.arguments import Paths, StrPath, as_path, existing, existing_parts, one_or_many
from bundlekit._util.files import write_files
from bundlekit._util.limits import Limits, enforce
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted, size_text
from bundlekit._util.workers import job_count

MAGIC = b"bundlekit-fingerprint "
FIRST_LINE = MAGIC + b"1\n"
_CHECKSUM_SIZE = 32
_DIGEST_SIZES = (32, 32, 20, 20)
_VALUE = np.dtype("<u8")
_TASK_LABEL = re.compile(f"{TASKS}/([^/]+)")
Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 53)]
Line = Annotated[int, msgspec.Meta(ge=2, le=1 << 53)]

M = TypeVar("M", Match, ApartMatch)
_PLACE = re.compile(rf"(?:{TASKS}/([^/]+)/)?entr(?:y|ies) ([0-9]{{1,15}})(?:-([0-9]{{1,15}}))?")


@explaining_os_errors()
def fingerprint(
    path: StrPath | Iterable[StrPath],
    output: StrPath | None = None,
    *,
    with_parts: Paths = None,
    resolve: StrPath | None = None,
    renamed: bool = True,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write what a buyer needs to run `dedup` without the source. The file contains no text and no paths.

    Args:
        path: A bundle, a pack or all its volumes.
        output: The file to write.
        with_parts: Withheld parts to include. Without them, they are left out.
        resolve: In place of `output`, the JSON report of a scan that was made with such a file.
        renamed: With False, the file is about half the size, and serves only `dedup --no-renamed`.
        jobs: How many cores to use. By default, all.
        limits: Bounds on the size of what is read.
        progress: Called as the work advances.

    Returns:
        A report on what was written or, with `resolve`, the scan's report with the path of each entry.

    Raises:
        UsageError: An argument is wrong, or a path does not exist.
        BundlekitError: A file cannot be read or written.
    """
    sources, parts = [existing(each) for each in one_or_many(path)], existing_parts(with_parts)
    request = Request(limits=limits or Limits(), jobs=job_count(jobs), progress=progress, parts=parts)
    if resolve is not None and output is None:
        return _resolve_report(existing(resolve, "report"), sources, request)
    if output is None or resolve is not None:
        raise UsageError("Give either -o FILE, to write a fingerprint file, or --resolve REPORT.")
    target = as_path(output)
    for source in (*sources, *parts):
        if target.resolve().is_relative_to(source.resolve()):
            raise UsageError(f"{target}: writing there would change {source}. Choose a place outside it.")
    return _write_fingerprints(sources, target, request, renamed)


def _write_fingerprints(sources: list[Path], target: Path, request: Request, renamed: bool) -> Report:
    from bundlekit._dedup.outcome import shown

    read = read_one(sources, request, partial(_sketch_bundle, request.limits, renamed, bool(request.parts)))
    info = read.own.info
    findings = [each for each in read.findings() if request.parts or each.code != TREE_WITHHELD.code]
    checks = [judged("container", findings, "read to its end")]
    for each in () if has_error(findings) else (read.own, *read.tasks):
        _require_signed_parts(each.info, sources[0])
    if has_error(findings) or any(each.code == PACK_VOLUME_MISSING.code for each in findings) or not read.own.made:
        checks.append(Check("fingerprint", "skipped", "nothing was written: it needs all of the bundle or pack"))
        return conclude("fingerprint", info, checks, findings)
    sketches = [read.own.made, *(task.made.of_task(task.name) for task in read.tasks if task.made)]
    document = encode_fingerprints(sketches)
    write_files({target: document})
    files = counted(sum(len({probe.entry for probe in sketch.probes}) for sketch in sketches), "file")
    if read.tasks:
        files += f" of {counted(len(read.tasks), 'task')}"
    checks.append(Check("fingerprint", "pass", f"{files} in {size_text(len(document))}, with no text and no paths"))
    if left_out := sum(len(sketch.withheld) for sketch in sketches):
        detail = f"{counted(left_out, 'part')} left out, so a scan with this file is incomplete; --with takes them in"
        checks.append(Check("withheld", "skipped", detail))
    findings += [
        DEDUP_NOT_SCANNED.at(shown(sketch.label, where or ""), reason)
        for sketch in sketches
        for _, where, reason in sketch.unscanned
    ]
    caveat = "without the withheld parts" if left_out else ""
    return conclude("fingerprint", info, checks, findings, caveat=caveat, written=[encodable(str(target))])


def _require_signed_parts(info: BundleInfo, source: Path) -> None:
    if info.withheld and not info.format:
        remedy = "Give the bundle's own folder. `bundlekit lint` says what is wrong with a manifest."
        raise UsageError(
            f"{source}: {info.name} holds the withheld {info.withheld[0]}, but no valid manifest. {remedy}"
        )
    if info.withheld and not info.id:
        raise UsageError(f"{source}: it has no id until its withheld parts are signed. Run `bundlekit sign` first.")


def _sketch_bundle(limits: Limits, renamed: bool, with_parts: bool, loaded: Loaded) -> Sketch | None:
    from bundlekit._dedup.sketch import sketch_without_paths

    if loaded.info.withheld and not (loaded.info.id and loaded.info.format):
        return None  # No line of a listing stands for its parts.
    return sketch_without_paths(loaded if with_parts else loaded.without_withheld(), renamed=renamed, limits=limits)


class _StoredProbe(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    entry: Line
    role: MatchRole
    size: Count
    apart: Apart | None
    has_digests: bool
    fingerprints: Count
    blind: Count


class _StoredFolder(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    tree_hash: str
    first_entry: Line
    last_entry: Line
    files: Count


class _StoredSketch(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    label: str | None
    bundle: BundleInfo
    renamed: bool
    probes: list[_StoredProbe]
    folders: list[_StoredFolder]
    unscanned: list[Line]
    withheld: list[Line] = []


class _Versions(msgspec.Struct):
    """Read first, since another version may describe its sketches otherwise."""

    scheme: str
    sketch: str


class _Header(_Versions, forbid_unknown_fields=True):
    sketches: Annotated[list[_StoredSketch], msgspec.Meta(min_length=1)]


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
    header = _Header(SCHEME, SKETCH, [_describe_sketch(sketch) for sketch in sketches])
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
        return FingerprintFile(_decode_file(document, name), digest_of(document))
    except (ValueError, RecursionError) as error:
        hint = "Copy it again as a binary file, or have `bundlekit fingerprint` make it anew."
        raise Refusal(PROVENANCE_MALFORMED.at(name, f"It is no sound fingerprint file: {error}.", hint)) from None


def _describe_sketch(sketch: Sketch) -> _StoredSketch:
    probes = [
        _StoredProbe(p.entry, p.role, p.size, p.apart, p.digests is not None, len(p.fingerprints), len(p.blind))
        for p in sketch.probes
    ]
    folders = [_StoredFolder(each.tree_hash, each.first_entry, each.last_entry, each.files) for each in sketch.folders]
    unscanned = [entry for entry, _, _ in sketch.unscanned]
    return _StoredSketch(sketch.label, sketch.info, sketch.renamed, probes, folders, unscanned, sketch.withheld)


def _decode_file(document: bytes, name: str) -> list[Sketch]:
    if not document.startswith(FIRST_LINE):
        converted = document.startswith(FIRST_LINE.replace(b"\n", b"\r\n"))
        raise ValueError("its line endings were converted to CRLF" if converted else "its first line is wrong")
    body = memoryview(document)[:-_CHECKSUM_SIZE]
    if blake3(body).digest() != document[-_CHECKSUM_SIZE:]:
        raise ValueError("it fails its checksum, so it was cut short or changed")
    end = document.index(b"\n", len(FIRST_LINE))
    header = _header(document[len(FIRST_LINE) : end], name)
    data = _Data(body[end + 1 :])
    sketches = [_decode_sketch(described, data) for described in header.sketches]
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


def _decode_sketch(described: _StoredSketch, data: _Data) -> Sketch:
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


def _probes(described: _StoredSketch, data: _Data) -> Iterator[Probe]:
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


def _resolve_report(file: Path, sources: list[Path], request: Request) -> Report:
    try:
        report = msgspec.json.decode(file.read_bytes().decode("utf-8-sig"), type=Report)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file}: it is no report ({error}). Give what `bundlekit dedup --json` printed.") from None
    read = read_one(sources, request, _listed)
    info = read.own.info
    if not (report.bundle and info.id and report.bundle.id == info.id):
        message = f"It is a report on other bytes than {sources[0]}, so its entries would name the wrong files."
        finding = PROVENANCE_MISMATCH.at(str(file), message, "Give the bundle as it was when it was fingerprinted.")
        return conclude("fingerprint", info, [], [*read.findings(), finding])
    names = _Names({None: read.own.made or [], **{task.name: task.made or [] for task in read.tasks}})
    report.findings = [replace(each, path=names.of_place(each.path)) for each in report.findings]
    report.matches = list(map(names.of_match, report.matches or ()))
    if overlap := report.overlap:
        folders = [replace(each, path=each.path or names.folder(each.task, *each.entries)) for each in overlap.folders]
        report.overlap = replace(overlap, apart=list(map(names.of_match, overlap.apart)), folders=folders)
    return report


def _listed(loaded: Loaded) -> list[str]:
    return [sys.intern(encodable(path)) for path in loaded.public]


class _Names:
    def __init__(self, listings: dict[str | None, list[str]]) -> None:
        self._listings = listings

    def file(self, task: str | None, entry: int) -> str | None:
        paths = self._listings.get(task, [])
        return (f"{TASKS}/{task}/" if task else "") + paths[entry - 2] if 0 <= entry - 2 < len(paths) else None

    def folder(self, task: str | None, first: int, last: int) -> str | None:
        ends = [posixpath.dirname(path) for entry in (first, last) if (path := self.file(task, entry))]
        return (posixpath.commonpath(ends) or ".") if ends else None

    def of_place(self, path: str) -> str:
        if not (place := _PLACE.fullmatch(path)):
            return path
        task, first, last = place.groups()
        return (self.folder(task, int(first), int(last)) if last else self.file(task, int(first))) or path

    def of_match(self, match: M) -> M:
        return replace(match, path=match.path or self.file(match.task, match.entry or 0))
