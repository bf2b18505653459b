"""Applying a bundle's patch to the scratch repo."""

import os
from contextlib import suppress

from bundlekit._findings.codes.patches import PATCH_DOES_NOT_APPLY
from bundlekit._findings.errors import Refusal
from bundlekit._gates.scratch import CannotRun, Scratch, content_of
from bundlekit._task.patches.apply import Blob, Tree
from bundlekit._task.patches.model import EXECUTABLE, FILE, LINK, PatchError
from bundlekit._task.solution import apply_file
from bundlekit._task.task import Task


def patch_repo(scratch: Scratch, task: Task, path: str) -> None:
    """Raises a Refusal if the patch at `path` does not apply."""
    modes = {
        name: LINK if entry.is_symlink() else EXECUTABLE if entry.stat().st_mode & 0o100 else FILE
        for name, entry in scratch.repo_files()
    }
    try:
        applied = apply_file(task, path, Tree(modes, lambda name: content_of(scratch.repo / name)))
    except PatchError as error:
        raise Refusal(PATCH_DOES_NOT_APPLY.at(path, str(error))) from None
    if applied.unchecked:
        remedy = "Make the patch again with `git diff --binary`."
        raise CannotRun(f"{path} changes {applied.unchecked[0]} without giving the new bytes.", remedy)
    for name in filter(modes.__contains__, applied.changes):
        (scratch.repo / name).unlink()
        # As git does, since an empty folder can still be imported, and a file may take its name.
        with suppress(OSError):
            for folder in (scratch.repo / name).parents[: name.count("/")]:
                folder.rmdir()
    for name, blob in applied.changes.items():
        if blob:
            _write(scratch, name, blob)


def _write(scratch: Scratch, name: str, blob: Blob) -> None:
    target = scratch.direct(scratch.repo / name)
    target.parent.mkdir(parents=True, exist_ok=True)
    if blob.mode == LINK:
        os.symlink(os.fsdecode(blob.data or b""), target)
    else:
        with open(target, "xb") as file:
            file.write(blob.data or b"")
        target.chmod(blob.mode & 0o777)
