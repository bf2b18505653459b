"""A corpus document with its markup or its line prefixes taken off: the definition of kernel/views.h.

Views are fingerprinted beside the document itself, so a wrong guess loses nothing.
"""

import re
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise, starmap
from typing import NamedTuple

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


def _words(head: bytes) -> Iterator[_Unit]:
    return (_Unit(word[1], b"", bool(_LABEL.match(word[1])), word.end()) for word in _WORD.finditer(head) if word[1])


def _fields(head: bytes) -> Iterator[_Unit]:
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
    for units in (_words, _fields):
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
