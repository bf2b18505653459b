"""A tar is refused by name, or lists as `tarfile` lists it. No shortcut or chunking changes that."""

import io
import re
import tarfile
from collections.abc import Iterator
from unittest.mock import patch

from bundlekit._bundle.writer import _tar_pieces
from bundlekit._findings.errors import Refusal
from bundlekit._integrity import tar_reader
from bundlekit._integrity.members import Member, chunks_of, member_name
from bundlekit._integrity.tar_reader import BLOCK, header_checksum, tar_members

WORDS = [b"ustar\x0000", b"ustar  \0", b"9 size=1\n", b"9 path=a\n", b"14 linkpath=a\n", b"GNU.sparse.", b"./", b"\x80"]
_MAGIC, _CHECKSUM = slice(257, 262), slice(148, 156)
_KINDS = {tarfile.SYMTYPE: "l", tarfile.LNKTYPE: "hard link", tarfile.DIRTYPE: "d"}

Listed = list[tuple[str, str, bytes]]


def seeds() -> Iterator[bytes]:
    first = Member("f", "a")
    for member in (Member("x", "é/b", 2, b"hi"), Member("f", "b/c", 1, b"c"), Member("l", "l", 0, b"t" * 101)):
        yield b"".join(filter(None, _tar_pieces([first, member])))[: -2 * BLOCK]
    for style in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        for kind in (tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.LNKTYPE):
            info = tarfile.TarInfo("./" + "d" * 90 + "/" + "n" * 20)
            info.type, info.linkname, info.mtime = kind, "a", 0.5
            yield tarfile.TarInfo("a").tobuf(style) + info.tobuf(style)
    yield tarfile.TarInfo.create_pax_global_header({"comment": "c"}) + tarfile.TarInfo("a").tobuf()
    yield tarfile.TarInfo("cut").tobuf()[:-1] + b"!"


def check(data: bytes) -> str:
    """An input that ends in `!` is taken as it is. Any other gets checksums and an end, or few would get in."""
    archive = data[:-1] if data.endswith(b"!") else _mended(data)
    listed = _ours(archive, len(archive) + 1)
    assert _ours(archive, 300 + len(data) % 1500) == listed
    with patch.object(tar_reader, "_USUAL_HEADER", re.compile(rb"(?!)")):
        assert _ours(archive, len(archive) + 1) == listed
    if isinstance(listed, str):
        return listed.partition(" ")[0]
    # Neither can be a bundle: tarfile refuses a lone global header, and drops the name `/`.
    if listed and all(name != "/" for _, name, _ in listed):
        assert listed == _theirs(archive)
    return "accepted"


def _mended(data: bytes) -> bytes:
    blocks = [bytearray(data[start : start + BLOCK].ljust(BLOCK, b"\0")) for start in range(0, len(data), BLOCK)]
    for block in blocks:
        if block[_MAGIC] == b"ustar" or block[155] == ord(" "):
            block[_CHECKSUM] = b"%06o\0 " % header_checksum(bytes(block))
    return b"".join(blocks) + bytes(2 * BLOCK)


def _ours(archive: bytes, chunk: int) -> Listed | str:
    members = tar_members(archive[start : start + chunk] for start in range(0, len(archive), chunk))
    try:
        found = [(member.kind, member.name, b"".join(chunks_of(member.content))) for member in members]
    except Refusal as refusal:
        return f"{refusal.finding.code} {refusal.finding.message}"
    return [(kind, name, b"" if kind in ("d", "special") else content) for kind, name, content in found]


def _theirs(archive: bytes) -> Listed:
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:", encoding="utf-8") as tar:
        return [_described(tar, info) for info in tar]


def _described(tar: tarfile.TarFile, info: tarfile.TarInfo) -> tuple[str, str, bytes]:
    name = member_name(info.name.encode(errors="surrogateescape"))
    if info.isreg() and info.pax_headers.get("path", info.name).endswith("/"):
        return "d", name, b""  # The format makes this a folder, where tarfile sees an empty file.
    if info.isreg() and (file := tar.extractfile(info)):
        return "x" if info.mode & 0o100 else "f", name, file.read()
    link = info.linkname.encode(errors="surrogateescape") if info.issym() or info.islnk() else b""
    return _KINDS.get(info.type, "special"), name, link
