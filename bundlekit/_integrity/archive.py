"""Recognise an archive by its bytes, and decompress it in small steps, noticing a cut or damaged stream."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Protocol

from bundlekit._findings import delivery_codes as codes
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._integrity.causes import STREAM_CUT, not_an_archive
from bundlekit._integrity.members import Member
from bundlekit._integrity.tar_reader import BLOCK, looks_like_tar, tar_members
from bundlekit._util.limits import Limits, enforce
from bundlekit._util.progress import Meter, Progress
from bundlekit._util.workers import read_ahead

CHUNK = 1 << 20
GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

_LARGEST_BLOCK = 128 << 10
_LARGEST_WINDOW = 1 << 31

_STEP = 4 * CHUNK  # The decoding thread has to wait for the GIL after each step.
_STEPS_AHEAD = 4
ZIP_MAGIC = b"PK\x03\x04"
# gzip, compress, zstd, a skippable frame, zip, xz, bzip2, lz4 and lzip
_ANY_MAGIC = re.compile(
    rb"\x1f[\x8b\x9d]|\x28\xb5\x2f\xfd|[P-_]\*M\x18|PK\x03\x04|\xfd7zXZ|BZh[1-9]1AY&SY|\x04\x22M\x18|LZIP[\0\1]"
)


class Readable(Protocol):
    def read(self, size: int, /) -> bytes:
        """Return `size` bytes; fewer only at the end."""


def is_zstd(head: bytes) -> bool:
    return head.startswith(ZSTD_MAGIC) or _is_skippable(head)


def plain_chunks(stream: Readable) -> Iterator[bytes]:
    return iter(partial(stream.read, CHUNK), b"")


def zstd_chunks(stream: Readable, limits: Limits, step: int = CHUNK) -> Iterator[bytes]:
    """Every frame's content. Raises a Refusal for damage, or for a window past `limits.max_window_size`."""
    magic = stream.read(4)
    while True:
        if magic == ZSTD_MAGIC:
            yield from _zstd_frame(stream, limits, step)
        elif _is_skippable(magic):
            remaining = int.from_bytes(_exactly(stream, 4), "little")
            while remaining:
                remaining -= len(_exactly(stream, min(remaining, CHUNK)))
        elif ZSTD_MAGIC.startswith(magic):
            raise Refusal(STREAM_CUT)
        else:
            return require_padding(magic, stream)
        if not (magic := stream.read(4)):
            return None


def _zstd_frame(stream: Readable, limits: Limits, step: int) -> Iterator[bytes]:
    # zstandard's readers take a cut frame for a whole one, and its decompressobj has no cap on output.
    # Feeding it whole blocks, a few at a time, mends both.
    import zstandard

    header = ZSTD_MAGIC + _exactly(stream, 1)
    try:
        header += _exactly(stream, zstandard.frame_header_size(header + bytes(16)) - len(header))
        frame = zstandard.get_frame_parameters(header)
        enforce(limits, "max_window_size", frame.window_size)
        decoder = zstandard.ZstdDecompressor(max_window_size=_LARGEST_WINDOW).decompressobj(write_size=step + 1)
        decoder.decompress(header)
        last = False
        while not last:
            blocks, last = _zstd_blocks(stream, step // _LARGEST_BLOCK)
            if last and frame.has_checksum:
                blocks += _exactly(stream, 4)
            if chunk := decoder.decompress(blocks):
                yield chunk
    except zstandard.ZstdError as error:
        raise Refusal(codes.ARCHIVE_CORRUPT.at("", f"The zstd stream is damaged ({error}).")) from None
    if not decoder.eof:
        raise Refusal(STREAM_CUT)


def _zstd_blocks(stream: Readable, most: int) -> tuple[bytes, bool]:
    pieces, last = [], False
    for _ in range(most):
        header = _exactly(stream, 3)
        fields = int.from_bytes(header, "little")
        last, is_run, size = bool(fields & 1), fields >> 1 & 3 == 1, fields >> 3
        pieces += [header, _exactly(stream, 1 if is_run else size)]
        if last:
            break
    return b"".join(pieces), last


def _is_skippable(head: bytes) -> bool:
    return head[1:4] == b"\x2a\x4d\x18" and head[0] & 0xF0 == 0x50


def _exactly(stream: Readable, size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise Refusal(STREAM_CUT)
    return data


def require_padding(start: bytes, stream: Readable) -> None:
    if any(start) or any(chunk.count(0) < len(chunk) for chunk in plain_chunks(stream)):
        raise Refusal(codes.ARCHIVE_TRAILING_DATA.at("", "Other data follows the end of the compressed stream."))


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
        with closing(read_ahead(_decompressed(head, stream, limits), _STEPS_AHEAD)) as chunks:
            yield from tar_members(_as_tar(_metered(chunks, stream, meter)))


def _require_one_reading(head: bytes) -> None:
    # GNU tar tries a file as a plain tar first, and bsdtar last, so each would extract other members.
    if _ANY_MAGIC.match(head) and looks_like_tar(head):
        raise Refusal(codes.ARCHIVE_CORRUPT.at("", "The file starts both as a plain tar and as another format."))


def _decompressed(head: bytes, stream: _Counted, limits: Limits) -> Iterator[bytes]:
    if is_zstd(head):
        return zstd_chunks(stream, limits, _STEP)
    if head.startswith(GZIP_MAGIC):
        from bundlekit._integrity.gzip_reader import gzip_chunks

        return gzip_chunks(stream)
    if any(magic.startswith(head) for magic in (ZSTD_MAGIC, GZIP_MAGIC, ZIP_MAGIC)):
        raise Refusal(codes.ARCHIVE_TRUNCATED.at("", "The file is empty, or all but, as after a failed download."))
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
        raise Refusal(not_an_archive(head))
    _require_one_reading(head)
    return chain([head], chunks)
