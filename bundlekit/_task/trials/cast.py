"""recording.cast, in asciicast 2 or 3. A recorder that is killed leaves half a line, so bad lines are only counted."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from blake3 import blake3

from bundlekit._integrity.causes import LFS_CAUSE, LFS_POINTER

CAST = "recording.cast"


@dataclass(frozen=True)
class Cast:
    """`text` is a digest of all that was shown or typed, `size` its length, and `timing` a digest of the pauses."""

    text: bytes
    size: int
    timing: bytes
    bad_lines: list[int]


def parse_cast(lines: Iterable[tuple[int, bytes]]) -> Cast | None:
    """Takes the numbered lines that are not blank. None if there are none. Raises ValueError, with a reason."""
    numbered = ((number, line) for number, line in lines if not line.startswith(b"#"))
    if (header := next(numbered, None)) is None:
        return None
    version = _version(header[1])
    text, timing, size, clock = blake3(), blake3(), 0, 0.0
    bad_lines: list[int] = []
    for number, line in numbered:
        match _value(line):
            case [int() | float() as time, str(code), data, *_] if abs(time) < 1e15:
                # Version 2 counts from the start, version 3 from the last event.
                pause, clock = (time - clock if version == 2 else time), time
                if code in ("o", "i") and isinstance(data, str):
                    timing.update(b"%.3f " % pause if size else b"")
                    text.update(data.encode(errors="surrogatepass"))
                    size += len(data)
            case _ if len(bad_lines) < 3:
                bad_lines.append(number)
    return Cast(text.digest(), size, timing.digest(), bad_lines)


def _version(line: bytes) -> int:
    match _value(line):
        case {"version": 2 | "2"}:
            return 2
        case {"version": 3 | "3"}:
            return 3
    raise ValueError(LFS_CAUSE if line.startswith(LFS_POINTER) else "It has no asciicast header of version 2 or 3")


def _value(line: bytes) -> Any:
    try:
        return json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
