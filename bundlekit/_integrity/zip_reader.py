"""A strict zip reader.

A zip says most things twice, and tools differ in which they believe. zipfile also drops modes and links, and garbles
names that lack the UTF-8 flag. Here every byte belongs to a member or the directory, both accounts must agree, and
the directory must lie exactly where the end records say.
"""

import os
import re
import stat
import struct
import zlib
from collections import deque
from collections.abc import Iterator
from typing import IO

import msgspec

from bundlekit._findings.delivery_codes import (
    ARCHIVE_CORRUPT,
    ARCHIVE_TRAILING_DATA,
    ARCHIVE_TRUNCATED,
    ARCHIVE_UNRECOGNIZED,
)
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.archive import CHUNK
from bundlekit._integrity.listing import ENVELOPE
from bundlekit._integrity.members import SMALL, Member, MemberKind, member_name
from bundlekit._integrity.tar_reader import leaf_name
from bundlekit._util.progress import Meter

IN_ZIP64 = 0xFFFFFFFF
UNICODE_PATH = 0x7075

_ZIP64 = 0x0001
_END = struct.Struct("<4sHHHHIIH")
_END64 = struct.Struct("<4sQ4xIIQQQQ")
_LOCATOR = struct.Struct("<4sIQI")
_RECORD = struct.Struct("<4sxBBBHH4xIIIHHHH2xII")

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


class Record(msgspec.Struct, gc=False):
    """What the directory says of one member. `extras` has the extra fields by tag."""

    name: bytes
    system: int
    version_needed: int
    system_needed: int
    flags: int
    method: int
    crc: int
    stored_size: int
    size: int
    attributes: int
    offset: int
    extras: dict[int, bytes]

    def __str__(self) -> str:
        return self.name.decode("utf-8", "surrogateescape")


def read_directory(file: IO[bytes]) -> tuple[list[Record], int]:
    """The records in the order in which their members are stored, and where the directory starts."""
    count, start, end = _extent(file)
    file.seek(start)
    records = list(_records(file, end))
    # Writers that know no zip64 let the count wrap around.
    if count not in (len(records), len(records) & 0xFFFF) or file.tell() != end:
        raise corrupt("its directory has another number of members than it says")
    return sorted(records, key=lambda record: record.offset), start


def extra_fields(extra: bytes) -> dict[int, bytes]:
    fields: dict[int, bytes] = {}
    start = 0
    while start + 4 <= len(extra):
        tag, size = struct.unpack_from("<HH", extra, start)
        start += 4 + size
        if start > len(extra) or (tag in fields and tag in (_ZIP64, UNICODE_PATH)):
            raise corrupt("an extra field is cut short or given twice")
        fields[tag] = extra[start - size : start]
    return fields


def widened(extras: dict[int, bytes], *numbers: int) -> list[int]:
    """`numbers`, each taken from the zip64 field if its own says so."""
    field = extras.get(_ZIP64, b"")
    wide = iter(struct.unpack_from(f"<{len(field) // 8}Q", field))
    return [next(wide, number) if number == IN_ZIP64 else number for number in numbers]


def corrupt(reason: str) -> Refusal:
    return Refusal(ARCHIVE_CORRUPT.at("", f"The zip is damaged: {reason}."))


def hidden_bytes() -> Refusal:
    return Refusal(ARCHIVE_TRAILING_DATA.at("", "The zip holds bytes that belong to no member of its directory."))


def _extent(file: IO[bytes]) -> tuple[int, int, int]:
    """The directory's count of records, its start and its end."""
    end, (disk, first_disk, count_here, count, size, start) = _end_record(file)
    if wide := _zip64_end_record(file, end):
        end, numbers = wide
        narrow = (disk, first_disk, count_here, count, size, start)
        full = (0xFFFF,) * 4 + (IN_ZIP64,) * 2
        if any(short not in (long, mark) for short, long, mark in zip(narrow, numbers, full, strict=True)):
            raise corrupt("its two end records disagree")
        disk, first_disk, count_here, count, size, start = numbers
    if disk or first_disk or count_here != count:
        raise corrupt("it says that it is one part of several")
    if start + size != end:
        raise hidden_bytes() if start + size < end else corrupt("its directory is not where its end record says")
    return count, start, end


def _end_record(file: IO[bytes]) -> tuple[int, list[int]]:
    tail_start = file.seek(max(0, file.seek(0, os.SEEK_END) - (1 << 16) - _END.size))
    tail = file.read()
    start = tail.rfind(b"PK\x05\x06")
    if 0 <= start <= len(tail) - _END.size:
        _, *numbers, comment_size = _END.unpack_from(tail, start)
        if (end := start + _END.size + comment_size) <= len(tail):
            if any(tail[end:]):
                raise hidden_bytes()
            return tail_start + start, numbers
    raise Refusal(ARCHIVE_TRUNCATED.at("", "The zip has no whole end record, as after an interrupted download."))


def _zip64_end_record(file: IO[bytes], end: int) -> tuple[int, list[int]] | None:
    if (start := end - _LOCATOR.size - _END64.size) < 0:
        return None
    file.seek(start)
    magic, size, *numbers = _END64.unpack(_exactly(file, _END64.size))
    locator_magic, disk, stated_start, disks = _LOCATOR.unpack(_exactly(file, _LOCATOR.size))
    if locator_magic != b"PK\x06\x07":
        return None
    if (magic, size, disk, stated_start) != (b"PK\x06\x06", _END64.size - 12, 0, start) or disks > 1:
        raise corrupt("its zip64 end record is not where it says")
    return start, numbers


def _records(file: IO[bytes], end: int) -> Iterator[Record]:
    while file.tell() < end:
        fields = _RECORD.unpack(_exactly(file, _RECORD.size))
        magic, system, version, system_needed, flags, method, crc, stored_size, size = fields[:9]
        name_size, extra_size, comment_size, disk, attributes, offset = fields[9:]
        if magic != b"PK\x01\x02" or disk not in (0, 0xFFFF):
            raise corrupt("a record of its directory is malformed")
        name, extras = _exactly(file, name_size), extra_fields(_exactly(file, extra_size))
        _exactly(file, comment_size)
        size, stored_size, offset = widened(extras, size, stored_size, offset)
        yield Record(
            name, system, version, system_needed, flags, method, crc, stored_size, size, attributes, offset, extras
        )


def _exactly(file: IO[bytes], size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise corrupt("its directory runs past its end")
    return data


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
