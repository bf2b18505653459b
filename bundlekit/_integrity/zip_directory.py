"""A zip's central directory. It must lie exactly where the end records say, so that every tool finds this one."""

import os
import struct
from collections.abc import Iterator
from typing import IO

import msgspec

from bundlekit._findings.delivery_codes import ARCHIVE_CORRUPT, ARCHIVE_TRAILING_DATA, ARCHIVE_TRUNCATED
from bundlekit._findings.errors import Refusal

IN_ZIP64 = 0xFFFFFFFF
UNICODE_PATH = 0x7075

_ZIP64 = 0x0001
_END = struct.Struct("<4sHHHHIIH")
_END64 = struct.Struct("<4sQ4xIIQQQQ")
_LOCATOR = struct.Struct("<4sIQI")
_RECORD = struct.Struct("<4sxBBBHH4xIIIHHHH2xII")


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
