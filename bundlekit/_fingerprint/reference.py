"""The fingerprint scheme in Python and NumPy. The C kernel is tested against it, and it stands in without one.

It has three parts: fingerprints of words, identifier-blind fingerprints of code, and views of a document without its
markup or line prefixes. Views are fingerprinted beside the document, so a wrong guess loses nothing.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import groupby, pairwise, starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bundlekit._fingerprint import scheme
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes, Indexes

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

_NAME, _STRING, _IMPORT = ord("a"), ord('"'), 128
_DULL = np.uint64(2**64 - 1)
_KEYWORDS = {word.encode(): _IMPORT + number for number, word in enumerate(scheme.KEYWORDS)}
_LOGIC = [*scheme.LOGIC_MARKS, *range(_IMPORT + 1, _IMPORT + len(_KEYWORDS))]
_BLIND_ESCAPE = re.compile(rb"\\++(?:u([0-9a-fA-F]{4})|([nr])|([bft])|)")
_SIGNIFICANT = rb"""\w$"'`#/*+\-|:)\]}(\[{,.=<>!&%?@"""
_PIECE = re.compile(
    rb"(?P<word>[A-Za-z_$][\w$]*)|(?P<feed>[\n\r])|[0-9][\w$]*\.?|(?:#|//)[^\n\r]*|/\*[^\n\r]*?(?:\*/|(?![^\n\r]))"
    rb"""|(?P<string>"[^"\n\r]*"?|'[^'\n\r]*'?|`[^`\n\r]*`?)|(?P<mark>[%s])""" % _SIGNIFICANT
)
_COMMENT_LINE = re.compile(rb"\*/|\*(?![%s])[^\n\r]*?(?:\*/|(?![^\n\r]))" % _SIGNIFICANT)
_DOCSTRING = re.compile(rb"""("{3}|'{3}).*?(?:\1|\Z)""", re.DOTALL)

_REACH = 1024
_LONG_LINE = 200
_HEAD = 255
_FEWEST_LINES, _MANY_LINES = 6, 32
# Most of a corpus is in long texts, where ordinary code often has short runs.
_LONG_TEXT, _FEWEST_IN_LONG_TEXT = 100, 10
_ENTITY = rb"&(?:(lt|gt|amp|quot|apos|nbsp)|#([0-9]{1,7})|#[xX]([0-9a-fA-F]{1,6}));"
_CLUE = re.compile(_ENTITY + rb"|(?i:<(?:br|\\?/(?:span|font|code|pre|div|td|li))(?![a-z0-9]))")
_MARKUP = re.compile(_ENTITY + rb"|<\\?/?([A-Za-z][A-Za-z0-9]*+)[^<>]*+>")
_NAMED = {b"lt": b"<", b"gt": b">", b"amp": b"&", b"quot": b'"', b"apos": b"'", b"nbsp": b" "}
_BLOCKS = (b"br", b"div", b"li", b"p", b"pre", b"tr")
_ESCAPED_FEED = re.compile(rb"\\++(n?)")
_WORD = re.compile(rb"\\t|([\w\x80-\xff]+)")
_LABEL = re.compile(rb"[0-9]|[0-9A-Z_]+\Z|(?=[a-f]*[0-9])[0-9a-f]+\Z|(?i:trac|debu|info|noti|warn|erro|crit|fata)")
_FIELD = re.compile(rb"(?s)(.*?)(-[0-9]+-|:[0-9]+:|[:|)\]>\t])")
_DIGITS = re.compile(rb"[0-9]+")
_NUMBER = re.compile(rb"(?<![0-9a-z_\x80-\xff])[0-9]")
_LETTER = re.compile(rb"[A-Za-z\x80-\xff]")


class Located(NamedTuple):
    """A text's fingerprints in order, repeats included, with the lines that each one's words lie on."""

    values: Hashes
    first_lines: Indexes
    last_lines: Indexes


def fingerprint(text: bytes) -> tuple[Hashes, int]:
    """The sorted, distinct fingerprints of `text`, and its number of words."""
    words, _ = _words(fold(text))
    return np.unique(window_minima(shingle_hashes(words))), len(words)


def all_shingles(text: bytes) -> Hashes:
    return np.unique(ordered_shingles(text))


