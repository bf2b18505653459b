"""A strict zip reader.

A zip says most things twice, and tools differ in which they believe. zipfile also drops modes and links, and garbles
names that lack the UTF-8 flag. Here every byte belongs to a member or the directory, and both accounts must agree.
"""

import re
import stat
import struct
import zlib
from collections import deque
from collections.abc import Iterator
from typing import IO

from bundlekit._findings.delivery_codes import ARCHIVE_UNRECOGNIZED
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.decompress import CHUNK
from bundlekit._integrity.member import SMALL, Member, MemberKind, member_name
from bundlekit._integrity.names import ENVELOPE
from bundlekit._integrity.tar_reader import leaf_name
from bundlekit._integrity.zip_directory import (
    UNICODE_PATH,
    Record,
    corrupt,
    extra_fields,
    hidden_bytes,
    read_directory,
    widened,
)
from bundlekit._util.progress import Meter

_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_STORED, _DEFLATED = 0, 8
_ENCRYPTED, _HAS_DESCRIPTOR, _UTF8_NAME = 0x41, 0x8, 0x800
_DESCRIPTOR_MAGIC = b"PK\x07\x08"
_DESCRIPTORS = {12: "<III", 16: "<4sIII", 20: "<IQQ", 24: "<4sIQQ"}
_NEWEST_VERSION = 45  # unzip skips a member that needs a later one, or VMS.
_VMS, _UNIX, _MACOS = 2, 3, 19
_CODE_PAGE_SYSTEMS = (0, 6, 11)
_DOS_LABEL_OR_FOLDER = 0x18
_SECOND_MODES = frozenset({0x756E, 0x6C78})  # Extra fields from which unzip or bsdtar can take another file type.
_KINDS: dict[int, MemberKind] = {stat.S_IFLNK: "l", stat.S_IFREG: "f", 0: "f"}
_ENVELOPE = tuple(name.encode() for name in ENVELOPE)
_BEYOND_ASCII = re.compile(rb"[\x80-\xff]+")


def zip_members(file: IO[bytes], meter: Meter) -> Iterator[Member]:
    """The members of the zip in `file`. Raises a Refusal."""
    records, directory_start = read_directory(file)
    starts = [record.offset for record in records] + [directory_start]
    if starts[0]:
        raise hidden_bytes()
    for record, end in sorted(zip(records, starts[1:], strict=True), key=lambda pair: _turn(pair[0])):
        if not record.offset < end <= directory_start:
            raise corrupt(f"{record} is not where the directory says")
        local_extras = _seek_content(file, record, end)
        _require_plain(record, local_extras)
        kind, name, chunks = _kind(record), _true_name(record, local_extras), _content(file, record, meter)
        if kind not in ("f", "x") and record.size > (SMALL if kind == "l" else 0):
            raise corrupt(f"{record} is no file but has content")
        content = b"".join(chunks) if record.size <= SMALL else chunks
        yield Member(kind, member_name(name) if kind == "d" else leaf_name(name), record.size, content)
        deque(chunks, 0)


def _turn(record: Record) -> tuple[int, int]:
    """The topmost envelope goes first, so that the signed sizes are known before anything else is inflated."""
    return (0, record.name.count(b"/")) if record.name.endswith(_ENVELOPE) else (1, 0)


