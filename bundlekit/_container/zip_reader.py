"""A strict zip reader.

zipfile lists the central directory. The members are read here, because it drops modes and links, garbles names
that lack the UTF-8 flag, and overlooks bytes that only another tool would extract.
"""

import os
import stat
import struct
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator
from typing import IO

from bundlekit._container.decompress import CHUNK
from bundlekit._container.member import SMALL, Member, MemberKind, member_name
from bundlekit._core.codes.envelope import (
    ARCHIVE_CORRUPT,
    ARCHIVE_TRAILING_DATA,
    ARCHIVE_TRUNCATED,
    ARCHIVE_UNRECOGNIZED,
)
from bundlekit._core.errors import Refusal
from bundlekit._core.progress import Meter

_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_END_RECORD = b"PK\x05\x06"
_END_RECORD_SIZE = 22
_ENCRYPTED, _HAS_DESCRIPTOR, _UTF8_NAME = 0x1, 0x8, 0x800
_DESCRIPTOR_SIZES = (12, 16, 20, 24)
_IN_ZIP64 = 0xFFFFFFFF
_UNICODE_PATH = 0x7075
_UNIX_SYSTEMS = (3, 19)
_KINDS: dict[int, MemberKind] = {stat.S_IFLNK: "l", stat.S_IFREG: "f", 0: "f"}


def zip_members(file: IO[bytes], meter: Meter) -> Iterator[Member]:
    """The members of the zip in `file`, in the order in which they are stored. Raises a Refusal."""
    infos, directory_start = _directory(file)
    starts = [info.header_offset for info in infos] + [directory_start]
    if starts[0] != 0:
        raise _hidden_bytes() if starts[0] > 0 else _corrupt("a member starts before the file does")
    for info, next_start in zip(infos, starts[1:], strict=True):
        raw_name = _seek_content(file, info, next_start)
        kind, chunks = _kind(info, raw_name), _content(file, info, meter)
        if kind not in ("f", "x") and info.file_size > (SMALL if kind == "l" else 0):
            raise _corrupt(f"{info.filename} is no file but has content")
        content = b"".join(chunks) if info.file_size <= SMALL else chunks
        yield Member(kind, member_name(_true_name(info, raw_name)), info.file_size, content)
        deque(chunks, 0)


def _directory(file: IO[bytes]) -> tuple[list[zipfile.ZipInfo], int]:
    file.seek(max(0, file.seek(0, os.SEEK_END) - (1 << 16) - _END_RECORD_SIZE))
    tail = file.read()
    end = tail.rfind(_END_RECORD)
    if end < 0 or end + _END_RECORD_SIZE > len(tail):
        raise Refusal(ARCHIVE_TRUNCATED.at("", "The zip has no end record, as after an interrupted download."))
    count, comment_size = struct.unpack_from("<10xH8xH", tail, end)
    if any(tail[end + _END_RECORD_SIZE + comment_size :]):
        raise _hidden_bytes()
    try:
        with zipfile.ZipFile(file) as archive:
            infos, start = archive.infolist(), archive.start_dir
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, struct.error) as error:
        raise _corrupt(str(error)) from None
    if count not in (len(infos) & 0xFFFF, 0xFFFF):
        raise _corrupt("its directory has another number of members than it says")
    return sorted(infos, key=lambda info: info.header_offset), start


