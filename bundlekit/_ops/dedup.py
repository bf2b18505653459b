import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from msgspec.structs import replace

from bundlekit._bundle.load import Loaded, load
from bundlekit._core.arguments import StrPath, existing, one_or_many
from bundlekit._core.codes.overlap import DEDUP_SLOW_BACKEND
from bundlekit._core.document import Document
from bundlekit._core.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._core.findings import Finding, encodable, has_error
from bundlekit._core.limits import Limits
from bundlekit._core.overlap import Depth
from bundlekit._core.progress import Progress
from bundlekit._core.report import BundleInfo, Check, Report, conclude, judged
from bundlekit._core.workers import job_count
from bundlekit._fingerprint import backend
from bundlekit._ops.attesting import attester
from bundlekit._ops.keyfiles import Passphrase

if TYPE_CHECKING:
    from bundlekit._dedup.search import Request
    from bundlekit._dedup.sketch import Sketch


@dataclass
class _Subjects:
    """What is looked for. `infos` also has those that could not be read, for which `faults` give the reason."""

    sketches: list["Sketch"] = field(default_factory=list)
    infos: list[BundleInfo | None] = field(default_factory=list)
    faults: list[Finding] = field(default_factory=list)
    fingerprint_files: list[str] = field(default_factory=list)
    excludes: bool = False


