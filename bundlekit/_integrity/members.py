"""An archive's members: how each becomes a listing entry, which are litter, and how many may be read."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Literal

import msgspec
from blake3 import blake3

from bundlekit._integrity.causes import LFS_POINTER
from bundlekit._integrity.listing import Entry
from bundlekit._integrity.snapshot import Store
from bundlekit._util.limits import Limits, enforce, past

MAC_FOLDER = "__MACOSX"

_APPLE_DOUBLE = b"\x00\x05\x16\x07"
_MAGIC = {".DS_Store": b"\x00\x00\x00\x01Bud1", "Thumbs.db": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"}
_FOLDER_ICON = "Icon\r"

LITTER_HEADS = (_APPLE_DOUBLE, *_MAGIC.values())

SMALL = 4 << 20
"""Content up to this size travels as one `bytes`; beyond it, as chunks."""
Content = bytes | Iterator[bytes]
MemberKind = Literal["f", "x", "l", "d", "hard link", "special"]
_TELLING_HEADS = (LFS_POINTER, *LITTER_HEADS)
_MAX_POINTER_SIZE = 1024
SLACK = 64 << 20
"""Past the signed size, this much more is read, so that the changed and extra files can be named."""
MEMBER_COST = 512
"""Without it a flood of empty members would be free."""
_DEFAULTS = Limits()


def is_litter(path: str, head: bytes) -> bool:
    """Whether the file at `path`, whose bytes start with `head`, is what a litter name claims."""
    name = path.rpartition("/")[2]
    if name.startswith("._"):
        return head.startswith(_APPLE_DOUBLE)
    if name in _MAGIC:
        return head.startswith(_MAGIC[name])
    return name == _FOLDER_ICON and not head


class Member(msgspec.Struct, gc=False):
    """A link's content is its target. Chunked content is valid only until the next member is asked for."""

    kind: MemberKind
    name: str
    size: int = 0
    content: Content = b""


def member_name(raw: bytes) -> str:
    """The name without `./` and trailing slashes. Whatever makes it unsafe stays, to be refused later."""
    name = raw.decode("utf-8", "surrogateescape")
    if "./" in name or "//" in name or name.endswith(("/", ".")):
        tidy = "/".join(part for part in name.split("/") if part not in ("", "."))
        return f"/{tidy}" if name.startswith("/") else tidy
    return name


def chunks_of(content: Content) -> Iterable[bytes]:
    return (content,) if isinstance(content, bytes) else content


def digest(kind: str, path: str, content: Content, tree_hashing: bool, store: Store | None) -> Entry:
    """Read `content` once: hash it, and keep it in `store`. `tree_hashing` adds its BLAKE3 digest."""
    if not isinstance(content, bytes):
        return _digest_chunks(kind, path, content, tree_hashing, store)
    entry = Entry(kind, len(content), sha256(content).hexdigest(), path)
    if tree_hashing:
        entry.blake3 = blake3(content).digest()
    if store:
        store.put(entry.sha256, content)
    if kind == "l":
        entry.target = content.decode("utf-8", "surrogateescape")
    elif not content or content.startswith(_TELLING_HEADS):
        entry.litter = is_litter(path, content)
        entry.lfs_pointer = content.startswith(LFS_POINTER) and len(content) <= _MAX_POINTER_SIZE
    return entry


def _digest_chunks(kind: str, path: str, chunks: Iterator[bytes], tree_hashing: bool, store: Store | None) -> Entry:
    sha, blake, size, head = sha256(), blake3(), 0, b""
    for chunk in store.tee(chunks) if store else chunks:
        sha.update(chunk)
        if tree_hashing:
            blake.update(chunk)
        head += chunk[: 16 - len(head)]
        size += len(chunk)
    if store:
        store.name_last(sha.hexdigest(), size)
    blake_digest = blake.digest() if tree_hashing else None
    return Entry(kind, size, sha.hexdigest(), path, blake_digest, litter=is_litter(path, head))


class Tally:
    """Holds a stream of members to the limits."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._files = self._folders = self._size = 0

    def count_folder(self) -> None:
        # A listing has no line for a folder with something in it, so a low limit does not count them.
        self._folders += 1
        if self._folders > max(self._limits.max_entries, _DEFAULTS.max_entries):
            raise past(self._limits, "max_entries")

    def count_file(self, path: str, size: int) -> None:
        limits = self._limits
        self._files += 1
        self._size += size
        if size > limits.max_file_size or self._size > limits.max_total_size or self._files > limits.max_entries:
            enforce(limits, "max_file_size", size, path)
            enforce(limits, "max_total_size", self._size)
            enforce(limits, "max_entries", self._files)


def with_slack(size: int, entries: int) -> int:
    # Each entry may come with folders, and from a Mac with a `._` file of a few kilobytes.
    return size + size // 8 + 16 * MEMBER_COST * entries + SLACK
