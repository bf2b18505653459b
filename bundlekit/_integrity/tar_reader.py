"""A strict tar reader.

Python's tarfile ends its listing in silence at a damaged header or a cut, and never sees what follows the end
marker. Here anything that two tools might read differently is refused.
"""

import re
import struct
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from zlib import adler32

from bundlekit._findings import delivery_codes as codes
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.causes import not_read_in_tar
from bundlekit._integrity.members import SMALL, Member, MemberKind, member_name

BLOCK = 512

_ZEROS = bytes(BLOCK)
_HEADER = struct.Struct("100s8s16x12s12x8sc100s8s80x155s12x")
_POSIX_MAGIC = b"ustar\x0000"
_MAGICS = (_POSIX_MAGIC, b"ustar  \0", bytes(8))
_FILE_TYPES = (b"0", b"\0", b"7")
_OTHER_TYPES: dict[bytes, MemberKind] = {
    b"1": "hard link",
    b"2": "l",
    b"3": "special",
    b"4": "special",
    b"5": "d",
    b"6": "special",
}
_EXTENSION_TYPES = (b"x", b"g", b"L", b"K")
_EXTENSION_RUN = re.compile(rb"g{0,16}(x|L|K|LK|KL)?")
_SPARSE_1 = tuple(b"GNU.sparse." + key for key in (b"major", b"minor", b"name", b"realsize"))
_OVERRIDES = (b"path", b"linkpath", b"size", *_SPARSE_1)
_DECIMAL = re.compile(rb"0|[1-9][0-9]{0,17}")
_SPARSE_KEYS = (b"GNU.sparse.", b"SCHILY.realsize", b"SUN.holesdata")
# GNU tar skips blanks before a key and other tools do not, so no key may start with one.
_PAX_RECORD = re.compile(rb"([1-9][0-9]{0,7}) ([^=\0\s][^=\0]*)=")
# Mode, owner, group, time and device. Where one is no number, tarfile drops this member and all after it in silence.
_UNUSED_FIELDS = ((100, 108), (108, 116), (116, 124), (136, 148), (329, 337), (337, 345))
_UNUSED_NUMBER = re.compile(rb"[\x80\xff].*| *[0-7]* *(?:\0.*)?", re.DOTALL)
# From the mode on: every number in plain octal, and a known magic. One match then stands for a check of each field.
_USUAL_HEADER = re.compile(
    rb"[0-7]{7}\0[0-7]{7}\0[0-7]{7}\0[0-7]{11}\0[0-7]{11}\0[0-7]{6}\0 .{101}ustar(?:\x0000|  \0).{64}[0\0]{16}",
    re.DOTALL,
)
_MAX_EXTENSION_SIZE = 1 << 20
_MAX_PADDING = 64 << 20


