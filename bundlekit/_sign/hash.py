"""`hash`: compute the id that signing would give a folder, and its file-tree hash."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from bundlekit._bundle.folders import unwrapped
from bundlekit._bundle.load import Loaded, loaded_from
from bundlekit._bundle.opening import Pack, pack_in, receive, receive_folder
from bundlekit._bundle.packs import PackSource, TaskSource, in_task
from bundlekit._bundle.request import Request
from bundlekit._bundle.seal import with_tasks
from bundlekit._bundle.withholding import declared_parts, parts_for_task
from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.delivery_codes import TREE_WITHHELD
from bundlekit._findings.errors import explaining_os_errors
from bundlekit._findings.findings import Finding, has_error
from bundlekit._integrity.listing import MANIFEST, TASKS, Entry, bundle_id, encode_listing, in_listing_order, totals
from bundlekit._integrity.received import Received
from bundlekit._integrity.snapshot import Snapshot, Store
from bundlekit._report.report import BundleInfo, Report, conclude, judged
from bundlekit._util.arguments import Paths, StrPath, existing_folder, existing_parts
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted, size_text
from bundlekit._util.workers import job_count


class _HashedTask(NamedTuple):
    name: str
    id: str | None
    errors: list[Finding]
    entries: list[Entry]
    """Its files, by their paths in the pack. Empty unless withheld parts were given for it."""


@explaining_os_errors()
def hash(
    folder: StrPath,
    *,
    with_parts: Paths = None,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Compute a folder's `content_root`, the identity that signing would give it, and its `tree_hash`.

    Args:
        folder: Any folder.
        with_parts: Withheld parts that are not in the folder, as archives or folders.
        jobs: The number of workers. The default is one for each core.
        limits: Bounds on what is read. The default is `Limits()`.
        progress: Called with the stage, the amount done and the total.

    Returns:
        A report with `content_root` and `tree_hash`. They are absent if the folder could not be signed as it is.

    Raises:
        UsageError: The folder or a part does not exist.
        BundlekitError: A file cannot be read.
    """
    root, parts = existing_folder(folder), existing_parts(with_parts)
    request = Request(limits=limits or Limits(), jobs=job_count(jobs), progress=progress, excluding=True, parts=parts)
    if pack := pack_in(unwrapped(root) if parts else root, request.limits):
        received, loaded = _read_pack(pack, request, parts)
    else:
        received, loaded = _read(root, request)
    findings = list(loaded.findings)
    # Any folder may hold some other program's manifest.json, so a fault matters only if it changes the result.
    if loaded.manifest_fault and b'"exclude"' in received.documents.get(MANIFEST, b""):
        message = f"Its `exclude` was not applied, since it is not a valid manifest. {loaded.manifest_fault.message}"
        findings.append(LAYOUT_INVALID.at(MANIFEST, message, "If it is meant as one, correct it.", severity="warning"))
    files, size = totals(loaded.snapshot.entries)
    checks = [judged("container", loaded.findings, f"{counted(files, 'file')}, {size_text(size)}")]
    if loaded.info.id is None:
        if not has_error(findings):
            message = "It has no content root yet: a withheld part gets its salt when it is first signed."
            findings.append(TREE_WITHHELD.at("", message, "Run `bundlekit sign`."))
        return conclude("hash", loaded.info, checks, findings)
    content_root, tree_hash = loaded.info.id.removeprefix("sha256:"), loaded.snapshot.tree_hashes[""]
    return conclude("hash", loaded.info, checks, findings, content_root=content_root, tree_hash=tree_hash)


def _read(root: Path, request: Request) -> tuple[Received, Loaded]:
    with closing(Store()) as unused:
        # `receive` would take a folder that holds only a bundle for that bundle.
        received = (receive if request.parts else receive_folder)(root, request)
        return received, loaded_from(received, unused, request.limits)[0]


def _read_pack(found: Pack, request: Request, parts: list[Path]) -> tuple[Received, Loaded]:
    with PackSource([found], request.limits, parts=parts, jobs=request.jobs, excluding=True) as pack:
        withheld = declared_parts(found.documents, request.limits)
        tasks = pack.map(partial(_task_id, replace(request, jobs=1, progress=None, in_pack=True), withheld))
    received, own = _read(found.path, replace(request, pack=True, parts=()))
    ids = {task.name: task.id for task in tasks if task.id}
    findings = [*own.findings, *pack.findings, *(finding for task in tasks for finding in task.errors)]
    if pack.findings or not (own.info.id and len(ids) == len(tasks)):
        return received, replace(own, info=BundleInfo(own.info.name, own.info.format), findings=findings)
    # The file-tree hash is that of any folder. Each task has been held to the limits already.
    bundles, limits = len(tasks) + 1, request.limits
    pack_limits = msgspec.structs.replace(
        limits, max_entries=(limits.max_entries + 3) * bundles, max_total_size=limits.max_total_size * bundles
    )
    whole = _read(found.path, replace(request, in_pack=True, limits=pack_limits, parts=()))[1]
    if given := {entry.path: entry for task in tasks for entry in task.entries}:
        whole = replace(whole, snapshot=Snapshot(in_listing_order((given | whole.snapshot.entries).values()), Store()))
    identity = bundle_id(encode_listing(with_tasks(own.public, ids))) if whole.info.id else None
    return received, replace(whole, info=BundleInfo(own.info.name, own.info.format, identity))


def _task_id(request: Request, withheld: list[str], task: TaskSource) -> _HashedTask:
    assert isinstance(task.source, Path), "only a folder is hashed"
    received, loaded = _read(task.source, replace(request, parts=task.parts))
    loaded = loaded.in_pack_withholding(parts_for_task(withheld, task.name))
    errors = [in_task(task.name, finding) for finding in loaded.findings if finding.severity == "error"]
    kept = (entry for entry in received.entries.values() if task.parts and not entry.litter)
    entries = [msgspec.structs.replace(entry, path=f"{TASKS}/{task.name}/{entry.path}") for entry in kept]
    return _HashedTask(task.name, loaded.info.id, errors, entries)
