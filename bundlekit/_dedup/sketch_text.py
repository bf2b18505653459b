"""Hash a text or a patch, leaving out stop-listed text, licence headers and generated-file banners.

A patch is looked for by what it adds, in each form in which a corpus may hold it.
"""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import numpy as np

from bundlekit._dedup.query import Apart
from bundlekit._dedup.rules import MIN_FINGERPRINTS, MIN_SHINGLES
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes, among, run_starts
from bundlekit._fingerprint.reference import ordered_shingles
from bundlekit._fingerprint.scheme import SHINGLE, SURE_RUN, as_utf8, is_binary
from bundlekit._fingerprint.scoring import (
    all_shingles,
    blind_fingerprint,
    fingerprint,
)
from bundlekit._fingerprint.stoplists import StopList, in_stoplist, stoplist_kind
from bundlekit._task.patch_apply import Tree, apply_to_tree
from bundlekit._task.patch_parser import PatchError, parse_patch
from bundlekit._util.limits import Limits

# A longer text that holds so many words usually picks their least shingle too.
_MIN_WORDS = 10
_ALIKE = 0.8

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

# Looser than the parser: a patch that git would refuse gives its answer away all the same.
_HUNK = re.compile(rb"^@@ -\d[^\n]*+\n((?:(?!--- [^\n]*+\n\+\+\+ )[-+ \\][^\n]*+\n|\r?\n)*+)", re.MULTILINE)
_START = re.compile(rb"\s*+(?:diff -|--- |Index: |From [0-9a-f]{40}|commit [0-9a-f]{40})")
_HEADER = re.compile(rb"^(?:diff -|index |--- |\+\+\+ |(?:new|deleted) file mode )[^\n]*+\n", re.MULTILINE)
Lines = list[bytes]


class TextHashes(NamedTuple):
    fingerprints: Hashes = NO_HASHES
    shingles: Hashes = NO_HASHES
    blind: Hashes = NO_HASHES

    def minus(self, shingles: Hashes, blind: Hashes = NO_HASHES) -> "TextHashes":
        if not (len(shingles) or len(blind)):
            return self
        return TextHashes(
            without(self.fingerprints, shingles), without(self.shingles, shingles), without(self.blind, blind)
        )

    def usable(self, min_shingles: int) -> "TextHashes":
        """The fingerprints if there are enough, else the shingles if there are enough."""
        if len(self.fingerprints) >= MIN_FINGERPRINTS:
            return TextHashes(self.fingerprints, NO_HASHES, self.blind)
        return TextHashes(NO_HASHES, self.shingles, self.blind) if len(self.shingles) >= min_shingles else TextHashes()

    @property
    def values(self) -> Hashes:
        return self.fingerprints if len(self.fingerprints) else self.shingles

    def stands_for(self, other: "TextHashes") -> bool:
        """Whether looking for these finds a document that holds `other`. Both are `usable`."""
        if not len(self.fingerprints):
            return bool(len(self.shingles) and among(self.shingles, other.shingles).all())
        shared = int(among(self.fingerprints, other.fingerprints).sum())
        return shared >= max(MIN_FINGERPRINTS, _ALIKE * max(len(self.fingerprints), len(other.fingerprints)))


def merge_hashes(parts: Sequence[TextHashes]) -> TextHashes:
    return TextHashes(*map(union, zip(*parts, strict=True)))


def shingles_of(texts: Iterable[bytes]) -> Hashes:
    return union(map(all_shingles, texts))


def prints_of(stretches: Sequence[bytes], *, blind: bool = False) -> TextHashes:
    """Without stop-listed shingles. Nothing spans two stretches, since a copy may hold anything between them."""
    values, shingles = _fingerprints(stretches), shingles_of(stretches)
    blinded = union(map(blind_fingerprint, stretches)) if blind else NO_HASHES
    return TextHashes(values[~in_stoplist(values)], shingles[~in_stoplist(shingles)], blinded)


def whole_prints(text: bytes) -> TextHashes:
    """For a text that is listed apart."""
    values, _ = fingerprint(text)
    return TextHashes(values) if len(values) >= MIN_FINGERPRINTS else TextHashes(NO_HASHES, all_shingles(text))


