"""Writing a snapshot out as a folder."""

import os
import shutil
from pathlib import Path

from bundlekit._findings.errors import BundlekitError
from bundlekit._integrity.listing import FILE_KINDS, Listing, totals
from bundlekit._integrity.names import TASKS, folders_of
from bundlekit._integrity.snapshot import Snapshot, link_targets
from bundlekit._util.progress import Meter, Progress


def write_tree(snapshot: Snapshot, root: Path, progress: Progress | None, only: Listing | None = None) -> None:
    """Write the entries into the fresh folder `root`. Links come last, so that nothing is written through one."""
    entries = snapshot.entries if only is None else only
    meter = Meter(progress, "Writing", totals(entries)[1])
    try:
        for folder in sorted(folders_of(entries).union(path for path, entry in entries.items() if entry.kind == "d")):
            (root / folder).mkdir(exist_ok=folder == TASKS)
        for entry in (entry for entry in entries.values() if entry.kind in FILE_KINDS):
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
