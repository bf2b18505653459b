import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from bundlekit._bundle.load import Loaded, load
from bundlekit._core.arguments import StrPath, existing, one_or_many
from bundlekit._core.errors import UsageError, explaining_os_errors
from bundlekit._core.findings import Finding, encodable
from bundlekit._core.limits import Limits
from bundlekit._core.names import MANIFEST, REPO
from bundlekit._core.progress import Progress
from bundlekit._core.report import Check, Report, conclude, judged
from bundlekit._core.workers import job_count
from bundlekit._fingerprint import backend
from bundlekit._layout.manifest import TASK_FORMAT
from bundlekit._layout.roles import role_of

if TYPE_CHECKING:
    from bundlekit._dedup.query import Subject


@explaining_os_errors()
def dedup(
    paths: StrPath | Iterable[StrPath],
    *,
    against: StrPath | Iterable[StrPath],
    text_field: str | None = None,
    id_field: str | None = None,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Look for the files of bundles or folders in a training corpus: exact copies, near copies and parts.

    `against` is one or more source folders, JSONL or Parquet files, or folders of them. Every string field is
    scanned unless `text_field` names one. A corpus that could not be read in full is never a pass.
    """
    from bundlekit._dedup.search import search

    given, corpora = _distinct(paths, "bundle or folder to check"), _distinct(against, "corpus to check against")
    limits, jobs = limits or Limits(), job_count(jobs)
    with ExitStack() as stack:
        labels = [encodable(str(path)) for path in given] if len(given) > 1 else [None]
        bundles = [stack.enter_context(load(path, limits, progress)) for path in given]
        faults = [fault for each in zip(given, labels, bundles, strict=True) for fault in _faults(*each)]
        info = bundles[0].info if len(bundles) == 1 else None
        checks = [judged("container", faults)] if any(fault.severity == "error" for fault in faults) else []
        subjects = [_subject(label, bundle) for label, bundle in zip(labels, bundles, strict=True) if bundle.whole]
        if not subjects:
            checks.append(Check("overlap", "skipped", "the bundle could not be read"))
            return conclude("dedup", info, checks, faults, backend=backend.backend_name(), matches=[])
        found = search(subjects, corpora, text_field, id_field, jobs=jobs, limits=limits, progress=progress)
    if any(bundle.manifest and bundle.manifest.exclude for bundle in bundles):
        found.checks.append(Check("excluded", "skipped", "files that the manifest's `exclude` leaves out"))
    return conclude(
        "dedup",
        info,
        checks + found.checks,
        faults + found.findings,
        caveat=found.caveat,
        backend=backend.backend_name(),
        corpus=found.corpus,
        overlap=found.overlap,
        matches=found.matches,
    )


def _distinct(paths: StrPath | Iterable[StrPath], what: str) -> list[Path]:
    distinct: dict[str, Path] = {}
    for path in one_or_many(paths):
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"Give the path of a {what}, not a {type(path).__name__}.")
        found = existing(path)
        distinct.setdefault(os.path.realpath(found), found)
    if not distinct:
        raise UsageError(f"Give at least one {what}.")
    return list(distinct.values())


def _faults(path: Path, label: str | None, bundle: Loaded) -> Iterable[Finding]:
    # A plain folder is not on trial as a bundle: a link that leads out of it is no reason to fail.
    lenient = bundle.whole and bundle.manifest is None and path.is_dir()
    for fault in bundle.findings:
        severity = "warning" if lenient and fault.severity == "error" else fault.severity
        shown = f"{label}/{fault.path}".rstrip("/") if label else fault.path
        yield Finding(fault.code, severity, shown, fault.message, fault.hint)


def _subject(label: str | None, bundle: Loaded) -> "Subject":
    from bundlekit._dedup.query import Subject

    snapshot = bundle.snapshot
    if bundle.manifest:
        is_task = bundle.manifest.format == TASK_FORMAT
    else:
        # A fault in its manifest must not make a task's leaked solution a mere warning.
        is_task = snapshot.is_file(MANIFEST) and (snapshot.is_file("env/instruction.md") or snapshot.exists(REPO))
    return Subject(label, snapshot, role_of if is_task else lambda _: "repo")