def own_prints(text: bytes, *, blind: bool, shingled: bool) -> tuple[TextHashes, Apart | None]:
    """Return the hashes of a file's own text and, if it has almost none, why the file is listed apart.

    Unless `shingled`, a text with enough fingerprints gets no shingles.
    """
    stretches, notice = _split_notices(text)
    values = _fingerprints(stretches)
    stoplisted = in_stoplist(values)
    own, shingles = values[~stoplisted], NO_HASHES
    if shingled or len(own) < MIN_FINGERPRINTS:
        shingles = shingles_of(stretches)
    judged = shingles if len(values) < MIN_FINGERPRINTS else values
    stoplisted_count = np.count_nonzero(stoplisted if judged is values else in_stoplist(judged))
    if stoplisted_count and 2 * stoplisted_count >= len(judged):
        passages = union(passage for stretch in stretches for passage in _own_passages(stretch))
        return TextHashes(own[among(own, passages)], passages), None if len(passages) else stoplist_kind(judged)
    if len(shingles):
        shingles = shingles[~in_stoplist(shingles)]
    if notice and len(own) < MIN_FINGERPRINTS and len(shingles) < MIN_SHINGLES:
        return TextHashes(), notice
    return TextHashes(own, shingles, union(map(blind_fingerprint, stretches)) if blind else NO_HASHES), None


def _fingerprints(stretches: Iterable[bytes]) -> Hashes:
    return union(values for values, words in map(fingerprint, stretches) if words >= _MIN_WORDS)


def _own_passages(text: bytes) -> Iterator[Hashes]:
    """The shingles of each long run of words with no stop-listed shingle. A name filled in makes only a short one."""
    shingles = ordered_shingles(_without_owners(text))
    stoplisted = np.concatenate([[-SHINGLE], np.flatnonzero(in_stoplist(shingles)), [len(shingles) + SHINGLE - 1]])
    for gap in np.flatnonzero(np.diff(stoplisted) - SHINGLE >= SURE_RUN):
        yield np.unique(shingles[stoplisted[gap] + SHINGLE : stoplisted[gap + 1] - SHINGLE + 1])


def union(sets: Iterable[Hashes]) -> Hashes:
    filled = [values for values in sets if len(values)]
    if len(filled) < 2:
        return filled[0] if filled else NO_HASHES
    values = np.sort(np.concatenate(filled))
    return values[run_starts(values)]


def without(values: Hashes, known: Hashes) -> Hashes:
    return values[~among(values, known)] if len(values) and len(known) else values


def _split_notices(text: bytes) -> tuple[list[bytes], StopList | None]:
    """The stretches of `text` around the notices among its opening comments, and the kind of those, if any."""
    head = text[:_HEAD_SIZE]
    comments = head[: match.end()].lower() if (match := _COMMENTS.match(head)) else b""
    if not any(clue in comments for clue in _CLUES):
        return [text], None
    kind: StopList | None = None
    stretches, kept_from, start = [], 0, 0
    for end in [*(found.end() for found in _BREAK.finditer(comments)), len(comments)]:
        is_legal = _LEGAL.search(comments, start, end)
        if is_legal or _BANNER.search(comments, start, end):
            kind = "licence" if is_legal else kind or "scaffolding"
            stretches.append(text[kept_from:start])
            kept_from = end
        start = end
    return [stretch for stretch in (*stretches, text[kept_from:]) if stretch], kind


def _without_owners(text: bytes) -> bytes:
    """Drop the lines that say who holds a copyright, in which one copy of a licence differs from the next."""
    return _OWNER.sub(b"", text)


class Patch(NamedTuple):
    """`whole` is of the patch's own text, `forms` of one file's change each, and `patched` the files that result."""

    whole: TextHashes
    forms: list[TextHashes]
    patched: list[tuple[bytes, TextHashes]]
    around: list[bytes]
    """The script that holds the patch, if one does."""
    originals: TextHashes
    """Of the lines that the patch expects to find. They are still in all the others."""


