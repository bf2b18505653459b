"""Replace several of a task's folders, and its manifest, as one change.

Everything is first written to a staging folder that no bundle includes. One rename then commits the change, which is
"due" until its folders are in place. If the process is killed in between, the next import completes it.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from bundlekit._findings.errors import BundlekitError, UsageError
from bundlekit._integrity.listing import MANIFEST
from bundlekit._task.manifest import stage_manifest
from bundlekit._task.task import EVIDENCE, TRAJECTORIES
from bundlekit._util.concurrent_edits import await_next_tick, locked, stamps
from bundlekit._util.files import (
    IMPORT_DUE,
    IMPORT_STAGE,
    Staging,
    blaming,
    changed_meanwhile,
    encode_fields,
    uninterrupted,
    write_files,
)
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress

_PARENTS = (EVIDENCE, TRAJECTORIES)
_BEFORE = "before.json"
"""What the change was made from: the manifest's fields, and the state of each folder."""


class ImportStage:
    def __init__(self, root: Path, limits: Limits) -> None:
        self.root, self._limits = root, limits
        self._before: dict[str, Any] = {}
        self._is_partly_applied = False
        self._due = root / IMPORT_DUE
        self._new, self._old, self.scratch = (root / IMPORT_STAGE / name for name in ("new", "old", "work"))

    def begin(self) -> None:
        """Note the state of the task's folders, before they are read."""
        await_next_tick(stamp for parent in _PARENTS for _, stamp in stamps(self.root / parent))
        folders = (path for parent in _PARENTS for path in self.root.glob(f"{parent}/*"))
        self._before["folders"] = {path.relative_to(self.root).as_posix(): _state(path) for path in folders}

    def folder(self, path: str) -> Path:
        """The staged folder that will replace `path`. If it is left empty, `path` is removed."""
        _require_folder(self.root, path)
        (self._new / path).mkdir(parents=True)
        return self._new / path

    def manifest(self, before: dict[str, Any], after: dict[str, Any]) -> None:
        self._before[MANIFEST] = before
        self._new.mkdir(parents=True, exist_ok=True)
        write_files({self._new / MANIFEST: encode_fields(after)})

    def commit(self) -> list[str]:
        """The paths that were written."""
        if not self._new.exists():
            return []
        write_files({self._new / _BEFORE: json.dumps(self._before).encode()})
        with uninterrupted():
            os.rename(self._new, self._due)
            written = self.complete()
            os.rename(self._due, self._new)
        return written

    def complete(self) -> list[str]:
        """Move the committed change into place. On an error, undo the moves."""
        written: list[str] = []
        resumed = not self._before
        before = json.loads((self._due / _BEFORE).read_bytes()) if (self._due / _BEFORE).is_file() else {}
        self._is_partly_applied = True
        with ExitStack() as undo:
            undo.callback(self._note_whether_undone)
            for source in [path for parent in _PARENTS for path in sorted(self._due.glob(f"{parent}/*"))]:
                _require_folder(self.root, path := source.relative_to(self._due).as_posix())
                if (self.root / path).exists() and not (self._old / path).exists():
                    if before and _state(self.root / path) != before["folders"].get(path):
                        raise _edited_since(self.root / path) if resumed else changed_meanwhile(self.root / path)
                    _move(self.root / path, self._old / path, undo)
                if any(source.iterdir()):
                    _move(source, self.root / path, undo)
                    written.append(path)
            if (self._due / MANIFEST).is_file():
                self._replace_manifest(before.get(MANIFEST))
                written.append(MANIFEST)
            undo.pop_all()
        self._is_partly_applied = False
        return written

    def _replace_manifest(self, before: dict[str, Any] | None) -> None:
        due = self._due / MANIFEST
        if before is None:  # Release 0.1.0 left this stage.
            os.replace(due, self.root / MANIFEST)
            return
        with Staging() as files:
            stage_manifest(files, self.root, before, json.loads(due.read_bytes()), self._limits)
            files.commit()

    def _note_whether_undone(self) -> None:
        self._is_partly_applied = any(self._old.glob("*/*"))

    def clear(self) -> None:
        """Remove the staging folder, unless a failed undo has left some of the task's own folders in it."""
        if self._is_partly_applied:
            return
        # The change stops being due before any of it goes.
        if self._due.exists():
            os.rename(self._due, self._new)
        shutil.rmtree(self.root / IMPORT_STAGE, ignore_errors=True)


@contextmanager
def staging(root: Path, limits: Limits, progress: Progress | None = None) -> Iterator[ImportStage]:
    """Lock the task against other commands, complete any import that was killed, and yield an empty stage."""
    stage = ImportStage(root, limits)
    with blaming(root, root / IMPORT_STAGE), locked(root, progress), ExitStack() as stack:
        _require_folder(root, IMPORT_DUE)
        stage.complete()
        stage.clear()
        stack.callback(stage.clear)
        stage.begin()
        yield stage


def finish_killed_import(root: Path) -> None:
    if (root / IMPORT_STAGE).exists():
        with staging(root, Limits()):
            pass


def _state(folder: Path) -> str:
    """Without ctime, which the stage's own hard links change."""
    return hashlib.sha256(ascii(sorted((path, stamp[1:]) for path, stamp in stamps(folder))).encode()).hexdigest()


def _edited_since(folder: Path) -> BundlekitError:
    remedy = "Move it out of the task, run `bundlekit import` again, then copy your changes back."
    return BundlekitError(f"{folder} changed after an import was killed, which has yet to replace it. {remedy}")


def _require_folder(root: Path, path: str) -> None:
    for place in (root / path).parent, root / path:
        if place != root and (place.is_symlink() or (place.exists() and not place.is_dir())):
            raise UsageError(f"{place}: the import goes here, but it is a link or a file. Move it away.")


def write_folder(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        # A file that is there may be a hard link to one of the task's.
        (folder / name).unlink(missing_ok=True)
        (folder / name).write_bytes(content)


def link_or_copy(source: Path, target: Path) -> None:
    """Make `target` hold what `source` does, without copying bytes where the file system has hard links."""

    def link(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:
            shutil.copy2(old, new)

    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True, copy_function=link, dirs_exist_ok=True)
    else:
        shutil.copy2(source, target, follow_symlinks=False)


def _move(source: Path, target: Path, undo: ExitStack) -> None:
    if not target.parent.exists():
        target.parent.mkdir(parents=True)
        undo.callback(target.parent.rmdir)
    os.rename(source, target)
    undo.callback(os.rename, target, source)
