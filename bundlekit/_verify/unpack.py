"""`unpack`: verify a bundle, and write out the bytes that were verified."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from msgspec.structs import asdict

from bundlekit._bundle.opening import Pack
from bundlekit._bundle.request import Request
from bundlekit._bundle.seal import with_split
from bundlekit._bundle.writer import NothingToKeep, check_destination, write_tree
from bundlekit._findings.codes import CODES
from bundlekit._findings.content_codes import EVIDENCE_ABSENT
from bundlekit._findings.delivery_codes import PACK_VOLUME_MISSING, TREE_WITHHELD
from bundlekit._findings.errors import UsageError, explaining_os_errors
from bundlekit._findings.findings import encodable
from bundlekit._integrity.listing import MANIFEST, SIGNATURE, TASKS, Listing, is_envelope, path_fault
from bundlekit._integrity.snapshot import Snapshot
from bundlekit._policy.keyfiles import TrustFiles
from bundlekit._report.report import Assessment, Report
from bundlekit._task.manifest import PACK_FORMAT, TASK_FORMAT, TRAIN, Manifest, TaskManifest
from bundlekit._task.task import Task, agent_view, is_beyond_view
from bundlekit._util.arguments import Paths, StrPath, as_path, chosen_tasks, existing, existing_parts
from bundlekit._util.files import staged_folder
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.workers import job_count
from bundlekit._verify.verified import INTEGRITY_ONLY, Verified, read_terms, verify_or_find_pack

View = Literal["all", "agent"]

# What is at hand is still the signed bytes, so it is written.
_HARMLESS_GAPS = (TREE_WITHHELD.code, PACK_VOLUME_MISSING.code, EVIDENCE_ABSENT.code)


@dataclass(frozen=True)
class _Writer:
    """Writes what has verified into the staging folder: a pack's tasks by name, unless only one was asked for."""

    root: Path
    view: View
    limits: Limits
    only: frozenset[str] = frozenset()
    progress: Progress | None = None

    def folder_of(self, name: str | None) -> Path:
        return self.root / TASKS / name if name and len(self.only) != 1 else self.root

    def __call__(self, name: str | None, result: Verified) -> None:
        if (
            not (result.contents and result.snapshot and result.assessment.signers)
            or (self.only and name not in self.only)
            or (name and path_fault(name))
        ):
            return
        contents, root = result.contents, self.folder_of(name)
        if self.view == "agent" and contents.manifest.format == PACK_FORMAT:
            return
        if self.view == "agent" and contents.manifest.format != TASK_FORMAT:
            raise UsageError(f"Only a {TASK_FORMAT} has an agent's view, and {contents.manifest.id} is none.")
        if name:
            # A pack may be read twice. `root` itself stays, since it may be the folder that this run has claimed.
            root.mkdir(parents=True, exist_ok=True)
            for child in list(root.iterdir()):
                if child.is_dir() and not child.is_symlink():
                    shutil.rmtree(child)
                else:
                    child.unlink()
        elif (root / MANIFEST).exists():
            return
        if self.view == "agent":
            write_tree(result.snapshot, root, self.progress, self._agent_view(result.snapshot, contents.manifest))
            assessment = result.assessment
            assessment.findings = [
                each
                for each in assessment.findings
                if not (each.code == TREE_WITHHELD.code and is_beyond_view(each.path))
            ]
            return
        write_tree(result.snapshot, root, self.progress)
        for path in filter(is_envelope, contents.documents):
            (root / path).parent.mkdir(exist_ok=True)
            (root / path).write_bytes(contents.documents[path])

    def _agent_view(self, snapshot: Snapshot, manifest: Manifest) -> Listing:
        from bundlekit._audit.leaks import leaking_build_files

        leaking = leaking_build_files(Task(snapshot, TaskManifest(**asdict(manifest)), self.limits))
        return {path: entry for path, entry in agent_view(snapshot).items() if path not in leaking}


