"""Licence headers and generated-file banners, which no list can hold: every company and tool words its own."""

import re

from bundlekit._fingerprint.stoplists import Stock

_HEAD_SIZE = 4096
_LEGAL = re.compile(rb"copyright\b|\blicen[cs]e[sd]?\b|all rights reserved|\bwarrant(?:y|ies)\b")
_BANNER = re.compile(
    rb"do not (?:edit|modify)|don't (?:edit|modify)|@generated|auto-?generated|automatically generated"
    rb"|generated (?:automatically|by)\b|(?:file|code) (?:is|was|has been) generated|will be (?:lost|overwritten)"
)
_CLUES = (b"copyright", b"licen", b"rights", b"generated", b"not edit", b"not modify", b"don't")
_COMMENTS = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s++|/\*.*?\*/|<!--.*?-->|\(\*.*?\*\)|\{-.*?-\}|<\?xml[^>]*+>|<\?php|['\"]use strict['\"];?"
    rb"|(?://|#(?![a-z\[])|--|;|%)[^\n]*+\n)*+",
    re.DOTALL,
)
# A line with no letter or digit ends a paragraph, and so does the end of a block comment.
_BREAK = re.compile(rb"(?<=\n)[^\w\x80-\xff\n]*+\n|\*/|-->")
_OWNER = re.compile(rb"(?im)^[^\w\n]{0,12}(?:(?:portions )?copyright\b|\(c\) |all rights reserved)[^\n]{0,200}$")


def split_notices(text: bytes) -> tuple[list[bytes], Stock | None]:
    """The stretches of `text` around the notices among its opening comments, and the kind of those, if any."""
    head = text[:_HEAD_SIZE]
    comments = head[: match.end()].lower() if (match := _COMMENTS.match(head)) else b""
    if not any(clue in comments for clue in _CLUES):
        return [text], None
    kind: Stock | None = None
    stretches, kept_from, start = [], 0, 0
    for end in [*(found.end() for found in _BREAK.finditer(comments)), len(comments)]:
        is_legal = _LEGAL.search(comments, start, end)
        if is_legal or _BANNER.search(comments, start, end):
            kind = "licence" if is_legal else kind or "scaffolding"
            stretches.append(text[kept_from:start])
            kept_from = end
        start = end
    return [stretch for stretch in (*stretches, text[kept_from:]) if stretch], kind


def without_owners(text: bytes) -> bytes:
    """Drop the lines that say who holds a copyright, in which one copy of a licence differs from the next."""
    return _OWNER.sub(b"", text)
