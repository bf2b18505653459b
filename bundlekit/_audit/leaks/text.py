"""The forms in which two texts are compared, so that layout, quoting and escapes hide nothing."""

import re
from collections.abc import Collection, Iterable, Iterator

from bundlekit._fingerprint.backend import backend_name

Shingle = tuple[bytes, ...]

_ESCAPED_LINE = re.compile(rb"\\++n")
_ESCAPE = re.compile(rb"\\++(?:u([0-9a-fA-F]{4})|[rt]|)")
_LINE_NUMBER = re.compile(rb"^[ \t]*+\d++(?:[\t:| ]|\xe2\x86\x92)", re.MULTILINE)
_WORDS = bytes(
    ord(chr(byte).lower()) if re.match(rb"\w", bytes([byte])) else byte if byte > 127 else 32 for byte in range(256)
)
_LAYOUT = b" \t\r\n\f\"'`(),;"
_COMMENT = re.compile(rb"(?:^[ \t]*+(?:#(?![a-z\[])|//|/\*|\*[ /]|-- |<!--)|[ \t](?:#|//) ).*", re.MULTILINE)
_DECLARED = re.compile(
    rb"^[ \t]*+(?:(?:export|default|async|pub|public|private|static|abstract|final) )*+"
    rb"(?:def|class|function|func|fn|fun|interface|struct|enum|trait) (?:\([^)\n]*\) )?(\w{3,})"
    rb"|^(?:export )?(?:const|let|type) (\w{3,})"
    rb"|^[ \t]*+(?:public )?void (\w{3,})\("
    rb"|^[ \t]*+(?:it|test)(?:\.\w+)?[( ]\s*+[\"'`]([^\n\"'`]{3,})",
    re.MULTILINE,
)


def fingerprints(text: bytes) -> Collection[int]:
    """The dedup engine's, perhaps with repeats."""
    return memoryview(packed_fingerprints(text)).cast("Q")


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


def code_shingles(texts: Iterable[bytes]) -> set[Shingle]:
    return {shingle for text in texts for run in code_runs(text) for shingle in shingles(words(run))}


def squeezed(text: bytes) -> bytes:
    """Without what a formatter changes, but with the operators, which are all of many a small fix."""
    return plain(text).translate(None, _LAYOUT)


def declared_names(text: bytes) -> set[bytes]:
    """The functions, types and test cases that `text` declares, each as its words between spaces."""
    names = (words(b"".join(groups)) for groups in _DECLARED.findall(text))
    return {b" %s " % b" ".join(name) for name in names if name}


def spelt_out(of: list[bytes]) -> bytes:
    """A text in which to look for declared names."""
    return b" %s " % b" ".join(of)
