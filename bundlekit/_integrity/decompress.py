"""Decompression that notices a cut or damaged stream, and never returns more than a few megabytes at once."""

import zlib
from collections.abc import Iterator
from functools import partial
from typing import Protocol

from bundlekit._findings.delivery_codes import ARCHIVE_CORRUPT, ARCHIVE_TRAILING_DATA, ARCHIVE_TRUNCATED
from bundlekit._findings.errors import Refusal
from bundlekit._util.limits import Limits, enforce

CHUNK = 1 << 20
GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

_LARGEST_BLOCK = 128 << 10
_LARGEST_WINDOW = 1 << 31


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
            raise _truncated()
        else:
            return _require_padding(magic, stream)
        if not (magic := stream.read(4)):
            return None


def gzip_chunks(stream: Readable) -> Iterator[bytes]:
    """Every member's content. Raises a Refusal for damage."""
    pending = b""
    while True:
        inflater = zlib.decompressobj(wbits=31)
        while not inflater.eof:
            pending = pending or stream.read(CHUNK // 4)
            try:
                chunk = inflater.decompress(pending, CHUNK)
            except zlib.error as error:
                raise Refusal(ARCHIVE_CORRUPT.at("", f"The gzip stream is damaged ({error}).")) from None
            if chunk:
                yield chunk
            elif not pending and not inflater.eof:
                raise _truncated()
            pending = inflater.unconsumed_tail
        pending = inflater.unused_data
        pending += stream.read(2) if len(pending) < 2 else b""
        if not pending.startswith(GZIP_MAGIC):
            return _require_padding(pending, stream)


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
        raise Refusal(ARCHIVE_CORRUPT.at("", f"The zstd stream is damaged ({error}).")) from None
    if not decoder.eof:
        raise _truncated()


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
        raise _truncated()
    return data


def _require_padding(start: bytes, stream: Readable) -> None:
    if any(start) or any(chunk.count(0) < len(chunk) for chunk in plain_chunks(stream)):
        raise Refusal(ARCHIVE_TRAILING_DATA.at("", "Other data follows the end of the compressed stream."))


def _truncated() -> Refusal:
    return Refusal(ARCHIVE_TRUNCATED.at("", "The compressed stream stops early, as after an interrupted download."))