@explaining_os_errors()
def dedup(
    paths: StrPath | Iterable[StrPath],
    *,
    against: StrPath | Iterable[StrPath | Document],
    depth: Depth = "full",
    renamed: bool = False,
    text_field: str | None = None,
    id_field: str | None = None,
    attest: StrPath | None = None,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Look for bundles, folders or fingerprint files in a training corpus: exact copies, near copies and parts.

    `against` is one or more corpora and indexes, or any iterable of `Document`, which is read once. With `renamed`,
    code is also found with its identifiers changed. A corpus that could not be read in full, or that allows less
    than `depth`, is never a pass. `attest` is a file to write the report to, signed with `key`.
    """
    from bundlekit._dedup.search import Request

    if depth not in get_args(Depth):
        raise UsageError(f"There is no depth {depth!r}. Give exact, minhash or full.")
    if renamed and depth == "exact":
        raise UsageError("A renamed copy is no exact copy. Leave out --renamed or --depth exact.")
    given, (corpora, documents) = _distinct(one_or_many(paths)), _corpora(against)
    _require_right_sides(given, corpora, has_fields=text_field is not None or id_field is not None)
    signer = attester(attest, key, passphrase, [*given, *corpora])
    request = Request(
        paths=corpora,
        documents=documents,
        depth=depth,
        renamed=renamed,
        text_field=text_field,
        id_field=id_field,
        wants_digest=bool(signer),
        jobs=job_count(jobs),
        limits=limits or Limits(),
        progress=progress,
    )
    subjects = _Subjects()
    with ExitStack() as stack:
        for path in given:
            _add(subjects, path, encodable(str(path)) if len(given) > 1 else None, request, stack)
        report = _report(subjects, request)
    return signer.signed(report, subjects.infos)


def _report(subjects: _Subjects, request: "Request") -> Report:
    from bundlekit._dedup.judging import Tolerance
    from bundlekit._dedup.outcome import outcome_of, parameters_of
    from bundlekit._dedup.search import search

    info, faults = subjects.infos[0] if len(subjects.infos) == 1 else None, subjects.faults
    checks = [judged("container", faults)] if has_error(faults) else []
    tolerance, kernel = Tolerance(), backend.backend_name()
    parameters = parameters_of(request, tolerance, subjects.fingerprint_files)
    if not subjects.sketches:
        checks.append(Check("overlap", "skipped", "the bundle could not be read"))
        return conclude("dedup", info, checks, faults, backend=kernel, parameters=parameters, matches=[])
    found = outcome_of(search(subjects.sketches, request), request, tolerance)
    if subjects.excludes:
        found.checks.append(Check("excluded", "skipped", "files that the manifest's `exclude` leaves out"))
    if kernel != "c":
        found.findings.append(
            DEDUP_SLOW_BACKEND.at("", "The C kernel is not built, so the scan ran many times slower.")
        )
    report = conclude("dedup", info, checks + found.checks, faults + found.findings, backend=kernel)
    headline = ", ".join(filter(None, (report.verdict, found.caveat)))
    return replace(
        report,
        headline=headline,
        parameters=parameters,
        corpus=found.corpus,
        overlap=found.overlap,
        matches=found.matches,
    )


def _add(subjects: _Subjects, path: Path, label: str | None, request: "Request", stack: ExitStack) -> None:
    from bundlekit._dedup.fingerprint_file import is_fingerprint_file
    from bundlekit._dedup.sketching import sketch_of

    if is_fingerprint_file(path):
        _add_fingerprints(subjects, path, label, request.limits)
        return
    bundle = stack.enter_context(load(path, request.limits, request.progress))
    subjects.infos.append(bundle.info)
    subjects.faults += _faults(path, label, bundle)
    subjects.excludes |= bool(bundle.manifest and bundle.manifest.exclude)
    if bundle.whole:
        sketch = sketch_of(bundle, label, renamed=request.renamed, limits=request.limits, progress=request.progress)
        subjects.sketches.append(sketch)


def _add_fingerprints(subjects: _Subjects, path: Path, label: str | None, limits: Limits) -> None:
    from bundlekit._dedup.fingerprint_file import read_fingerprint_file

    try:
        file = read_fingerprint_file(path, limits)
    except Refusal as refusal:
        subjects.infos.append(None)
        subjects.faults.append(refusal.finding)
        return
    subjects.fingerprint_files.append(file.digest)
    for number, sketch in enumerate(file.sketches, 1):
        # The labels come from someone else, so the number is what keeps them apart.
        inner = f"{number}:{sketch.label or sketch.info.name}" if len(file.sketches) > 1 else None
        subjects.sketches.append(replace(sketch, label="/".join(filter(None, (label, inner))) or None))
        subjects.infos.append(sketch.info)


def _corpora(against: StrPath | Iterable[object]) -> tuple[list[Path], Iterable[object] | None]:
    """The paths, and the documents, of which no more than the first is taken here."""
    if isinstance(against, str | os.PathLike | Document):
        against = [against]
    if isinstance(against, bytes) or not isinstance(against, Iterable):
        raise UsageError(f"Give the corpus as paths or as documents, not as a {type(against).__name__}.")
    if isinstance(against, list | tuple):
        against = sorted(against, key=lambda item: not isinstance(item, str | os.PathLike))
    items, paths = iter(against), list[object]()
    for item in items:
        if not isinstance(item, str | os.PathLike):
            return _distinct(paths), chain([item], items)
        paths.append(item)
    return _distinct(paths), None if paths else ()


def _distinct(paths: Iterable[object]) -> list[Path]:
    distinct: dict[str, Path] = {}
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"Give the path of a bundle or folder to check, not a {type(path).__name__}.")
        found = existing(path)
        distinct.setdefault(os.path.realpath(found), found)
    return list(distinct.values())


def _require_right_sides(given: list[Path], corpora: list[Path], *, has_fields: bool) -> None:
    """Read as plain files, an index or a fingerprint file would match nothing, and pass."""
    from bundlekit._dedup.fingerprint_file import is_fingerprint_file
    from bundlekit._dedup.index import is_index

    if not given:
        raise UsageError("Give at least one bundle or folder to check.")
    for path in filter(is_index, given):
        raise UsageError(f"{path}: this is an index of a corpus. Give it after --against.")
    for path in filter(is_fingerprint_file, corpora):
        raise UsageError(f"{path}: this is a fingerprint file, not a corpus. Give it before --against.")
    if has_fields and corpora and all(map(is_index, corpora)):
        raise UsageError("An index's fields were chosen when it was built. Leave out --text-field and --id-field.")


def _faults(path: Path, label: str | None, bundle: Loaded) -> Iterator[Finding]:
    # A plain folder is not on trial as a bundle: a link that leads out of it is no reason to fail.
    lenient = bundle.whole and bundle.manifest is None and path.is_dir()
    for fault in bundle.findings:
        severity = "warning" if lenient and fault.severity == "error" else fault.severity
        shown = f"{label}/{fault.path}".rstrip("/") if label else fault.path
        yield Finding(fault.code, severity, shown, fault.message, fault.hint)