def starts_as_patch(text: bytes) -> bool:
    return bool(_START.match(text.removeprefix(codecs.BOM_UTF8)))


def has_hunks(text: bytes) -> bool:
    return b"\n@@ -" in text and bool(_HUNK.search(text))


def touched_paths(text: bytes) -> set[str] | None:
    """None if the patch cannot be read."""
    try:
        return {path for file in parse_patch(_tidied(text)) for path in (file.old_path, file.new_path) if path}
    except PatchError:
        return None


def patched_files(text: bytes, tree: Tree | None, limits: Limits) -> dict[str, bytes | None]:
    """Empty if there is no repo, or the patch does not apply to it."""
    if tree and len(text) <= limits.max_document_size:
        with suppress(PatchError):
            return apply_to_tree(parse_patch(_tidied(text)), tree, limits.max_document_size).contents()
    return {}


def read_changes(text: bytes, results: list[bytes], *, blind: bool) -> Patch:
    """`results` are the patched files, if known."""
    text = _tidied(text)
    files = list(_hunks_by_file(text))
    originals = prints_of([_side(hunk, b"- ") for hunks in files for hunk in hunks], blind=blind)
    as_written, forms = [], []
    for hunks in files:
        if found := _forms(hunks, blind=blind and not results):
            as_written.append(found[0])
            forms += found[:-1] if results else found
    patched = [(content, _patched_prints(content, blind)) for content in results]
    return Patch(
        merge_hashes(as_written),
        forms,
        [(content, prints) for content, prints in patched if prints is not None],
        [] if starts_as_patch(text) else [_HEADER.sub(b"", part) for part in _HUNK.split(text)[::2]],
        originals,
    )


def _tidied(text: bytes) -> bytes:
    text = text.removeprefix(codecs.BOM_UTF8)
    if text.count(b"\r\n") == text.count(b"\n"):
        text = text.replace(b"\r\n", b"\n")
    return text if text.endswith(b"\n") else text + b"\n"


def _hunks_by_file(text: bytes) -> Iterator[list[Lines]]:
    hunks: list[Lines] = []
    end = 0
    for hunk in _HUNK.finditer(text):
        if hunks and hunk.start() != end:
            yield hunks
            hunks = []
        hunks.append([line if line[:1] in b"-+" else b" " + line for line in _lines(hunk[1])])
        end = hunk.end()
    if hunks:
        yield hunks


def _lines(body: bytes) -> Lines:
    return [line + b"\n" for line in body.split(b"\n")[:-1] if not line.startswith(b"\\")]


def _side(hunk: Lines, marks: bytes) -> bytes:
    return b"".join(line[1:] for line in hunk if line[:1] in marks)


def _forms(hunks: list[Lines], *, blind: bool) -> list[TextHashes]:
    """As written, reversed, the added lines alone, and the new side. Nothing for a file of only stop-listed text."""
    sides = [_side(hunk, b"+ ") for hunk in hunks]
    if len(sides) == 1 and not _side(hunks[0], b"- ") and own_prints(sides[0], blind=False, shingled=False)[1]:
        return []
    stretches, notice = _split_notices(sides[0])
    forms = [
        prints_of([_side(hunk, b"-+ ") for hunk in hunks]),
        prints_of([_side(_reversed(hunk), b"-+ ") for hunk in hunks]),
        prints_of([b"".join(_side(hunk, b"+") for hunk in hunks)]),
        prints_of(sides, blind=blind),
    ]
    if notice:
        notices = without(shingles_of(sides[:1]), shingles_of(stretches))
        forms = [form.minus(notices) for form in forms]
    return forms


def _reversed(hunk: Lines) -> Lines:
    """In the order of the diff that undoes this one, as in data sets whose patch puts the bug in."""
    runs = groupby(hunk, lambda line: line[:1] == b" ")
    return [line for _, run in runs for line in sorted(run, key=lambda line: line[:1] == b"-")]


def _patched_prints(content: bytes, blind: bool) -> TextHashes | None:
    """None for stop-listed text."""
    if is_binary(content):
        return TextHashes()
    prints, apart = own_prints(as_utf8(content), blind=blind, shingled=True)
    return None if apart else prints
