"""Write files whole or not at all: beside the target, then renamed. JSON is UTF-8, indented by two."""

import hashlib
import json
import os
import re
import shutil
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import msgspec

from bundlekit._findings.errors import BundlekitError, UsageError

_MOST_OPEN = 64
_MOST_COPIED = 32 << 20
STAGING_NAME = re.compile(r"\.bundlekit-[0-9a-f]{16}\.tmp")
IMPORT_STAGE = ".bundlekit-696d706f72740000.tmp"
"""Where `import` works: that word, in the form of a name that signing leaves out."""
IMPORT_DUE = f"{IMPORT_STAGE}/due"
"""While this exists, an import has replaced only some of a task's folders."""


def _staging_path(target: Path) -> Path:
    return target.with_name(f"{_prefix_for(target)}{os.urandom(4).hex()}.tmp")


def _prefix_for(target: Path) -> str:
    return f".bundlekit-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]}"


def remove_leftovers(folder: Path, of: Iterable[Path] | None = None) -> None:
    """Remove the files that a killed run staged in `folder`: all of them, or those of some targets."""
    for path in _leftovers(folder, of):
        with suppress(OSError):
            path.unlink()


def _leftovers(folder: Path, targets: Iterable[Path] | None) -> list[Path]:
    prefixes = "" if targets is None else tuple(map(_prefix_for, targets))
    with suppress(OSError):
        return [
            folder / name for name in filter(STAGING_NAME.fullmatch, os.listdir(folder)) if name.startswith(prefixes)
        ]
    return []


class Staging:
    """Files that replace their targets together on `commit`. Leaving the block without it changes nothing."""

    def __init__(self, *, durable: bool = True) -> None:
        """Without `durable` the caller syncs the disk itself, once for many."""
        self._durable = durable
        self._cleanup = ExitStack()
        self._staged: list[tuple[Path, Path, IO[bytes]]] = []
        self._expected: dict[Path, str | None] = {}

    def __enter__(self) -> "Staging":
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, OSError) and error.filename is None and self._staged:
            error.filename = self._staged[-1][0]
        # Closing flushes, which fails again on a full disk.
        with suppress(OSError):
            self._cleanup.close()

    def create(self, target: Path, mode: int = 0o666, *, new_folder: bool = False) -> IO[bytes]:
        if new_folder and not os.path.lexists(target.parent):
            target.parent.mkdir()
            self._cleanup.callback(_remove_if_empty, target.parent)
        if not target.parent.is_dir():
            raise UsageError(f"{target.parent}: there is no such folder. Create it first.")
        if target.is_dir():
            raise UsageError(f"{target}: this is a folder. Give the name of a file.")
        staged = _staging_path(target)
        self._cleanup.callback(staged.unlink, missing_ok=True)
        with blaming(target):
            file = self._cleanup.enter_context(os.fdopen(_open_unnamed(staged, mode), "w+b"))
        self._staged.append((target, staged, file))
        return file

    def expect(self, target: Path, sha256: str | None) -> None:
        """Have `commit` refuse unless `target` still has this digest. None means that there was no file."""
        self._expected[target] = sha256

    def rewrite(self, target: Path, old: bytes | None, new: bytes, mode: int = 0o666) -> None:
        """Stage `new`, which may replace only `old`. A file keeps its mode."""
        self.expect(target, sha256_of(old))
        self.create(target, mode if old is None else target.stat().st_mode & 0o777).write(new)

    def set_aside(self, *files: IO[bytes]) -> None:
        """These are written. Once there are many, they are closed, since a process may hold only so many open."""
        if len(self._staged) > _MOST_OPEN:
            for target, staged, file in self._staged[-len(files) :]:
                self._settle(target, file)
                _give_name(file, staged)

    def _settle(self, target: Path, file: IO[bytes]) -> None:
        if not file.closed:
            with blaming(target):
                file.flush()
                if self._durable:
                    os.fsync(file.fileno())

    def commit(self) -> None:
        for target, _, file in self._staged:
            self._settle(target, file)
        for target, sha256 in self._expected.items():
            if sha256_of(content_now(target)) != sha256:
                raise changed_meanwhile(target)
        with uninterrupted(), ExitStack() as undo:
            for target, staged, file in self._staged:
                with blaming(target):
                    _give_name(file, staged)
                    self._prepare_undo(target, undo)
                    os.replace(staged, target)
            undo.pop_all()

    def _prepare_undo(self, target: Path, undo: ExitStack) -> None:
        if not os.path.lexists(target):
            undo.callback(target.unlink, missing_ok=True)
        elif len(self._staged) > 1:
            previous = _staging_path(target)
            self._cleanup.callback(previous.unlink, missing_ok=True)
            _keep(target, previous)
            undo.callback(os.replace, previous, target)


