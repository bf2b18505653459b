"""Folders of real files to sign, pack and scan."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from benchmarks.data.cache import cached
from benchmarks.data.packages import REPOS, TREE, Package, unpack_all


def large_tree() -> Path:
    """An unsigned `files/1` bundle of about 50,000 files."""
    return cached("trees/large", lambda folder: _write_bundle(folder, TREE))


def small_tree() -> Path:
    """The same, of about 7,000 files."""
    return cached("trees/small", lambda folder: _write_bundle(folder, REPOS))


def tiny_tree() -> Path:
    """The same, of one small package."""
    return cached("trees/tiny", lambda folder: _write_bundle(folder, REPOS[:1]))


def _write_bundle(folder: Path, packages: Sequence[Package]) -> None:
    for package in unpack_all(packages):
        # Signing leaves Finder's litter out, and the peers must check the same files.
        shutil.copytree(package, folder / package.name, ignore=shutil.ignore_patterns(".DS_Store"))
    manifest = {
        "format": "files/1",
        "id": folder.name,
        "version": "1.0.0",
        "producer": "bundlekit benchmarks",
        "source": {"name": "published packages", "license": "LicenseRef-various"},
    }
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
