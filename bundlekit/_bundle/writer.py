"""Writing members as the canonical .tar.zst or as a zip. The same members always give the same bytes."""

import stat
import struct
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING

from bundlekit._integrity import batch
from bundlekit._integrity.decompress import CHUNK
from bundlekit._integrity.member import Member, chunks_of
from bundlekit._integrity.tar_reader import BLOCK, header_checksum

if batch.COMPILED:
    from bundlekit._integrity import _batch
if TYPE_CHECKING:
    import zstandard

_MODES = {"f": 0o644, "x": 0o755, "l": 0o777, "d": 0o755}
_TAR_TYPES = {"f": b"0", "x": b"0", "l": b"2", "d": b"5"}
_ZIP_TYPES = {"f": stat.S_IFREG, "x": stat.S_IFREG, "l": stat.S_IFLNK, "d": stat.S_IFDIR}
_HEADER = struct.Struct("100s8s8s8s12s12s8sc100s8s247x")
_FIELD_SIZE = 100
_MAX_OCTAL_SIZE = 8**11 - 1
_ZSTD_LEVEL = 3
_LEAST_FRAME = 256 << 20

FRAME_CUT = Member("special", "")


def tar_zst_chunks(members: Iterable[Member], jobs: int, *, long_window: bool = False) -> Iterator[bytes]:
    """A `FRAME_CUT` among the members ends the zstd frame, if that has had time to use its window."""
    # Any number of threads from 1 up gives the same bytes; 0 gives others.
    compressor, in_frame = _compressor(jobs, long_window), 0
    pending = bytearray()
    for piece in _tar_pieces(members):
        if piece is None:
            if in_frame >= _LEAST_FRAME:
                yield compressor.compress(pending) + compressor.flush()
                compressor, in_frame, pending = _compressor(jobs, long_window), 0, bytearray()
            continue
        pending += piece
        in_frame += len(piece)
        if len(pending) >= CHUNK:
            yield compressor.compress(pending)
            pending.clear()
    yield compressor.compress(pending) + compressor.flush()


class TarGauge:
    """Tells, a little on the high side, how large members would be as a .tar.zst with the long window."""

    def __init__(self) -> None:
        self._compressor, self.size = _compressor(0, long_window=True), 0

    def add(self, members: Iterable[Member]) -> None:
        import zstandard

        self.size += sum(len(self._compressor.compress(piece)) for piece in _tar_pieces(members) if piece)
        self.size += len(self._compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))


class ZipGauge:
    def __init__(self) -> None:
        self.size = 0

    def add(self, members: Iterable[Member]) -> None:
        with tempfile.TemporaryFile() as file:
            write_zip(members, file)
            self.size += file.seek(0, 2)


def _compressor(threads: int, long_window: bool) -> "zstandard.ZstdCompressionObj":
    import zstandard

    # Tasks that share a repo then cost almost nothing. Stock tar refuses a longer window.
    distance = {"window_log": 27, "enable_ldm": True, "job_size": 32 << 20} if long_window else {}
    parameters = zstandard.ZstdCompressionParameters(
        compression_level=_ZSTD_LEVEL, write_checksum=1, threads=threads, **distance
    )
    return zstandard.ZstdCompressor(compression_params=parameters).compressobj()


def write_zip(members: Iterable[Member], file: IO[bytes]) -> None:
    import zipfile

    with zipfile.ZipFile(file, "w") as archive:
        for member in (member for member in members if member is not FRAME_CUT):
            info = zipfile.ZipInfo(member.name + "/" * (member.kind == "d"))
            info.create_system = 3  # Unix: without it unzip ignores the mode.
            info.external_attr = (_ZIP_TYPES[member.kind] | _MODES[member.kind]) << 16
            info.compress_type = zipfile.ZIP_DEFLATED if member.kind in "fx" else zipfile.ZIP_STORED
            info.file_size = member.size
            with archive.open(info, "w") as entry:
                entry.writelines(chunks_of(member.content))


def _tar_pieces(members: Iterable[Member]) -> Iterator[bytes | None]:
    for member in members:
        if member is FRAME_CUT:
            yield None
            continue
        name = member.name.encode() + b"/" * (member.kind == "d")
        if member.kind in "fx":
            yield _headers(member.kind, name, member.size, b"")
            yield from chunks_of(member.content)
            yield bytes(-member.size % BLOCK)
        else:
            yield _headers(member.kind, name, 0, b"".join(chunks_of(member.content)))
    yield bytes(2 * BLOCK)


def _headers(kind: str, name: bytes, size: int, link: bytes) -> bytes:
    records = b""
    if len(name) > _FIELD_SIZE or not name.isascii():
        records += _pax_record(b"path", name)
    if len(link) > _FIELD_SIZE or not link.isascii():
        records += _pax_record(b"linkpath", link)
    if size > _MAX_OCTAL_SIZE:
        records, size = records + _pax_record(b"size", b"%d" % size), 0
    header = _header(name, _MODES[kind], size, _TAR_TYPES[kind], link)
    if not records:
        return header
    return _header(b"PaxHeader", 0o644, len(records), b"x", b"") + records + bytes(-len(records) % BLOCK) + header


def _header(name: bytes, mode: int, size: int, flag: bytes, link: bytes) -> bytes:
    if batch.COMPILED:
        return _batch.tar_header(name, mode, size, flag, link)
    nobody, epoch = b"0" * 7, b"0" * 11
    block = _HEADER.pack(name, b"%07o" % mode, nobody, nobody, b"%011o" % size, epoch, b"", flag, link, b"ustar\x0000")
    return b"%b%06o\0 %b" % (block[:148], header_checksum(block), block[156:])


def _pax_record(key: bytes, value: bytes) -> bytes:
    body = b" %b=%b\n" % (key, value)
    digits = len(str(len(body) + len(str(len(body)))))
    return b"%d%b" % (len(body) + digits, body)
