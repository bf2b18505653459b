import os
from pathlib import Path

from bundlekit._bundle.received import Request
from bundlekit._container.extract import write_tree
from bundlekit._core.arguments import StrPath, existing
from bundlekit._core.atomic import staged_folder
from bundlekit._core.errors import UsageError, explaining_os_errors
from bundlekit._core.findings import encodable
from bundlekit._core.limits import Limits
from bundlekit._core.names import ENVELOPE
from bundlekit._core.progress import Progress
from bundlekit._core.report import Report
from bundlekit._ops.keyfiles import TrustFiles, read_trust
from bundlekit._ops.verified import INTEGRITY_ONLY, verified


@explaining_os_errors()
def unpack(
    path: StrPath,
    dest: StrPath,
    *,
    trust: TrustFiles = None,
    integrity_only: bool = False,
    strict: bool = False,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Verify a bundle as `verify` does and, on a pass, write it so that `dest` is its root.

    `dest` must be absent or empty. It gets the signed names, modes and bytes and nothing else: whole, or not at all.
    """
    source, target = existing(path), Path(os.path.realpath(dest))
    if os.path.lexists(target) and not (target.is_dir() and not any(target.iterdir())):
        raise UsageError(f"{os.fspath(dest)} already exists and is not an empty folder. Choose a new name.")
    if target == Path.cwd() or os.path.ismount(target):
        raise UsageError(f"{target}: the current folder or a mount point cannot be replaced. Name a new folder in it.")
    if target.is_relative_to(source.resolve()):
        raise UsageError(f"{os.fspath(dest)} is inside the bundle. Choose a place outside it.")
    scratch = next(parent for parent in target.parents if parent.exists())
    if not scratch.is_dir():
        raise UsageError(f"{scratch} is not a folder, so nothing can be unpacked below it. Choose another place.")
    request = Request(limits=limits or Limits(), progress=progress)
    unaudited = INTEGRITY_ONLY if integrity_only else None
    keys = read_trust(trust)
    with verified("unpack", source, keys, request, unaudited=unaudited, strict=strict, scratch=scratch) as result:
        if result.report and result.contents and result.snapshot:
            with staged_folder(target) as staged:
                for name in ENVELOPE:
                    (staged / name).write_bytes(result.contents.documents[name])
                write_tree(result.snapshot, staged, progress)
            result.report.written = [encodable(os.fspath(dest))]
        return result.report
