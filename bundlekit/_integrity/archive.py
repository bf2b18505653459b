"""Reading an archive of any kind, known by its bytes and never by its name."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import IO

from bundlekit._findings.delivery_codes import ARCHIVE_CORRUPT, ARCHIVE_TRUNCATED, ARCHIVE_UNRECOGNIZED
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._integrity.batch import BATCH_BYTES
from bundlekit._integrity.causes import LFS_POINTER
from bundlekit._integrity.decompress import (
    CHUNK,
    GZIP_MAGIC,
    ZSTD_MAGIC,
    gzip_chunks,
    is_zstd,
    plain_chunks,
    zstd_chunks,
)
from bundlekit._integrity.member import Member
from bundlekit._integrity.tar_reader import BLOCK, looks_like_tar, tar_members
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Meter, Progress
from bundlekit._util.workers import read_ahead

_STEP = 4 * CHUNK  # The decoding thread has to wait for the GIL after each step.
ZIP_MAGIC = b"PK\x03\x04"
# gzip, compress, zstd, a skippable frame, zip, xz, bzip2, lz4 and lzip
_ANY_MAGIC = re.compile(
    rb"\x1f[\x8b\x9d]|\x28\xb5\x2f\xfd|[P-_]\*M\x18|PK\x03\x04|\xfd7zXZ|BZh[1-9]1AY&SY|\x04\x22M\x18|LZIP[\0\1]"
)
_OTHER_FILES = {
    LFS_POINTER: "a Git LFS pointer; run `git lfs pull`",
    b"\xfd7zXZ\0": "compressed with xz; decompress it first",
    b"BZh": "compressed with bzip2; decompress it first",
    b"7z\xbc\xaf": "a 7-Zip archive; extract it first",
    b"<": "a web page or XML, as when a download link has expired or needs a login",
}


class _Counted:
    """A file whose first bytes were already taken, which counts what is read."""

    def __init__(self, head: bytes, file: IO[bytes]) -> None:
        self._head, self._file, self.position = head, file, 0

    def read(self, size: int) -> bytes:
        if self._head:
            data, self._head = self._head[:size], self._head[size:]
            data += self._file.read(size - len(data))
        else:
            data = self._file.read(size)
        self.position += len(data)
        return data


def archive_members(path: Path, limits: Limits, progress: Progress | None = None) -> Generator[Member, None, None]:
    """Raises a Refusal where the archive cannot be read any further. A tar may come through a pipe."""
    with path.open("rb", CHUNK) as file:
        meter = Meter(progress, "Reading", path.stat().st_size or None)
        head = file.read(BLOCK)
        _require_one_reading(head)
        if head.startswith(ZIP_MAGIC):
            from bundlekit._integrity.zip_reader import zip_members

            if not file.seekable():
                raise UsageError(f"{path}: a zip cannot be read from a pipe. Save it to a file first.")
            yield from zip_members(file, meter)
            return
        stream = _Counted(head, file)
        with closing(read_ahead(_decompressed(head, stream, limits), 3 * BATCH_BYTES // _STEP)) as chunks:
            yield from tar_members(_as_tar(_metered(chunks, stream, meter)))


def _require_one_reading(head: bytes) -> None:
    # GNU tar tries a file as a plain tar first, and bsdtar last, so each would extract other members.
    if _ANY_MAGIC.match(head) and looks_like_tar(head):
        raise Refusal(ARCHIVE_CORRUPT.at("", "The file starts both as a plain tar and as another format."))


def _decompressed(head: bytes, stream: _Counted, limits: Limits) -> Iterator[bytes]:
    if is_zstd(head):
        return zstd_chunks(stream, limits, _STEP)
    if head.startswith(GZIP_MAGIC):
        return gzip_chunks(stream)
    if any(magic.startswith(head) for magic in (ZSTD_MAGIC, GZIP_MAGIC, ZIP_MAGIC)):
        raise Refusal(ARCHIVE_TRUNCATED.at("", "The file is empty, or all but, as after a failed download."))
    return plain_chunks(stream)


def _metered(chunks: Iterator[bytes], stream: _Counted, meter: Meter) -> Iterator[bytes]:
    reported = 0
    for chunk in chunks:
        meter.advance((position := stream.position) - reported)
        reported = position
        yield chunk


def _as_tar(chunks: Iterator[bytes]) -> Iterator[bytes]:
    head = b""
    while len(head) < BLOCK and (chunk := next(chunks, b"")):
        head += chunk
    if not looks_like_tar(head):
        known = (kind for magic, kind in _OTHER_FILES.items() if head.startswith(magic))
        raise Refusal(
            ARCHIVE_UNRECOGNIZED.at("", f"The file is {next(known, 'not a tar or zip archive of any files')}.")
        )
    _require_one_reading(head)
    return chain([head], chunks)
