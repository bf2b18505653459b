"""Where seeds come from, and how one input holds several parts."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VECTORS = ROOT / "conformance/v1"
EXAMPLE = ROOT / "bundlekit/_cli/data/example"
MAX_INPUT = 16384

_SEPARATOR = b"\n~|~\n"


def small_files(folder: Path, *patterns: str) -> list[bytes]:
    paths = sorted(path for pattern in patterns for path in folder.rglob(pattern))
    return [path.read_bytes() for path in paths if path.is_file() and path.stat().st_size <= MAX_INPUT]


def joined(*parts: bytes) -> bytes:
    """A separator, unlike a length, lets the fuzzer grow one part without spoiling the rest."""
    return _SEPARATOR.join(parts)


def parts(data: bytes, count: int) -> list[bytes]:
    return (data.split(_SEPARATOR, count - 1) + [b""] * count)[:count]
