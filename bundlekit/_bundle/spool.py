"""Members that were taken out of an archive, and wait in memory or in a file."""

import os
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bundlekit._integrity.archive import CHUNK
from bundlekit._integrity.members import (
    SMALL,
    Content,
    Member,
    MemberKind,
    chunks_of,
)

Span = tuple[str, int]
"""A spool's path, and an offset in it."""
Item = tuple[MemberKind, str, int, bytes | Span]


@dataclass
class SpooledMembers:
    name: str
    items: list[Item] = field(default_factory=list)

    def members(self) -> Generator[Member, None, None]:
        for kind, name, size, content in self.items:
            yield Member(kind, name, size, content if isinstance(content, bytes) else _read_spooled(*content, size))


class Spool:
    """A file in which contents wait."""

    def __init__(self, path: Path) -> None:
        self.path, self._file, self._end = str(path), path.open("xb"), 0

    def add(self, content: Content) -> Span:
        span = self.path, self._end
        self._end += sum(map(self._file.write, chunks_of(content)))
        return span

    def close(self) -> None:
        self._file.close()

    def discard(self) -> None:
        os.unlink(self.path)


def _read_spooled(path: str, offset: int, size: int) -> Content:
    chunks = _chunks(path, offset, size)
    return b"".join(chunks) if size <= SMALL else chunks


def _chunks(path: str, offset: int, size: int) -> Iterator[bytes]:
    with open(path, "rb", 0) as file:
        file.seek(offset)
        while size and (chunk := file.read(min(size, CHUNK))):
            size -= len(chunk)
            yield chunk


Source = Path | SpooledMembers
