"""The folder that `unpack` or `export` writes, whole or not at all."""

import os
from pathlib import Path

from bundlekit._findings.errors import UsageError


class NothingToKeep(Exception):
    """Raised inside `staged_folder`, to have what was staged thrown away."""


def check_destination(source: Path, target: Path, shown: str) -> Path:
    """Returns the nearest folder above it that exists."""
    if os.path.lexists(target) and not (target.is_dir() and not any(target.iterdir())):
        raise UsageError(f"{shown} already exists and is not an empty folder. Choose a new name.")
    if target == Path.cwd() or os.path.ismount(target):
        raise UsageError(f"{target}: the current folder or a mount point cannot be replaced. Name a new folder in it.")
    if target.is_relative_to(source.resolve()):
        raise UsageError(f"{shown} is inside the bundle. Choose a place outside it.")
    scratch = next(parent for parent in target.parents if parent.exists())
    if not scratch.is_dir():
        raise UsageError(f"{scratch} is not a folder, so nothing can be written below it. Choose another place.")
    return scratch