def ordered_shingles(text: bytes) -> Hashes:
    """One for each word that starts a shingle, repeats included."""
    return shingle_hashes(word_hashes(text))


def word_hashes(text: bytes) -> Hashes:
    return _words(fold(text))[0]


def locate(text: bytes) -> Located:
    folded = fold(text)
    words, starts = _words(folded)
    shingles = shingle_hashes(words)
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
        hashes = mixed(hashes + part, multiplier)
    return hashes, starts - 8


def mixed(values: Hashes, multiplier: int) -> Hashes:
    values = values * np.uint64(multiplier)
    return values ^ values >> np.uint64(32)


def shingle_hashes(words: Hashes, length: int = scheme.SHINGLE) -> Hashes:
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


def blind_fingerprint(text: bytes) -> Hashes:
    """Sorted and distinct."""
    found = np.frombuffer(_blind_tokens(text), np.uint8)
    if len(found) < scheme.BLIND_SHINGLE + scheme.WINDOW - 1:
        return NO_HASHES
    first, second, _ = scheme.WORD_MULTIPLIERS
    shingles = mixed(shingle_hashes(mixed(found.astype(np.uint64), first), scheme.BLIND_SHINGLE), second)
    values = np.unique(window_minima(np.where(_is_telling(found), shingles, _DULL)))
    kept: Hashes = values[values != _DULL]
    return kept


def _blind_tokens(text: bytes) -> bytes:
    text = _BLIND_ESCAPE.sub(_unescaped, text)
    found, at, in_margin = bytearray(1), 0, True
    while piece := _PIECE.search(text, at):
        at = piece.end()
        if piece.lastgroup in (None, "feed"):
            in_margin = in_margin or piece.lastgroup == "feed"
        elif in_margin and piece[0] in b"+-|:":
            continue
        elif in_margin and (comment := _COMMENT_LINE.match(text, piece.start())):
            at = comment.end()
        elif found[-1] in b":\0" and (docstring := _DOCSTRING.match(text, piece.start())):
            at, in_margin = docstring.end(), False
        else:
            _add(found, piece)
            in_margin = False
    return bytes(found[1:])


def _add(found: bytearray, piece: re.Match[bytes]) -> None:
    if piece.lastgroup == "word":
        token = _NAME if found[-1] == ord(".") else _KEYWORDS.get(piece[0], _NAME)
    else:
        token = _STRING if piece.lastgroup == "string" else piece[0][0]
    if token == found[-1] == _STRING or (found[-1] == ord(",") and token in b")]}"):
        found.pop()
    found.append(token)


def _unescaped(match: re.Match[bytes]) -> bytes:
    unit, feed, blank = match.groups()
    if unit:
        return bytes([point]) if (point := int(unit, 16)) < 0x80 else b" "
    return b"\n" if feed else b" " if blank else b""


