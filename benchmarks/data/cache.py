"""The cache folder. An entry is there whole or not at all, so an interrupted build is simply run again."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]


def cache_root() -> Path:
    return Path(os.environ.get("BUNDLEKIT_BENCH_CACHE") or PROJECT / ".cache" / "bench").resolve()


def cached(name: str, fill: Callable[[Path], object]) -> Path:
    """Return the folder `name` of the cache, which `fill` writes if it is not there yet."""
    target = cache_root() / name
    if not target.exists():
        print(f"preparing {name}", file=sys.stderr)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".building-") as staging:
            folder = Path(staging) / target.name
            folder.mkdir()
            fill(folder)
            folder.rename(target)
    return target


def files_under(folder: Path) -> list[Path]:
    return sorted((path for path in folder.rglob("*") if path.is_file()), key=Path.as_posix)