@explaining_os_errors()
def unpack(
    path: StrPath,
    dest: StrPath,
    *,
    trust: TrustFiles = None,
    timestamp_root: TrustFiles = None,
    policy: StrPath | None = None,
    with_parts: Paths = None,
    attestation: Paths = None,
    view: View = "all",
    task: str | Iterable[str] | None = None,
    integrity_only: bool = False,
    strict: bool = False,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Verify a bundle as `verify` does and, if it holds, write it out: whole, or not at all.

    Only the signed names, modes and bytes are written. If a withheld part or a volume was not given, or a task has no
    evidence, the verdict is `incomplete`, and what is at hand is written.

    Args:
        path: A folder or an archive.
        dest: The folder that becomes the bundle's root. It must be absent or empty.
        trust: Public keys or allowed_signers files. Nothing is written without a trusted signer.
        timestamp_root: PEM files of the timestamp authorities to trust.
        policy: The buyer's policy file, whose signers stand in for `trust`.
        with_parts: Withheld parts, as archives or folders.
        attestation: Attestation files. Each must be by a trusted key, and about these bytes.
        view: `all`, or `agent` for only what the solver may see, with no envelope.
        task: The task to take out of a pack, which becomes `dest`. Several go into `tasks/` there.
        integrity_only: Whether to leave out the content checks.
        strict: Whether warnings fail.
        jobs: The number of workers. The default is one for each core.
        limits: Bounds on what is read. The default is `Limits()`.
        progress: Called with the stage, the amount done and the total.

    Returns:
        The report. `written` names `dest` if anything was written.

    Raises:
        UsageError: `dest` is not empty, there is no such task or view, or an input cannot be used.
        BundlekitError: A file cannot be read or written.
    """
    if view not in ("all", "agent"):
        raise UsageError(f"There is no view {view!r}. Choose all or agent.")
    source, target = existing(path), Path(os.path.realpath(as_path(dest)))
    scratch = check_destination(source, target, os.fspath(dest))
    request = Request(limits=limits or Limits(), progress=progress, parts=existing_parts(with_parts))
    unaudited = INTEGRITY_ONLY if integrity_only else None
    terms = read_terms(trust, timestamp_root, policy, attestation, request.limits)
    only = chosen_tasks(task)
    with suppress(NothingToKeep), staged_folder(target) as staged:
        writer = _Writer(staged, view, request.limits, only)
        with verify_or_find_pack(
            "unpack", source, terms, request, unaudited=unaudited, strict=strict, scratch=scratch
        ) as result:
            if isinstance(result, Pack):
                from bundlekit._verify.packs import PackCheck, open_pack, verify_pack

                check = PackCheck("unpack", terms, request, unaudited, strict, writer)
                with open_pack([result], replace(request, jobs=job_count(jobs)), scratch) as pack:
                    assessment = verify_pack(pack, check, only)
            else:
                if result.contents and (others := only - {result.contents.manifest.id}):
                    raise UsageError(f"{source} is not a pack, so it has no task {min(others)!r}. Leave out --task.")
                _Writer(staged, view, request.limits, progress=progress)(None, result)
                assessment = result.assessment
        if not (_may_keep(assessment) and any(staged.iterdir())):
            raise NothingToKeep
        for each in assessment.tasks or () if only and view == "all" else ():
            # Only the pack's manifest has the split, and that stays behind.
            if each.split not in (None, TRAIN) and (file := writer.folder_of(each.name) / SIGNATURE).exists():
                file.write_bytes(with_split(file.read_bytes(), each.split, request.limits))
        assessment.written = [encodable(os.fspath(dest))]
    return assessment.conclude()


def _may_keep(assessment: Assessment) -> bool:
    gaps = {finding.code for finding in assessment.findings if CODES[finding.code].incomplete}
    return assessment.verdict != "fail" and bool(assessment.signers) and gaps.issubset(_HARMLESS_GAPS)
