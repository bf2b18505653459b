"""The forms in which the leak checks compare texts, so that layout, quoting and escapes do not hide a copy."""

import re
from array import array
from collections.abc import Callable, Collection, Iterator

from bundlekit._fingerprint.backend import WORDS, backend_name, sieve_of
from bundlekit._util.secrets import BACKSLASHES

Shingle = tuple[bytes, ...]
_ESCAPED_LINE = re.compile(BACKSLASHES + b"n")
_ESCAPE = re.compile(rb"\\++(?:u([0-9a-fA-F]{4})|[rt]|)")
_LINE_NUMBER = re.compile(rb"^[ \t]*+\d++(?:[\t:| ]|\xe2\x86\x92)", re.MULTILINE)
# A table for `translate`: ASCII letters become lower case, and ASCII that is no part of a word becomes a space.
_WORDS = re.sub(rb"[^\w\x80-\xff]", b" ", bytes(range(256)).lower())
_LAYOUT = b" \t\r\n\f\"'`(),;"
_COMMENT = re.compile(rb"(?:^[ \t]*+(?:#(?![a-z\[])|//|/\*|\*[ /]|-- |<!--)|[ \t](?:#|//) ).*", re.MULTILINE)


def fingerprints(text: bytes) -> Collection[int]:
    """The fingerprints that dedup would compute, perhaps with repeats."""
    return memoryview(packed_fingerprints(text)).cast("Q")


def fingerprints_among(wanted: Collection[int]) -> Callable[[bytes], set[int]]:
    """A function that gives those of a text's fingerprints that are `wanted`. No other becomes a Python object."""
    if not wanted:
        return lambda _: set()
    if backend_name() != "c":
        known = set(wanted)
        return lambda text: known.intersection(fingerprints(text))
    sieve = sieve_of(memoryview(array("Q", sorted(wanted))))
    return lambda text: set(memoryview(sieve(text, WORDS)).cast("Q"))


def packed_fingerprints(text: bytes) -> bytes:
    if backend_name() == "c":
        from bundlekit._fingerprint._kernel import fingerprint

        return fingerprint(text)[0]
    from bundlekit._fingerprint import reference

    return reference.fingerprint(text)[0].tobytes()


def plain(text: bytes) -> bytes:
    """Without a BOM, escapes or line numbers."""
    text = text.removeprefix(b"\xef\xbb\xbf")
    if b"\\" in text:
        text = _ESCAPE.sub(_unescaped, _ESCAPED_LINE.sub(b"\n", text))
    return _LINE_NUMBER.sub(b"", text)


def _unescaped(match: re.Match[bytes]) -> bytes:
    return chr(int(match[1], 16)).encode(errors="ignore") if match[1] else b" "


def words(text: bytes) -> list[bytes]:
    return plain(text).translate(_WORDS).split()


def shingles(of: list[bytes]) -> Iterator[Shingle]:
    """Every run of four words. Unlike a fingerprint's, they keep numbers: a changed number is a changed test."""
    return zip(of, of[1:], of[2:], of[3:], strict=False)


def code_runs(text: bytes) -> list[bytes]:
    """The stretches between comments, which a copy may have lost."""
    return _COMMENT.split(text)


def compact(text: bytes) -> bytes:
    """Drop what a formatter changes. Keep operators, since a small fix may change nothing else."""
    return plain(text).translate(None, _LAYOUT)


def joined_words(of: list[bytes]) -> bytes:
    """Join words with spaces, in the form that `declared_names` uses."""
    return b" %s " % b" ".join(of)