def content_now(path: Path) -> bytes | None:
    """None unless it is a file."""
    return path.read_bytes() if path.is_file() and not path.is_symlink() else None


def sha256_of(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def changed_meanwhile(path: Path) -> BundlekitError:
    return BundlekitError(f"{path} changed while this command ran, so it was left as it is. Run the command again.")


def write_files(contents: Mapping[Path, bytes]) -> None:
    with Staging() as staging:
        for target, content in contents.items():
            staging.create(target).write(content)
        staging.commit()


@contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """A new folder that becomes `target`, which is absent or empty, if the block ends without an exception."""
    staged = _staging_path(target)
    new_parents = [parent for parent in target.parents if not parent.exists()]
    for leftover in _leftovers(target.parent, [target]):
        with suppress(OSError), _locking(leftover) as is_abandoned:
            if is_abandoned:
                # Moved first: where locks do not span machines, a live owner then fails, and keeps no half.
                shutil.rmtree(leftover.rename(_staging_path(target)), ignore_errors=True)
    try:
        with blaming(target, staged), ExitStack() as claim:
            staged.mkdir(parents=True)
            claim.enter_context(_locking(staged))
            made = staged.stat()
            if target.is_dir():
                # Whoever made the folder private meant that for its contents too.
                shutil.copymode(target, staged)
            yield staged
            if not os.path.samestat(made, staged.stat()):
                raise UsageError(f"{target}: another run is writing this too. Let it end, or choose a new name.")
            os.rename(staged, target)
        new_parents = []
    finally:
        with uninterrupted(), suppress(OSError):
            shutil.rmtree(staged, ignore_errors=True)
            for parent in new_parents:
                parent.rmdir()


@contextmanager
def _locking(folder: Path) -> Iterator[bool]:
    """Whether this got the folder's lock, which the system frees when its holder dies."""
    with ExitStack() as stack:
        is_ours = False
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_ours = True
        yield is_ours


def _keep(target: Path, previous: Path) -> None:
    """The target stays in place meanwhile, or a kill would lose it. Only an archive is too large to copy."""
    try:
        os.link(target, previous, follow_symlinks=False)
    except (OSError, NotImplementedError):
        if target.is_file() and target.stat().st_size <= _MOST_COPIED:
            shutil.copy2(target, previous, follow_symlinks=False)
        else:
            os.replace(target, previous)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _open_unnamed(staged: Path, mode: int) -> int:
    # A file with no name leaves nothing behind even after SIGKILL. Not every file system has them.
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(staged.parent, os.O_TMPFILE | os.O_RDWR, mode)
    return os.open(staged, os.O_CREAT | os.O_EXCL | os.O_RDWR | getattr(os, "O_BINARY", 0), mode)


def _give_name(file: IO[bytes], staged: Path) -> None:
    if not staged.exists():
        # Only with a folder descriptor does Python call linkat, which can follow the /proc link.
        os.link(f"/proc/self/fd/{file.fileno()}", staged, src_dir_fd=file.fileno(), follow_symlinks=True)
    file.close()


@contextmanager
def blaming(target: Path, staged: Path | None = None) -> Iterator[None]:
    """Make an error name the file that the user asked for, not its stand-in. One about an input keeps its name."""
    try:
        yield
    except OSError as error:
        name = error.filename2 or error.filename
        if staged and isinstance(name, str | Path) and staged.name not in str(name):
            raise
        raise OSError(error.errno, error.strerror or str(error), os.fspath(target)) from error


@contextmanager
def uninterrupted() -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def encode_struct(struct: msgspec.Struct) -> bytes:
    return escape_controls(msgspec.json.format(msgspec.json.encode(struct).decode(), indent=2) + "\n").encode()


def encode_fields(fields: dict[str, Any]) -> bytes:
    return escape_controls(json.dumps(fields, indent=2, ensure_ascii=False) + "\n").encode()


def escape_controls(document: str) -> str:
    """The same JSON or TOML, without the raw characters that would move a cursor or reverse a line on display."""
    return re.sub(r"[\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: f"\\u{ord(found[0]):04x}", document)
