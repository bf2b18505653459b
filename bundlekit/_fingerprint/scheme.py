"""The constants of formats/fingerprints-1.md, and which bytes count as text.

Stored files depend on all of these, and the C headers repeat the constants.
"""

import codecs
from collections.abc import Iterable, Iterator

SCHEME = "bundlekit-fingerprints/1"

SHINGLE = 6
WINDOW = 8
SURE_RUN = SHINGLE + WINDOW - 1
"""Two texts that share this many words in a row share a fingerprint."""

PHRASE = 4
"""The words of a shingle that nominates a document as a reworded copy. No stored file depends on it."""

MAX_WORD_LENGTH = 255
WORD_MULTIPLIERS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
SHINGLE_BASE = 0xD1342543DE82EF95

PUNCTUATION = (
    (0x0080, 0x00BF),
    (0x2000, 0x2BFF),
    (0x3000, 0x303F),
    (0xFE00, 0xFE6F),
    (0xFEFF, 0xFF65),
    (0xFFE0, 0xFFFF),
)
IDEOGRAPHS = ((0x2E80, 0x2FFF), (0x3100, 0xA4CF), (0xF900, 0xFAFF), (0x20000, 0x3FFFF))
UNSPACED_LETTERS = ((0x0E00, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF), (0xFF66, 0xFF9F))
UNSPACED_STRIDE = 3

BLIND_SHINGLE = 32
KEYWORDS = (
    *("import", "if", "else", "elif", "for", "while", "return", "break", "continue", "try", "except"),
    *("catch", "finally", "raise", "throw", "class", "lambda", "yield", "await", "in", "not", "and", "or"),
)
LOGIC_MARKS = b".=<>!&*/%?@"
BRACKETS = b"({"
BINDERS = b"=:{"
OPENERS = b"({="
MIN_OPENERS = 2
MAX_IMPORTS = 2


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