def _is_telling(found: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """For each shingle, whether it looks like logic and not like data, imports or prose."""

    def count(*wanted: int) -> Indexes:
        sums = np.concatenate([[0], np.cumsum(np.isin(found, wanted))])
        counts: Indexes = sums[scheme.BLIND_SHINGLE :] - sums[: -scheme.BLIND_SHINGLE]
        return counts

    fewest = np.minimum.reduce([count(*_LOGIC), count(*scheme.BRACKETS), count(*scheme.BINDERS)])
    telling: NDArray[np.bool_] = (fewest > 0) & (count(*scheme.OPENERS) >= scheme.MIN_OPENERS)
    return telling & (count(_IMPORT) <= scheme.MAX_IMPORTS)


class _Unit(NamedTuple):
    """A word or a field at the start of a line. One that `varies`, as a time does, agrees with any other such."""

    text: bytes
    separator: bytes
    varies: bool
    end: int


def views_of(text: bytes) -> Iterator[bytes]:
    yield from _without_prefixes(text)
    for start, stop in _marked_up(text):
        yield (plain := _MARKUP.sub(_plain, text[start:stop]))
        yield from _without_prefixes(plain)


def numbers_view(text: bytes) -> bytes:
    """Each run of digits as a word, and nothing else."""
    return b"".join(b" n" + digits for digits in _DIGITS.findall(text))


def _marked_up(text: bytes) -> list[list[int]]:
    stretches: list[list[int]] = []
    for clue in _CLUE.finditer(text):
        if not stretches or clue.start() - _REACH > stretches[-1][1]:
            stretches.append([max(0, clue.start() - _REACH), 0])
        stretches[-1][1] = clue.start() + _REACH
    return stretches


def _plain(markup: re.Match[bytes]) -> bytes:
    name, decimal, hexadecimal, tag = markup.groups()
    if tag:
        return b"\n" if tag.lower() in _BLOCKS else b" "
    if name:
        return _NAMED[name]
    point = int(decimal) if decimal else int(hexadecimal, 16)
    return b" " if point > 0x10FFFF or 0xD800 <= point <= 0xDFFF else chr(point).encode()


def _lines(text: bytes) -> Iterator[tuple[int, bytes]]:
    """Where each line that is not empty starts, and its head. Only a long one may be a JSON string of lines."""
    start = 0
    for line in text.split(b"\n"):
        escapes = _ESCAPED_FEED.finditer(line if len(line) > _LONG_LINE else b"")
        bounds = [0, *(bound for escape in escapes if escape[1] for bound in escape.span()), len(line)]
        for first, stop in zip(bounds[::2], bounds[1::2], strict=True):
            if (head := line[first:stop][:_HEAD]) not in (b"", b"\r", b"\\r"):
                yield start + first, head
        start += len(line) + 1


def _leading_words(head: bytes) -> Iterator[_Unit]:
    return (_Unit(word[1], b"", bool(_LABEL.match(word[1])), word.end()) for word in _WORD.finditer(head) if word[1])


def _leading_fields(head: bytes) -> Iterator[_Unit]:
    at = len(head) - len(head.lstrip(b" \t"))
    while field := _FIELD.match(head, at):
        at, separator = field.end(), field[2] if len(field[2]) == 1 else b":"
        yield _Unit(field[1], separator, separator in b"]|" or bool(_NUMBER.search(field[1])), at)


def _agreement(ours: Iterator[_Unit], theirs: Iterator[_Unit]) -> int:
    count = 0
    for one, other in zip(ours, theirs, strict=False):
        if one.separator != other.separator or not ((one.varies and other.varies) or one.text == other.text):
            break
        count += 1
    return count


def _without_prefixes(text: bytes) -> Iterator[bytes]:
    """Views of each run of lines that start alike. Lines may agree beyond their prefix, so there are three guesses."""
    lines = [*_lines(text), (len(text), b"")]
    fewest = _FEWEST_IN_LONG_TEXT if len(lines) > _LONG_TEXT else _FEWEST_LINES
    for units in (_leading_words, _leading_fields):
        pairs = ((units(one), units(other)) for (_, one), (_, other) in pairwise(lines))
        first = 0
        for agrees, run in groupby(starmap(_agreement, pairs), bool):
            agreed = list(run)
            if agrees and len(agreed) + 1 >= fewest:
                guesses = [_prefix_lengths(agreed, window) for window in (_FEWEST_LINES, _MANY_LINES)]
                for counts in dict.fromkeys([*guesses, (1,) * (len(agreed) + 1)]):
                    yield from _stripped(text, lines[first : first + len(counts) + 1], units, counts)
            first += len(agreed)


def _prefix_lengths(agreed: list[int], window: int) -> tuple[int, ...]:
    """For each line, the most units that all the lines of some window around it share."""
    pairs = min(window - 1, len(agreed))
    shared = [min(agreed[first : first + pairs]) for first in range(len(agreed) - pairs + 1)]
    return tuple(max(shared[max(0, line - pairs) : line + 1]) for line in range(len(agreed) + 1))


def _stripped(
    text: bytes, lines: list[tuple[int, bytes]], units: Callable[[bytes], Iterator[_Unit]], counts: tuple[int, ...]
) -> Iterator[bytes]:
    """Nothing where the prefixes are only numbers and marks, which give no words."""
    prefixes = [head[: list(units(head))[count - 1].end] for (_, head), count in zip(lines, counts, strict=False)]
    if any(map(_LETTER.search, prefixes)):
        bounds = pairwise(start for start, _ in lines)
        yield b"".join(text[start + len(prefix) : stop] for (start, stop), prefix in zip(bounds, prefixes, strict=True))
