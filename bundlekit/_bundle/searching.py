"""Read content that is only searched: nested archives, leniently, and long documents in overlapping windows."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, NamedTuple

from bundlekit._integrity.archive import CHUNK, GZIP_MAGIC, ZSTD_MAGIC, is_zstd, plain_chunks, zstd_chunks
from bundlekit._integrity.gzip_reader import gzip_chunks
from bundlekit._util.limits import GIB, Limits

MAX_UNPACKED = 2 * GIB
MAX_DEPTH = 6

_PACKED = re.compile(
    rb"(?P<stream>\x1f\x8b\x08|\x28\xb5\x2f\xfd|\xfd7zXZ\0|BZh[1-9]1AY&SY)|(?P<zip>PK\x03\x04)"
    rb"|(?P<closed>7z\xbc\xaf\x27\x1c|Rar!\x1a\x07|\x04\x22M\x18)|(?P<tar>.{257}ustar(?:\x00|  \x00))",
    re.DOTALL,
)

Members = Iterator[tuple[str, Iterable[bytes]]]


class BudgetExceeded(Exception):
    """More was unpacked than an `UnpackBudget` allows."""


class UnpackBudget:
    """One for all the archives of a bundle, so that many small bombs cost no more than one."""

    def __init__(self, size: int) -> None:
        self.size = self._left = size

    def charge(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise BudgetExceeded

    def charged(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.charge(len(chunk))
            yield chunk


def packed_as(head: bytes) -> re.Match[bytes] | None:
    """The kind of archive that has these first 512 bytes. The `closed` ones, 7-Zip, RAR and LZ4, cannot be opened."""
    # What pzstd writes starts with a skippable frame.
    return _PACKED.match(ZSTD_MAGIC if is_zstd(head) else head)


def packed_members(file: IO[bytes], packed: re.Match[bytes], limits: Limits) -> Members:
    """Each member's name and content, which lasts until the next. A compressed stream has one, named "".

    Whatever is no regular file has no content. Each decoder raises errors of its own.
    """
    if packed["stream"]:
        yield "", _inflated(file, packed["stream"], limits)
    else:
        yield from _zip_members(file) if packed["zip"] else _tar_members(file)


def _inflated(file: IO[bytes], magic: bytes, limits: Limits) -> Iterator[bytes]:
    import bz2
    import lzma

    if magic.startswith(GZIP_MAGIC):
        return gzip_chunks(file)
    if magic == ZSTD_MAGIC:
        return zstd_chunks(file, limits)
    return plain_chunks(bz2.BZ2File(file) if magic.startswith(b"BZh") else lzma.LZMAFile(file))


def _zip_members(file: IO[bytes]) -> Members:
    import zipfile

    def chunks(info: zipfile.ZipInfo) -> Iterator[bytes]:
        with archive.open(info) as member:
            yield from plain_chunks(member)

    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            yield info.filename, chunks(info)


def _tar_members(file: IO[bytes]) -> Members:
    import tarfile

    with tarfile.open(fileobj=file, mode="r:", ignore_zeros=True) as archive:
        for info in archive:
            member = archive.extractfile(info) if info.isreg() else None
            yield info.name, iter(partial(member.read, CHUNK), b"") if member else ()


class Window(NamedTuple):
    """What starts in `data[start:stop]` belongs to this window; the rest is context that its neighbours own."""

    data: bytes
    start: int
    stop: int
    lines_before: int = 0


def windows(chunks: Iterable[bytes], size: int, margin: int, *, count_lines: bool = False) -> Iterator[Window]:
    held: list[bytes] = []
    start = lines = length = 0
    for chunk in chunks:
        held.append(chunk)
        if (length := length + len(chunk)) <= start + size + margin:
            continue
        data, first = b"".join(held), 0
        while len(data) > (stop := first + start + size) + margin:
            yield Window(data[first : stop + margin], start, start + size, lines)
            lines += data.count(b"\n", first, stop - margin) if count_lines else 0
            first, start = stop - margin, margin
        held, length = [data[first:]], len(data) - first
    yield Window(b"".join(held), start, length, lines)
