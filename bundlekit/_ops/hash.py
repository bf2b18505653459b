from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from bundlekit._bundle.from_folder import receive_folder
from bundlekit._bundle.load import Loaded, loaded_from
from bundlekit._bundle.pack_source import PackSource, TaskSource
from bundlekit._bundle.received import IsPack, Received, Request
from bundlekit._bundle.seal import with_tasks
from bundlekit._core.arguments import StrPath, existing_folder
from bundlekit._core.codes.envelope import TREE_WITHHELD
from bundlekit._core.codes.task import LAYOUT_INVALID
from bundlekit._core.errors import explaining_os_errors
from bundlekit._core.findings import has_error
from bundlekit._core.limits import Limits
from bundlekit._core.listing import bundle_id, encode_listing, totals
from bundlekit._core.names import MANIFEST
from bundlekit._core.progress import Progress
from bundlekit._core.report import BundleInfo, Report, conclude, judged
from bundlekit._core.store import Store
from bundlekit._core.units import counted, size_text
from bundlekit._core.workers import job_count


@explaining_os_errors()
def hash(
    folder: StrPath, *, jobs: int | None = None, limits: Limits | None = None, progress: Progress | None = None
) -> Report:
    """Give any folder its `content_root`, the identity that signing would give it, and its `tree_hash`."""
    request = Request(limits=limits or Limits(), jobs=job_count(jobs), progress=progress, excluding=True)
    root = existing_folder(folder)
    try:
        received, loaded = _read(root, request)
    except IsPack as found:
        received, loaded = _read(root, replace(request, in_pack=True))
        loaded = replace(loaded, info=BundleInfo(loaded.info.name, loaded.info.format, _pack_id(found, request)))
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
        received = receive_folder(root, request)
        return received, loaded_from(received, unused, request.limits)[0]


def _pack_id(found: IsPack, request: Request) -> str | None:
    with PackSource([found], request.limits, jobs=request.jobs, excluding=True) as pack:
        ids = dict(pack.map(partial(_task_id, replace(request, jobs=1, progress=None, in_pack=True))))
    own = _read(found.path, replace(request, pack=True))[1]
    known = {name: identity for name, identity in ids.items() if identity}
    return bundle_id(encode_listing(with_tasks(own.public, known))) if own.info.id and known == ids else None


def _task_id(request: Request, task: TaskSource) -> tuple[str, str | None]:
    assert isinstance(task.source, Path), "only a folder is hashed"
    return task.name, _read(task.source, request)[1].info.id