class _Bytes:
    """Exact reads from a stream of chunks."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._chunk, self._offset = chunks, b"", 0

    def take(self, size: int) -> bytes:
        start = self._offset
        if start + size > len(self._chunk):
            return b"".join(self._views(size))
        self._offset = start + size
        return self._chunk[start : start + size]

    def pieces(self, size: int) -> Iterator[bytes]:
        return (bytes(view) for view in self._views(size))

    def _views(self, size: int) -> Iterator[memoryview]:
        while size:
            if self._offset == len(self._chunk):
                self._chunk, self._offset = next(self._chunks, b""), 0
                if not self._chunk:
                    message = "The tar stops before its end marker, as after an interrupted download."
                    raise Refusal(codes.ARCHIVE_TRUNCATED.at("", message))
            piece = memoryview(self._chunk)[self._offset : self._offset + size]
            self._offset += len(piece)
            size -= len(piece)
            yield piece

    def rest(self) -> Iterator[bytes]:
        yield self._chunk[self._offset :]
        yield from self._chunks


class _Damage(Exception):
    pass


def looks_like_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar" or (len(head) >= BLOCK and _checksum_holds(head[:BLOCK], head[148:156]))


def leaf_name(raw: bytes) -> str:
    """The name of a member that is no folder. No tool can write `name/.` as the file `name`."""
    if raw.endswith((b"/.", b"/")):
        message = "It is no folder, yet it is named like one."
        raise Refusal(codes.ARCHIVE_UNSAFE_PATH.at(raw.decode("utf-8", "surrogateescape"), message))
    return member_name(raw)


def tar_members(chunks: Iterator[bytes]) -> Iterator[Member]:
    """The members of the tar in `chunks`, none of which is empty. Raises a Refusal."""
    source, last = _Bytes(chunks), ""
    try:
        while found := _next_member(source):
            member, size, unread = found
            last = member.name
            yield member
            if not isinstance(unread, bytes):
                deque(unread, 0)
            _skip_padding(source, size)
        _require_end(source)
    except _Damage as damage:
        # If the compressed stream is what is damaged, its own complaint is the more exact one.
        _all_zeros(source.rest())
        where = f"after {last}" if last else "at its start"
        raise Refusal(codes.ARCHIVE_CORRUPT.at("", f"The tar is damaged {where}: {damage}.")) from None


def _next_member(source: _Bytes) -> tuple[Member, int, Iterable[object]] | None:
    """A member, the size of what is stored for it, and what to drain to get past that."""
    overrides: dict[bytes, bytes] = {}
    extensions = b""
    while (header := source.take(BLOCK)) != _ZEROS:
        name, mode, size_field, checksum, flag, link, magic, prefix = _HEADER.unpack(header)
        usual = _USUAL_HEADER.match(header, 100) and int(checksum[:6], 8) == header_checksum(header)
        if not usual:
            if magic not in _MAGICS or not _checksum_holds(header, checksum):
                raise _Damage("a header fails its checksum")
            if not all(_UNUSED_NUMBER.fullmatch(header, *span) for span in _UNUSED_FIELDS):
                raise _Damage("a header holds an invalid number")
        size = int(size_field[:11], 8) if usual else _number(size_field)
        if flag in _EXTENSION_TYPES:
            extensions += flag
            if size > _MAX_EXTENSION_SIZE or not _EXTENSION_RUN.fullmatch(extensions):
                raise _Damage("its extended headers are too large, too many or of mixed kinds")
            _extend(overrides, flag, source.take(size))
            _skip_padding(source, size)  # GNU tar reads a long name on into it.
            continue

        name = name.partition(b"\0")[0]
        if flag == b"\0" and name.endswith(b"/") and not overrides.get(b"path", name).endswith(b"/"):
            raise _Damage("a member is a file to some tools, and a folder to others")
        if prefix[0]:
            if magic != _POSIX_MAGIC:
                raise _Damage("a header has a name prefix that only some tools would use")
            name = prefix.partition(b"\0")[0] + b"/" + name
        if overrides:
            name = overrides.get(b"path", name)
            size = int(overrides.get(b"size", size))
            if not overrides.keys().isdisjoint(_SPARSE_1):
                # GNU tar takes a header with bytes where star keeps its times for star's, and ignores the keys.
                is_plain = flag == b"0" and magic == _POSIX_MAGIC and (header[475] or not any(header[476:500]))
                if not is_plain or name.endswith(b"/"):
                    raise _Damage("a sparse member is not a plain file to every tool")
                return _sparse_member(source, "x" if _number(mode) & 0o100 else "f", size, overrides)
        if flag in _FILE_TYPES and not name.endswith(b"/"):
            content = source.take(size) if size <= SMALL else source.pieces(size)
            is_executable = mode[4] & 1 if usual else _number(mode) & 0o100
            return Member("x" if is_executable else "f", leaf_name(name), size, content), size, content
        return _other_member(flag, name, size, overrides.get(b"linkpath", link.partition(b"\0")[0])), 0, b""
    if extensions.strip(b"g"):
        raise _Damage("an extended header describes no member")
    return None


def _sparse_member(
    source: _Bytes, kind: MemberKind, stored: int, keys: dict[bytes, bytes]
) -> tuple[Member, int, Iterable[object]]:
    """The pax form 1.0: a map of offsets and lengths, then the data. Its size is the file's, holes included."""
    major, minor, name, size = (keys.get(key, b"") for key in _SPARSE_1)
    if (major, minor) != (b"1", b"0") or not name or not _DECIMAL.fullmatch(size) or b"size" in keys:
        raise Refusal(not_read_in_tar("sparse files of this form"))
    text = bytearray(source.take(BLOCK))
    count, lines = text.partition(b"\n")[0], text.count(b"\n")
    while _DECIMAL.fullmatch(count) and lines <= 2 * int(count) and len(text) < min(stored, _MAX_EXTENSION_SIZE):
        text += (block := source.take(BLOCK))
        lines += block.count(b"\n")
    *numbers, padding = text.split(b"\n")
    if any(padding) or not all(map(_DECIMAL.fullmatch, (count, *numbers))) or len(numbers) != 1 + 2 * int(count):
        raise _Damage("a sparse member's map is malformed")
    regions, end, data = [], 0, 0
    for offset, length in zip(map(int, numbers[1::2]), map(int, numbers[2::2]), strict=True):
        # GNU tar starts each region's data on a new block, and other tools do not.
        if offset < end or (length and data % BLOCK) or not (length or offset in (0, int(size))):
            raise _Damage("a sparse member's regions overlap, are empty, or do not fill their blocks")
        regions.append((offset - end, length))
        end, data = offset + length, data + length
    if not regions or end != int(size) or len(text) + data != stored:
        raise _Damage("a sparse member's map disagrees with its sizes")
    # Holes are made only for a caller who reads them, so a member that is past a limit costs nothing to skip.
    parts = (part for hole, length in regions for part in chain([(hole, b"")], zip(repeat(0), source.pieces(length))))
    content = chain.from_iterable([piece] if piece else _zeros(hole) for hole, piece in parts)
    return Member(kind, leaf_name(name), end, b"".join(content) if end <= SMALL else content), stored, parts


