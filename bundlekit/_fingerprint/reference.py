"""The fingerprint scheme in NumPy: the definition that the C kernel is tested against, and its stand-in."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bundlekit._fingerprint import scheme
from bundlekit._fingerprint.arrays import Hashes, Indexes

_ESCAPE = re.compile(
    rb"\\\\*+(?:u([dD][89abAB][0-9a-fA-F]{2})\\++u([dD][c-fC-F][0-9a-fA-F]{2})"
    rb"|u([0-9a-fA-F]{4})|[bfnrt]|(?=([\x80-\xff]))|)"
)
_CHARACTER = re.compile(
    rb"\xc2[\x80-\xbf]|\xe0[\xa0-\xbf][\x80-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]{2}|\xf0[\xa0-\xbf][\x80-\xbf]{2}"
)
_ESCAPE_OR_CHARACTER = re.compile(_ESCAPE.pattern + b"|" + _CHARACTER.pattern)
_FOLDED = bytes(
    byte if byte >= 0x80 or byte == 10 else ord(chr(byte).lower()) if re.match(r"\w", chr(byte)) else 32
    for byte in range(256)
)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


class Located(NamedTuple):
    """A text's fingerprints in order, repeats included, with the lines that each one's words lie on."""

    values: Hashes
    first_lines: Indexes
    last_lines: Indexes


def fingerprint(text: bytes) -> tuple[Hashes, int]:
    """The sorted, distinct fingerprints of `text`, and its number of words."""
    words, _ = _words(fold(text))
    return np.unique(window_minima(rolled(words))), len(words)


def all_shingles(text: bytes) -> Hashes:
    return np.unique(ordered_shingles(text))


def ordered_shingles(text: bytes) -> Hashes:
    """One for each word that starts a shingle, repeats included."""
    return rolled(word_hashes(text))


def word_hashes(text: bytes) -> Hashes:
    return _words(fold(text))[0]


def locate(text: bytes) -> Located:
    folded = fold(text)
    words, starts = _words(folded)
    shingles = rolled(words)
    if not len(shingles):
        return Located(shingles, starts[:0], starts[:0])
    windows = np.lib.stride_tricks.sliding_window_view(shingles, min(scheme.WINDOW, len(shingles)))
    chosen = np.unique(windows.argmin(axis=1) + np.arange(len(windows)))
    lines = 1 + np.searchsorted(np.flatnonzero(np.frombuffer(folded, np.uint8) == 10), starts)
    first, last = lines[chosen], lines[chosen + scheme.SHINGLE - 1]
    # The few words outside the outermost fingerprints belong with them.
    first[0], last[-1] = lines[0], lines[-1]
    return Located(shingles[chosen], first, last)


def fold(text: bytes) -> bytes:
    """Lower-case words between spaces. Line feeds stay, and none is added, so that lines can be counted."""
    return (_ESCAPE if text.isascii() else _ESCAPE_OR_CHARACTER).sub(_replacement, text).translate(_FOLDED)


def _replacement(match: re.Match[bytes]) -> bytes:
    high, low, single, before_high_byte = match.groups()
    if high:
        return _spelling(0x10000 + ((int(high, 16) - 0xD800) << 10) + int(low, 16) - 0xDC00)
    if single:
        return _spelling(int(single, 16))
    if match[0].startswith(b"\\"):
        return b"" if before_high_byte else b" "
    return _spelling(ord(match[0].decode()))


@lru_cache(1 << 14)
def _spelling(point: int) -> bytes:
    def among(*ranges: tuple[int, int]) -> bool:
        return any(first <= point <= last for first, last in ranges)

    if point == 10 or among((0xD800, 0xDFFF), *scheme.PUNCTUATION):
        return b" "
    encoded = chr(point).encode()
    if among(*scheme.IDEOGRAPHS):
        return b" " + encoded + b" "
    return encoded + b" " if among(*scheme.UNSPACED_LETTERS) and point % scheme.UNSPACED_STRIDE == 0 else encoded


def _words(folded: bytes) -> tuple[Hashes, Indexes]:
    """Each word's hash, and where it starts."""
    padded = bytes(8) + folded + bytes(8)
    data = np.frombuffer(padded, np.uint8)
    in_word = data > 32
    edges = np.flatnonzero(in_word[1:] != in_word[:-1]) + 1
    kept = data[edges[::2]] > ord("9")
    starts, ends = edges[::2][kept], edges[1::2][kept]
    lengths = ends - starts
    eight_at: Hashes = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    head = eight_at[starts] & _LOW_BYTES[np.minimum(lengths, 8)]
    tail = eight_at[ends - 8] * (lengths > 8)
    parts = head, tail, np.minimum(lengths, scheme.MAX_WORD_LENGTH).astype(np.uint64)
    hashes = np.zeros(len(starts), np.uint64)
    for part, multiplier in zip(parts, scheme.WORD_MULTIPLIERS, strict=True):
        hashes = stirred(hashes + part, multiplier)
    return hashes, starts - 8


def stirred(values: Hashes, multiplier: int) -> Hashes:
    values = values * np.uint64(multiplier)
    return values ^ values >> np.uint64(32)


def rolled(words: Hashes, length: int = scheme.SHINGLE) -> Hashes:
    """The hash of each shingle."""
    count = max(0, len(words) - length + 1)
    hashes = np.zeros(count, np.uint64)
    for offset in range(length):
        hashes = hashes * np.uint64(scheme.SHINGLE_BASE) + words[offset : offset + count]
    return hashes


def window_minima(shingles: Hashes) -> Hashes:
    width = min(scheme.WINDOW, len(shingles))
    count = len(shingles) - width + 1
    minima = shingles[:count]
    for offset in range(1, width):
        minima = np.minimum(minima, shingles[offset : offset + count])
    return minima