def _seek_content(file: IO[bytes], record: Record, end: int) -> dict[int, bytes]:
    """Check that the member's own header agrees with the directory, and return its extra fields."""
    file.seek(record.offset)
    header = file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
    magic, flags, method, crc, stored_size, size, name_size, extra_size = _LOCAL_HEADER.unpack(header)
    name, extras = file.read(name_size), extra_fields(file.read(extra_size))
    deferred = flags & _HAS_DESCRIPTOR
    numbers = zip(
        (crc, *widened(extras, size, stored_size)), (record.crc, record.size, record.stored_size), strict=True
    )
    if (
        (magic, method, name) != (b"PK\x03\x04", record.method, record.name)
        or (flags ^ record.flags) & (_ENCRYPTED | _HAS_DESCRIPTOR | _UTF8_NAME)
        or any(local != listed and (local or not deferred) for local, listed in numbers)
    ):
        raise corrupt(f"the header of {record} disagrees with the directory")
    start = file.tell()
    gap = end - start - record.stored_size
    if gap not in (_DESCRIPTORS if deferred else (0,)):
        raise hidden_bytes() if gap > 0 else corrupt(f"{record} overlaps the next member")
    if deferred:
        file.seek(end - gap)
        *marks, crc, stored_size, size = struct.unpack(_DESCRIPTORS[gap], file.read(gap).ljust(gap))
        if (crc, stored_size, size) != (record.crc, record.stored_size, record.size) or {*marks} - {_DESCRIPTOR_MAGIC}:
            raise corrupt(f"the descriptor of {record} disagrees with the directory")
        file.seek(start)
    return extras


def _require_plain(record: Record, local_extras: dict[int, bytes]) -> None:
    if record.flags & _ENCRYPTED or record.method not in (_STORED, _DEFLATED):
        raise _unsupported(f"{record} is encrypted, or compressed by another method than deflate.")
    if (
        record.version_needed > _NEWEST_VERSION
        or record.system_needed == _VMS
        or not _SECOND_MODES.isdisjoint((*record.extras, *local_extras))
    ):
        raise _unsupported(f"{record} uses a zip feature that tools extract in different ways.")


def _true_name(record: Record, local_extras: dict[int, bytes]) -> bytes:
    """unzip prefers a second, Unicode name. It may respell a name in a legacy code page, and nothing more."""
    name, field, local = record.name, record.extras.get(UNICODE_PATH), local_extras.get(UNICODE_PATH)
    seconds = {each[5:] for each in (field, local) if each is not None}
    if seconds - {name}:
        binding = b"\1" + zlib.crc32(name).to_bytes(4, "little")
        second = seconds.pop()
        respelt = not _is_utf8(name) and _BEYOND_ASCII.sub(b"\xff", name) == _BEYOND_ASCII.sub(b"\xff", second)
        if not (respelt and field == local == binding + second) or record.flags & _UTF8_NAME:
            raise corrupt(f"{record} has two different names")
        return second
    if record.system in _CODE_PAGE_SYSTEMS and not (name.isascii() or record.flags & _UTF8_NAME or seconds):
        raise _unsupported(f"{record} is named in an unstated Windows code page, so tools spell it in different ways.")
    return name


def _is_utf8(raw: bytes) -> bool:
    return raw.decode(errors="ignore").encode() == raw


def _kind(record: Record) -> MemberKind:
    if record.name.endswith(b"/"):
        return "d"
    mode = record.attributes >> 16
    if record.attributes & _DOS_LABEL_OR_FOLDER or (stat.S_ISLNK(mode) and record.system != _UNIX):
        raise corrupt(f"{record} is a file to some tools, and something else to others")
    if record.system not in (_UNIX, _MACOS):
        return "f"
    kind = _KINDS.get(stat.S_IFMT(mode), "special")
    return "x" if kind == "f" and mode & stat.S_IXUSR else kind


def _content(file: IO[bytes], record: Record, meter: Meter) -> Iterator[bytes]:
    chunks = _stored(file, record.stored_size, meter)
    crc = size = 0
    try:
        for chunk in _inflated(chunks) if record.method == _DEFLATED else chunks:
            crc, size = zlib.crc32(chunk, crc), size + len(chunk)
            if size > record.size:
                break
            yield chunk
    except zlib.error as error:
        raise corrupt(f"{record} does not decompress ({error})") from None
    if (crc, size) != (record.crc, record.size):
        raise corrupt(f"{record} fails its checksum")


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
        raise hidden_bytes()


def _unsupported(message: str) -> Refusal:
    return Refusal(ARCHIVE_UNRECOGNIZED.at("", message, "Archive it again with `bundlekit pack` or plain `zip -ry`."))