def _zeros(size: int) -> Iterator[bytes]:
    return (bytes(min(SMALL, size - done)) for done in range(0, size, SMALL))


def _other_member(flag: bytes, name: bytes, size: int, link: bytes) -> Member:
    kind = "d" if flag in _FILE_TYPES else _OTHER_TYPES.get(flag)
    if kind is None:
        raise Refusal(not_read_in_tar("old GNU sparse files" if flag == b"S" else f"members of type {chr(flag[0])!a}"))
    if size:
        raise _Damage("a member that is no file claims to have content")
    if kind == "hard link":
        leaf_name(link)
    return Member(kind, member_name(name) if kind == "d" else leaf_name(name), 0, link)


def _skip_padding(source: _Bytes, size: int) -> None:
    if size % BLOCK and not _ZEROS.startswith(source.take(-size % BLOCK)):
        raise _Damage("the padding is not zeros")


def _extend(overrides: dict[bytes, bytes], flag: bytes, data: bytes) -> None:
    if flag in b"LK":
        records = [(b"path" if flag == b"L" else b"linkpath", data.rstrip(b"\0"))]
    else:
        records = list(_pax_records(data))
    for key, value in records:
        if key.startswith(_SPARSE_KEYS) and key not in _SPARSE_1:
            raise Refusal(not_read_in_tar("sparse files of this form"))
        if key in _OVERRIDES:
            if key in overrides or flag == b"g" or (key == b"path" and b"GNU.sparse.name" in overrides):
                raise _Damage(f"a member's {key.decode()} is given twice, or for all members at once")
            if not value or (key == b"size" and not (value.isdigit() and len(value) < 20)):
                raise _Damage(f"an extended header has an invalid {key.decode()}")
            overrides[key] = value


def _pax_records(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = 0
    while start < len(data):
        record = _PAX_RECORD.match(data, start)
        end = start + int(record[1]) if record else start
        if not record or end <= record.end() or data[end - 1 : end] != b"\n":
            raise _Damage("an extended header is malformed")
        yield record[2], data[record.end() : end - 1]
        start = end


def _number(field: bytes) -> int:
    digits = field.rstrip(b"\0 ").lstrip(b" ")
    if not digits.strip(b"01234567") and (digits or not field[0]):
        return int(digits or b"0", 8)
    if field[0] == 0x80:
        return int.from_bytes(field[1:], "big")
    raise _Damage("a header holds an invalid number")


def header_checksum(header: bytes) -> int:
    # Adler-32 starts with 1 + the sum of the bytes, exactly so for 256 of them, and is far quicker than sum().
    return (adler32(header[:148] + b"        " + header[156:256]) & 0xFFFF) + (adler32(header[256:]) & 0xFFFF) - 2


def _checksum_holds(header: bytes, field: bytes) -> bool:
    return field.rstrip(b"\0 ").lstrip(b" ").lstrip(b"0") == b"%o" % header_checksum(header)


def _require_end(source: _Bytes) -> None:
    if source.take(BLOCK) != _ZEROS:
        raise _Damage("a header is blank")
    if not _all_zeros(source.rest()):
        message = "Data follows the tar's end marker, as when two archives are joined."
        raise Refusal(codes.ARCHIVE_TRAILING_DATA.at("", message))


def _all_zeros(chunks: Iterator[bytes]) -> bool:
    """Reads on even once the answer is known, so that a damaged compressed stream gets to say so."""
    size = zeros = 0
    for chunk in chunks:
        size += len(chunk)
        zeros += chunk.count(0)
        if size > _MAX_PADDING:
            return False
    return zeros == size