def _seek_content(file: IO[bytes], info: zipfile.ZipInfo, next_start: int) -> bytes:
    """Check that the member's own header agrees with the directory, and return the bytes of its name."""
    if info.flag_bits & _ENCRYPTED or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        message = f"{info.filename} is encrypted, or compressed by another method than deflate."
        raise Refusal(
            ARCHIVE_UNRECOGNIZED.at("", message, "Archive it again with `bundlekit pack` or plain `zip -ry`.")
        )
    if not info.header_offset < next_start <= file.seek(0, os.SEEK_END):
        raise _corrupt(f"{info.filename} is not where the directory says")
    file.seek(info.header_offset)
    header = file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
    magic, flags, method, crc, stored_size, size, name_size, extra_size = _LOCAL_HEADER.unpack(header)
    raw_name = info.orig_filename.encode("utf-8" if info.flag_bits & _UTF8_NAME else "cp437")
    deferred = flags & _HAS_DESCRIPTOR
    unstated = (_IN_ZIP64, 0) if deferred else (_IN_ZIP64,)
    if not (
        (magic, method, flags & _ENCRYPTED) == (b"PK\x03\x04", info.compress_type, 0)
        and file.read(name_size) == raw_name
        and _unicode_path(file.read(extra_size)) in (None, _unicode_path(info.extra), raw_name)
        and (deferred or crc == info.CRC)
        and stored_size in (info.compress_size, *unstated)
        and size in (info.file_size, *unstated)
    ):
        raise _corrupt(f"the header of {info.filename} disagrees with the directory")
    gap = next_start - file.tell() - info.compress_size
    if gap not in (_DESCRIPTOR_SIZES if deferred else (0,)):
        raise _hidden_bytes() if gap > 0 else _corrupt(f"{info.filename} overlaps the next member")
    return raw_name


def _true_name(info: zipfile.ZipInfo, raw_name: bytes) -> bytes:
    """unzip prefers a second, Unicode name. It may respell a name in a legacy code page, and nothing more."""
    second = _unicode_path(info.extra)
    if second is None or second == raw_name:
        return raw_name
    if _is_utf8(raw_name):
        raise _corrupt(f"{info.filename} has two different names")
    return second


def _is_utf8(raw: bytes) -> bool:
    return raw.decode(errors="ignore").encode() == raw


def _unicode_path(extra: bytes) -> bytes | None:
    names = set()
    while len(extra) >= 4:
        tag, size = struct.unpack_from("<HH", extra)
        if tag == _UNICODE_PATH:
            names.add(extra[9 : 4 + size])
        extra = extra[4 + size :]
    if len(names) > 1:
        raise _corrupt("a member has several names")
    return names.pop() if names else None


def _kind(info: zipfile.ZipInfo, raw_name: bytes) -> MemberKind:
    if raw_name.endswith(b"/"):
        return "d"
    mode = info.external_attr >> 16
    if info.create_system not in _UNIX_SYSTEMS and not stat.S_ISLNK(mode):
        return "f"
    kind = _KINDS.get(stat.S_IFMT(mode), "special")
    return "x" if kind == "f" and mode & stat.S_IXUSR else kind


def _content(file: IO[bytes], info: zipfile.ZipInfo, meter: Meter) -> Iterator[bytes]:
    chunks = _stored(file, info.compress_size, meter)
    crc = size = 0
    try:
        for chunk in _inflated(chunks) if info.compress_type == zipfile.ZIP_DEFLATED else chunks:
            crc, size = zlib.crc32(chunk, crc), size + len(chunk)
            if size > info.file_size:
                break
            yield chunk
    except zlib.error as error:
        raise _corrupt(f"{info.filename} does not decompress ({error})") from None
    if (crc, size) != (info.CRC, info.file_size):
        raise _corrupt(f"{info.filename} fails its checksum")


def _stored(file: IO[bytes], size: int, meter: Meter) -> Iterator[bytes]:
    while size and (chunk := file.read(min(size, CHUNK))):
        size -= len(chunk)
        meter.advance(len(chunk))
        yield chunk


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    while not inflater.eof:
        pending = inflater.unconsumed_tail or next(chunks, b"")
        if chunk := inflater.decompress(pending, CHUNK):
            yield chunk
        elif not pending and not inflater.eof:
            raise zlib.error("it stops early")
    if inflater.unused_data or next(chunks, b""):
        raise _hidden_bytes()


def _corrupt(reason: str) -> Refusal:
    return Refusal(ARCHIVE_CORRUPT.at("", f"The zip is damaged: {reason}."))


def _hidden_bytes() -> Refusal:
    return Refusal(ARCHIVE_TRAILING_DATA.at("", "The zip holds bytes that belong to no member of its directory."))
