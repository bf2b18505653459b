"""Git's binary patches: deflated, in base 85, and either the whole file or a delta."""

import base64
import hashlib
import string
import zlib
from collections.abc import Iterator

from bundlekit._task.patches.model import BinaryBlock, Budget, FilePatch, PatchError

_LENGTH_LETTERS = (string.ascii_uppercase + string.ascii_lowercase).encode()
_HASH_BY_DIGITS = {40: "sha1", 64: "sha256"}
_DAMAGED = "Its binary data is damaged."


def decode_line(line: bytes) -> bytes:
    length = _LENGTH_LETTERS.find(line[:1]) + 1
    if not length or len(line) - 2 != (length + 3) // 4 * 5:
        raise PatchError(_DAMAGED)
    try:
        return base64.b85decode(line[1:-1])[:length]
    except ValueError:
        raise PatchError(_DAMAGED) from None


def apply_binary(file: FilePatch, block: BinaryBlock, old: bytes, budget: Budget) -> bytes:
    if len(file.old_id) not in _HASH_BY_DIGITS or len(file.new_id) != len(file.old_id):
        raise PatchError("A binary change needs an `index` line with both ids in full.")
    if file.old_path and not _has_id(old, file.old_id):
        raise PatchError("The binary change was made from other content.")
    if file.new_path is None:
        return b""
    new = _inflated(block, budget)
    if block.is_delta:
        try:
            new = _from_delta(old, iter(new), budget)
        except StopIteration:
            raise PatchError(_DAMAGED) from None
    if not _has_id(new, file.new_id):
        raise PatchError("The binary change does not give the content that its `index` line names.")
    return new


def _has_id(content: bytes, blob_id: str) -> bool:
    digest = hashlib.new(_HASH_BY_DIGITS[len(blob_id)], b"blob %d\0" % len(content), usedforsecurity=False)
    digest.update(content)
    return digest.hexdigest() == blob_id


def _inflated(block: BinaryBlock, budget: Budget) -> bytes:
    budget.spend(block.size)
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(block.deflated, block.size + 1)
    except zlib.error:
        raise PatchError(_DAMAGED) from None
    if len(data) != block.size or not inflater.eof:
        raise PatchError(_DAMAGED)
    return data


def _from_delta(old: bytes, delta: Iterator[int], budget: Budget) -> bytes:
    old_size, new_size = _varint(delta), _varint(delta)
    budget.spend(new_size)
    new = bytearray()
    for opcode in delta:
        if opcode & 0x80:
            start, length = _sparse_int(delta, opcode, 4), _sparse_int(delta, opcode >> 4, 3) or 0x10000
            piece = old[start : start + length]
        else:
            piece, length = bytes([next(delta) for _ in range(opcode)]), opcode
        budget.spend(lines=2 + (0 if opcode & 0x80 else length // 8))
        if not piece or len(piece) != length or len(new) + length > new_size:
            raise PatchError(_DAMAGED)
        new += piece
    if (len(old), len(new)) != (old_size, new_size):
        raise PatchError(_DAMAGED)
    return bytes(new)


def _varint(delta: Iterator[int]) -> int:
    value = 0
    for shift in range(0, 63, 7):
        byte = next(delta)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise PatchError(_DAMAGED)


def _sparse_int(delta: Iterator[int], present: int, width: int) -> int:
    """A little-endian number whose zero bytes are left out. `present` has a bit for each byte."""
    return int.from_bytes([next(delta) if present >> index & 1 else 0 for index in range(width)], "little")
