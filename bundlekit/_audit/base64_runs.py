"""Find and decode the base64 in a text, however long a run is."""

import binascii
import re
import string
from collections.abc import Iterable, Iterator

from bundlekit._bundle.searching import Window, windows
from bundlekit._util.limits import MIB

WINDOW = 4 * MIB
_MARGIN = WINDOW // 4

_FILE = re.compile(rb"(?:[A-Za-z0-9+/]{60,}+\r?\n){2}|[A-Za-z0-9+/]{120}")
_RUN = re.compile(rb"[A-Za-z0-9+/]{60,}+(?:\r?\n[A-Za-z0-9+/]{60,}+)*+(?:\r?\n[A-Za-z0-9+/]++(?==|\s|$))?")
_DATA_URL = re.compile(rb"base64,([A-Za-z0-9+/]{60,}+)")
_REST_OF_RUN = re.compile(rb"[A-Za-z0-9+/\r\n]*+")
_IN_RUN = f"{string.ascii_letters}{string.digits}+/\r\n".encode()


def windows_with_base64(chunks: Iterable[bytes]) -> Iterator[tuple[Window, list[bytes]]]:
    """Each window, with what it holds in base64.

    A run that fills a margin is decoded whatever stands beside it, since that may lie in another window.
    """
    carried: tuple[int, int] | None = None  # Where a run goes on, and how far into a group of four.
    for window in windows(chunks, WINDOW, _MARGIN):
        data = window.data
        if carried and (rest := _REST_OF_RUN.match(data, carried[0])):
            # The window's own reading of this run would start at the wrong place in a group.
            runs = [b"A" * carried[1] + rest[0], *_marked_runs(data, rest.end())]
            carried = _carried(window, *carried) if rest.end() == len(data) else None
        else:
            runs = _marked_runs(data)
        if not carried and (start := _start_of_open_run(window)) is not None:
            runs.append(data[start:])
            carried = _carried(window, start, 0)
        yield window, list(map(_decoded, runs))


def decoded_runs(data: bytes) -> Iterator[bytes]:
    return map(_decoded, _RUN.findall(data))


def _marked_runs(data: bytes, start: int = 0) -> list[bytes]:
    """As in an inline source map, or a script that pipes to `base64 -d`."""
    is_named = b"base64" in data
    if _FILE.match(data) or (is_named and re.search(rb"base64(?: +-|\.b64decode)", data)):
        return _RUN.findall(data, start)
    return _DATA_URL.findall(data, start) if is_named else []


def _start_of_open_run(window: Window) -> int | None:
    data = window.data
    if window.stop == len(data) or not _REST_OF_RUN.fullmatch(data, window.stop):
        return None
    run = _RUN.search(data, len(data.rstrip(_IN_RUN)))
    return run.start() if run else None


def _carried(window: Window, start: int, into_group: int) -> tuple[int, int]:
    """The same two numbers, for the next window."""
    next_start = window.stop - _MARGIN
    passed = window.data[start:next_start].translate(None, b"\r\n")
    return max(0, start - next_start), (into_group + len(passed)) % 4


def _decoded(run: bytes) -> bytes:
    run = run.translate(None, b"\r\n")
    return binascii.a2b_base64(run[: len(run) - (len(run) % 4 == 1)] + b"==")
