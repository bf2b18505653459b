"""Sizes, counts and lists, as people write them."""

import re
from collections.abc import Sequence

_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4, "p": 5}


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def parse_size(text: str) -> int:
    """Read `500`, `2GB` (powers of 1,000), or `2GiB` and `2G` (powers of 1,024)."""
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?([kmgtp]?)(ib|b|)", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a size such as 500MB or 2GiB")
    number, prefix, suffix = match.groups()
    unit: int = (1000 if suffix == "b" else 1024) ** _POWERS[prefix]
    return int(float(number) * unit)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def first_few(names: Sequence[str], most: int, longest: int | None = None) -> str:
    """Such as "a, b and 3 more". Each name is cut to `longest` characters."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name[:longest] for name in names[:most]) + more
