"""Paths as callers give them."""

import os
from collections.abc import Iterable
from pathlib import Path

from bundlekit._core.errors import UsageError

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath] | None


def existing(path: StrPath, what: str = "file or folder") -> Path:
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise UsageError(f"{os.fspath(path)}: there is no such {what}. Check the path.") from None
    return Path(path)


def existing_folder(path: StrPath) -> Path:
    folder = existing(path, "folder")
    if not folder.is_dir():
        raise UsageError(f"{folder}: this is not a folder. If it is an archive, run `bundlekit unpack` first.")
    return folder


def existing_parts(paths: Paths) -> list[Path]:
    return [existing(path, "withheld part") for path in one_or_many(paths)]


def one_or_many(paths: StrPath | Iterable[StrPath] | None) -> list[StrPath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths or ())
