"""Which bytes are text. Both sides of a comparison must decide this alike."""

import codecs
from collections.abc import Iterable, Iterator

HEAD_SIZE = 8192


def is_utf16(head: bytes) -> bool:
    return head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def is_binary(head: bytes) -> bool:
    """Whether control characters are too common for text. A stray NUL does not make a source file binary."""
    head = head[:HEAD_SIZE]
    return 0 in head and not is_utf16(head) and len(head.translate(None, bytes(range(9)))) < 0.99 * len(head)


def from_utf16(chunks: Iterable[bytes]) -> Iterator[bytes]:
    return (text.encode() for text in codecs.iterdecode(chunks, "utf-16", "replace"))


def as_utf8(content: bytes) -> bytes:
    return b"".join(from_utf16([content])) if is_utf16(content) else content
