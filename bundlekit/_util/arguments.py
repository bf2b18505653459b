"""Paths as callers give them."""

import os
from collections.abc import Iterable
from contextlib import suppress
from io import IOBase
from pathlib import Path

from bundlekit._findings.errors import UsageError

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath] | None


def path_text(path: object) -> str:
    """The value itself is not repeated, since it may be a key that was given in place of its file."""
    text = path.__fspath__() if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise UsageError(f"A path must be a str or an os.PathLike of one, not {type(text).__name__}.")
    return text


def as_path(path: object) -> Path:
    """A place that need not exist."""
    text = path_text(path)
    with suppress(UnicodeError):
        if b"\0" not in os.fsencode(text):
            return Path(text)
    raise UsageError(f"{text!r}: no file can have this name. Check the path.")


def existing(path: StrPath, what: str = "file or folder") -> Path:
    try:
        os.stat(path_text(path))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise UsageError(f"{os.fspath(path)}: there is no such {what}. Check the path.") from None
    return Path(path)


def existing_folder(path: StrPath) -> Path:
    folder = existing(path, "folder")
    if not folder.is_dir():
        raise UsageError(f"{folder}: this is not a folder. If it is an archive, run `bundlekit unpack` first.")
    return folder


def without_checksums(paths: list[Path]) -> list[Path]:
    """`deliveries/*` also names the checksum file that `pack` writes beside each archive."""
    beside = {Path(f"{path}.sha256") for path in paths if path.is_file()}
    return [path for path in paths if path not in beside]


def existing_parts(paths: Paths) -> list[Path]:
    return [existing(path, "withheld part") for path in one_or_many(paths)]


def one_or_many(paths: StrPath | Iterable[StrPath] | None) -> list[StrPath]:
    """What is neither a path nor several is taken for one, so that it is refused where it is used."""
    if isinstance(paths, str | os.PathLike | bytes | IOBase) or not isinstance(paths, Iterable):
        return [] if paths is None else [paths]
    return list(paths)


def chosen_tasks(given: str | Iterable[str] | None) -> frozenset[str]:
    """The ids in a `task` argument. With none, every task is meant."""
    return frozenset([given] if isinstance(given, str) else given or ())
