"""Decompress gzip in small steps, noticing a cut or damaged stream."""

import zlib
from collections.abc import Iterator

from bundlekit._findings import delivery_codes as codes
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.archive import CHUNK, GZIP_MAGIC, Readable, require_padding
from bundlekit._integrity.causes import STREAM_CUT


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
                raise Refusal(codes.ARCHIVE_CORRUPT.at("", f"The gzip stream is damaged ({error}).")) from None
            if chunk:
                yield chunk
            elif not pending and not inflater.eof:
                raise Refusal(STREAM_CUT)
            pending = inflater.unconsumed_tail
        pending = inflater.unused_data
        pending += stream.read(2) if len(pending) < 2 else b""
        if not pending.startswith(GZIP_MAGIC):
            return require_padding(pending, stream)
