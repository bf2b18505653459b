import os
import shutil
from pathlib import Path

from bundlekit._bundle.received import Request
from bundlekit._core.arguments import StrPath, existing
from bundlekit._core.atomic import staged_folder
from bundlekit._core.errors import BundlekitError, UsageError, explaining_os_errors
from bundlekit._core.findings import encodable
from bundlekit._core.limits import Limits
from bundlekit._core.listing import totals
from bundlekit._core.names import ENVELOPE, folders_of
from bundlekit._core.progress import Meter, Progress
from bundlekit._core.report import Report
from bundlekit._core.snapshot import Snapshot, link_targets
from bundlekit._ops.keyfiles import TrustFiles, read_trust
from bundlekit._ops.verify import INTEGRITY_ONLY, verified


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


def write_tree(snapshot: Snapshot, root: Path, progress: Progress | None) -> None:
    """Write every entry into the fresh folder `root`. Links come last, so that nothing is written through one."""
    entries = snapshot.entries
    meter = Meter(progress, "Writing", totals(entries)[1])
    try:
        for folder in sorted(folders_of(entries).union(path for path, entry in entries.items() if entry.kind == "d")):
            os.mkdir(root / folder)
        for entry in snapshot.files():
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
            descriptor = os.open(f"{root}/{entry.path}", flags, 0o777 if entry.kind == "x" else 0o666)
            with open(descriptor, "wb") as file, snapshot.open(entry.path) as content:
                shutil.copyfileobj(content, file)
            meter.advance(entry.size)
        for link, target in link_targets(entries).items():
            os.symlink(target, root / link)
    except FileExistsError as error:
        name = os.path.relpath(error.filename2 or error.filename, root)
        raise BundlekitError(f"{name}: this file system merges it with another name. Unpack on Linux.") from error
