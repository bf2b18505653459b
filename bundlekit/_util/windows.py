"""A long document as overlapping pieces, so that a search holds little and misses nothing at a seam."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Window(NamedTuple):
    """What starts in `data[start:stop]` belongs to this window; the rest is context that its neighbours own."""

    data: bytes
    start: int
    stop: int
    lines_before: int = 0


def windows(chunks: Iterable[bytes], size: int, margin: int) -> Iterator[Window]:
    held, start, lines = b"", 0, 0
    for chunk in chunks:
        held += chunk
        first = 0
        while len(held) > start + size + margin:
            stop = start + size
            yield Window(held[first : stop + margin], start - first, stop - first, lines)
            lines += held.count(b"\n", first, stop - margin)
            first, start = stop - margin, stop
        held, start = held[first:], start - first
    yield Window(held, start, len(held), lines)
