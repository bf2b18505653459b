from contextlib import closing

from bundlekit._bundle.from_folder import receive_folder
from bundlekit._bundle.load import loaded_from
from bundlekit._bundle.received import Request
from bundlekit._core.arguments import StrPath, existing_folder
from bundlekit._core.codes.task import LAYOUT_INVALID
from bundlekit._core.errors import explaining_os_errors
from bundlekit._core.limits import Limits
from bundlekit._core.listing import totals
from bundlekit._core.names import MANIFEST
from bundlekit._core.progress import Progress
from bundlekit._core.report import Report, conclude, judged
from bundlekit._core.store import Store
from bundlekit._core.units import counted, size_text
from bundlekit._core.workers import job_count


@explaining_os_errors()
def hash(
    folder: StrPath, *, jobs: int | None = None, limits: Limits | None = None, progress: Progress | None = None
) -> Report:
    """Give any folder its `content_root`, the identity that signing would give it, and its `tree_hash`."""
    request = Request(limits=limits or Limits(), jobs=job_count(jobs), progress=progress, excluding=True)
    with closing(Store()) as unused:
        received = receive_folder(existing_folder(folder), request)
        loaded = loaded_from(received, unused, request.limits)
    findings = list(loaded.findings)
    # Any folder may hold some other program's manifest.json, so a fault matters only if it changes the result.
    if loaded.manifest_fault and b'"exclude"' in received.documents.get(MANIFEST, b""):
        message = f"Its `exclude` was not applied, since it is not a valid manifest. {loaded.manifest_fault.message}"
        findings.append(LAYOUT_INVALID.at(MANIFEST, message, "If it is meant as one, correct it.", severity="warning"))
    files, size = totals(loaded.snapshot.entries)
    checks = [judged("container", loaded.findings, f"{counted(files, 'file')}, {size_text(size)}")]
    if loaded.info.id is None:
        return conclude("hash", loaded.info, checks, findings)
    root, tree_hash = loaded.info.id.removeprefix("sha256:"), loaded.snapshot.tree_hashes[""]
    return conclude("hash", loaded.info, checks, findings, content_root=root, tree_hash=tree_hash)
