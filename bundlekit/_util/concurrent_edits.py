"""Share a folder with other writers: our own commands take turns, and anyone else's edit is noticed or merged."""

import os
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from bundlekit._util.progress import Progress

WAITING = "Waiting for another bundlekit command"

Stamp = tuple[int, int, int, int]
"""A file's ctime, mtime, size and mode. A folder has only its type, since excluded files change its times."""

_FOLDER: Stamp = (0, 0, 0, stat.S_IFDIR)
_SECOND = 10**9
_ABSENT = object()
_held: set[tuple[int, Path]] = set()


@contextmanager
def locked(folder: Path, progress: Progress | None = None) -> Iterator[None]:
    """Wait for other commands that write to this bundle, or to the pack that it lies in.

    The system frees the lock when its holder dies. Where it has no locks, the checks before each write remain.
    """
    folder = folder.resolve()
    with ExitStack() as stack:
        if folder.parent.name == "tasks" and os.path.lexists(folder.parent.parent / "manifest.json"):
            _lock(folder.parent.parent, stack, progress, shared=True)
        _lock(folder, stack, progress, shared=False)
        yield


def _lock(folder: Path, stack: ExitStack, progress: Progress | None, *, shared: bool) -> None:
    claim = threading.get_ident(), folder
    if sys.platform != "win32" and claim not in _held:
        import fcntl

        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                if progress:
                    progress(WAITING, 0, None)
                fcntl.flock(descriptor, kind)
            # Closing is not enough while a forked process has the descriptor too.
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
            _held.add(claim)
            stack.callback(_held.discard, claim)


def stamps(root: Path, excluded: Callable[[str], bool] = lambda path: False) -> Iterator[tuple[str, Stamp]]:
    """Everything below `root`, by path. A folder's path ends in a slash. What cannot be read is left out."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        with suppress(OSError), os.scandir(f"{root}/{prefix}") as children:
            for child in children:
                path = prefix + child.name
                if child.is_dir(follow_symlinks=False):
                    if not excluded(path := path + "/"):
                        pending.append(path)
                        yield path, _FOLDER
                elif not excluded(path):
                    status = child.stat(follow_symlinks=False)
                    yield path, (status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_mode)


def await_next_tick(taken: Iterable[Stamp]) -> None:
    """A file system's clock moves in steps, and a second edit within one step would leave a stamp as it is."""
    newest = max((stamp[0] for stamp in taken), default=0)
    step = _SECOND // 50 if newest % _SECOND else 2 * _SECOND
    if 0 <= (age := time.time_ns() - newest) < step:
        time.sleep((step - age) / _SECOND)


def merged(before: Any, ours: Any, theirs: Any) -> Any:
    """Combine two edits of the JSON value `before`. Where both changed one field, `theirs` stays."""
    if theirs == before:
        return ours
    before = {} if before is _ABSENT else before
    if not all(isinstance(each, dict) for each in (before, ours, theirs)):
        return theirs
    fields = {key: merged(*(each.get(key, _ABSENT) for each in (before, ours, theirs))) for key in theirs | ours}
    return {key: value for key, value in fields.items() if value is not _ABSENT}
